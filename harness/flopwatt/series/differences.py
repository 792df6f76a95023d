"""What differs between two runs' machines, software and settings."""

from collections import Counter
from collections.abc import Callable

from flopwatt.analysis.verdicts import Difference
from flopwatt.schema.accelerator import Accelerator
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run
from flopwatt.series.jobs import job_name, job_nodes
from flopwatt.series.threads import share_threads

# Only facts that can change a figure. A host name, a UUID or an idle link's generation cannot.
_CARD_FACTS: dict[str, Callable[[Accelerator], str | None]] = {
    "accelerators": lambda card: card.name,
    "driver": lambda card: card.driver_version,
    "accelerator memory": lambda card: _gib(card.memory_bytes),
    "power limit": lambda card: _scaled(card.power_limit_watts, 1, "W"),
    "highest core clock": lambda card: _scaled(card.max_core_clock_hz, 1e6, "MHz"),
    "highest memory clock": lambda card: _scaled(card.max_memory_clock_hz, 1e6, "MHz"),
    "PCIe lanes": lambda card: _text(card.pcie.width if card.pcie else None),
    "ECC": lambda card: _switch(card.ecc),
    "MIG": lambda card: " + ".join(s.name or "slice" for s in card.slices) or _switch(card.mig),
}
# Baselines may differ in these, which change with routine updates. Their effect counts as noise.
_ROUTINE = frozenset({"flopwatt", "operating system", "memory"})


def material_differences(run: Run, other: Run) -> list[str]:
    """The facts that keep two runs out of one baseline. Both must have recorded them."""
    found = differences(run, other)
    return [fact.name for fact in found if fact.base and fact.new and fact.name not in _ROUTINE]


def differences(base: Run, new: Run) -> tuple[Difference, ...]:
    """The machine's facts first, then the thread count, then the software by name."""
    before, after = _facts(base), _facts(new)
    facts = [(name, before[name], after[name]) for name in before]
    # Where they share a count, only the results at that count are compared.
    if not share_threads(base, new):
        facts.append(("threads", _threads(base), _threads(new)))
    facts += [
        (name, base.software.get(name), new.software.get(name))
        for name in sorted(base.software.keys() | new.software.keys())
    ]
    return tuple(Difference(name=name, base=a, new=b) for name, a, b in facts if a != b)


def link_differences(base: Result, new: Result) -> list[Difference]:
    """What differs in how two results' ranks were joined. No run as a whole records that."""
    if not (base.ran and new.ran):
        return []
    facts = (
        ("library", base.ran.library, new.ran.library),
        ("link", base.ran.link, new.ran.link),
        ("nodes", job_name(job_nodes([base])), job_name(job_nodes([new]))),
    )
    return [
        Difference(name=name, base=a or "unknown", new=b or "unknown")
        for name, a, b in facts
        if a != b
    ]


def _facts(run: Run) -> dict[str, str | None]:
    machine = run.machine
    facts = {
        "hardware": machine.hardware,
        "CPU": machine.cpu,
        "architecture": machine.architecture,
        "instruction sets": " ".join(sorted(machine.instruction_sets)) or None,
        "usable cores": _text(machine.usable_cores),
        "memory": _gib(machine.memory_bytes),
        "operating system": machine.os,
        "governor": machine.governor,
    }
    for name, read in _CARD_FACTS.items():
        counts = Counter(filter(None, map(read, machine.accelerators)))
        counted = name == "accelerators" or len(counts) > 1
        parts = (f"{n} × {v}" if counted and n > 1 else v for v, n in sorted(counts.items()))
        facts[name] = ", ".join(parts) or None
    return facts


def _threads(run: Run) -> str | None:
    return ",".join(map(str, run.settings.thread_counts)) or None


def _text(value: int | None) -> str | None:
    return None if value is None else str(value)


def _switch(on: bool | None) -> str | None:
    return None if on is None else "on" if on else "off"


def _scaled(value: float | None, size: float, unit: str) -> str | None:
    return None if value is None else f"{value / size:.0f} {unit}"


def _gib(size: int | None) -> str | None:
    """Rounded, since the memory that the kernel reserves varies from boot to boot."""
    return _scaled(size, 2**30, "GiB")
