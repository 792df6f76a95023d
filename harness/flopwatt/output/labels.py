"""Labels for results and machines, shared so that every view uses the same words."""

from collections.abc import Mapping

from flopwatt.output.cards import cards_summary
from flopwatt.output.units import MEMORY, count, quantity
from flopwatt.schema.accelerator import is_host
from flopwatt.schema.result import Ran, Result
from flopwatt.schema.run import Machine

COPIES = "forced copies"
BLOCKING = "blocking calls"
UNPROVED = "placement not proved"
INTEGERS_UNPROVED = "int8 not proved"
UNCHECKED = "unchecked"


def pairs(values: Mapping[str, str], between: str = "=") -> str:
    return ", ".join(f"{key}{between}{value}" for key, value in values.items())


def case_label(result: Result) -> str:
    return result.case if result.kind == "bench" else f"{result.case} ({result.kind})"


def named(case: str, label: str | None) -> str:
    """A case's heading, with the user's name for it."""
    return f"{case} [{label}]" if label else case


def target_label(target: str, options: Mapping[str, str]) -> str:
    return f"{target} ({pairs(options)})" if options else target


def caveats(result: Result) -> list[str]:
    """What a reader must know beside any figure of this result."""
    ran, rate, found = result.ran or Ran(), result.throughput, []
    if result.emulated:
        precision = ran.precision
        found.append(
            "emulated" if precision in (None, result.precision) else f"emulated: {precision}"
        )
    if ran.decomposed:
        found.append(f"decomposed {' and '.join(ran.decomposed)}")
    if ran.unchecked:
        found.append(UNCHECKED)
    if ran.copies:
        found.append(COPIES)
    if ran.placement_unproved:
        found.append(UNPROVED)
    if ran.integers_unproved:
        found.append(INTEGERS_UNPROVED)
    if rate and rate.method == BLOCKING and not is_host(result.device):
        found.append(BLOCKING)
    return found


def outcome(result: Result) -> str:
    """The status with its reason."""
    return f"{result.status}: {result.reason}" if result.reason else result.status


def machine_summary(machine: Machine) -> str:
    cores = machine.usable_cores or machine.logical_cores
    parts = [
        machine.cpu or machine.hardware,
        count(cores, "core") if cores else None,
        quantity(machine.memory_bytes, MEMORY) if machine.memory_bytes else None,
        *cards_summary(machine.accelerators),
    ]
    return f"{machine.host}: {', '.join(filter(None, parts))}"
