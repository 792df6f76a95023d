"""What a run shows to be wrong with its machine, and what it could not check."""

from collections.abc import Iterator, Sequence

from flopwatt.analysis.collectives.pairs import matrices, pair_matrix
from flopwatt.analysis.energy import throttle_cautions
from flopwatt.analysis.grouping import grouped
from flopwatt.schema.accelerator import Accelerator, is_host
from flopwatt.schema.cautions import Caution, name_of
from flopwatt.schema.health import Finding, Health, Unchecked
from flopwatt.schema.power import Throttle, Trace
from flopwatt.schema.result import Result, Status
from flopwatt.schema.run import Run
from flopwatt.schema.soak import SoakTrace

_Seen = Iterator[Finding | Unchecked]

# These drivers choose the clock themselves, and call their ordinary governor `powersave`.
_ACTIVE_DRIVERS = ("intel_pstate", "amd-pstate-epp", "amd_pstate_epp")
# Drivers round a limit that is set to its default.
_LOWERED_BELOW = 0.99
# A few noisy results are their cases' doing. This share of them is the machine's.
_NOISY_SHARE = 0.25
# A card that warms up loses a few percent of its boost clock, which is no fault.
_FADE = 0.05
_COOLING = "Check the fans, the airflow and the room's temperature."
_NOT_RECORDED = "not recorded"


def machine_health(run: Run) -> Health:
    """Reads only the run, so it holds for a file from another machine."""
    of_devices = (_throttling, _soaks, _power_limits, _links, _pairs)
    checks = (*of_devices, _governor, _unused_cards, _surroundings)
    seen = [each for check in checks for each in check(run)]
    return Health(
        findings=tuple(each for each in seen if isinstance(each, Finding)),
        unchecked=tuple(each for each in seen if isinstance(each, Unchecked)),
    )


def _is_braked(result: Result) -> bool:
    """A file may have the brake in its traces alone, without the warning."""
    return _has(result, Caution.POWER_BRAKE) or any(
        Caution.POWER_BRAKE in throttle_cautions([text.split(", ") for text in trace.throttle])
        for trace in _traces(result)
    )


def _traces(result: Result) -> Iterator[Trace | SoakTrace]:
    if result.soak:
        yield result.soak.trace
    # Rounds may be on the disk, and have no readings unless a source covered the device.
    if result.energy and result.energy.source:
        yield from (each.trace for each in result.rounds if each.trace)


def _has(result: Result, caution: Caution) -> bool:
    return name_of(caution) in map(name_of, result.warnings)


def _is_hot(result: Result) -> bool:
    cause = result.soak.fade.cause if result.soak and result.soak.fade else None
    return _has(result, Caution.THERMAL) or Throttle.THERMAL in (cause or "")


def _measured(run: Run) -> list[Result]:
    """A soak that failed has still loaded its device."""
    return [r for r in run.results if r.ok or (r.soak and r.soak.duration_s)]


def _by_device(run: Run) -> dict[str, list[Result]]:
    return grouped(_measured(run), lambda r: "cpu" if is_host(r.device) else r.device)


def _members(device: str, results: Sequence[Result]) -> list[str]:
    """The cards of a group's slot, or else the device itself."""
    slots = dict.fromkeys(rank.device for result in results for rank in result.ranks)
    return list(slots) if len(slots) > 1 else [device]


def _one_of(device: str, results: Sequence[Result]) -> str:
    """A group's result does not say which of its cards had a warning."""
    return f"one of {device}" if len(_members(device, results)) > 1 else device


def _during(some: Sequence[Result], every: Sequence[Result]) -> str:
    return f" in {len(some):,} of {len(every):,} results" if len(every) > 1 else ""


def _throttling(run: Run) -> _Seen:
    unread: dict[str, None] = {}
    for device, results in _by_device(run).items():
        which = _one_of(device, results)
        if hot := list(filter(_is_hot, results)):
            problem = f"{which} got hot and lowered its clock{_during(hot, results)}"
            yield Finding(name="thermal", device=device, problem=problem, remedy=_COOLING)
        if braked := list(filter(_is_braked, results)):
            yield Finding(
                name="power-brake",
                device=device,
                problem=f"A power brake slowed {which}{_during(braked, results)}",
                remedy="Check the power supply, and the card's power cables.",
            )
        if not hot and not any(_shows_throttling(result, run) for result in results):
            unread |= dict.fromkeys(_members(device, results))
    if unread:
        why = "sensors were off" if run.settings.energy is False else "no sensor reports it"
        yield Unchecked(name="throttling", devices=tuple(unread), reason=why)


def _shows_throttling(result: Result, run: Run) -> bool:
    """Whether a throttled clock would have been recorded. Only Intel's CPUs count such events."""
    energy = result.energy
    sensor = energy.sensor if energy and energy.watts is not None else None
    able = sensor == "nvml" or (
        sensor == "rapl" and is_host(result.device) and "Intel" in (run.machine.cpu or "")
    )
    return able or any(trace.throttle for trace in _traces(result))


def _soaks(run: Run) -> _Seen:
    for result in _measured(run):
        if result.soak is None:
            continue
        device, fade = result.device, result.soak.fade
        if result.status in (Status.WRONG, Status.CRASHED, Status.TIMEOUT) or _has(
            result, Caution.UNREPEATED
        ):
            what = "changed its outputs" if result.ok else f"failed ({result.status})"
            yield Finding(
                name="unstable",
                device=device,
                problem=f"{device} {what} under load",
                remedy="Soak it again alone. If that repeats, test its memory and power supply.",
            )
        explained = _is_hot(result) or _is_braked(result) or (fade and fade.cause == Throttle.POWER)
        if fade and fade.drop_began_s is not None and (fade.drop or 0) >= _FADE and not explained:
            yield Finding(
                name="fade",
                device=device,
                problem=f"{device} lost {fade.drop:.0%} of its speed under load",
                remedy="Stop other work and check the cooling, then soak it again.",
            )


def _cards(run: Run) -> dict[str, Accelerator]:
    """The run's cards that sit in a slot, by their addresses. An unused one may be asleep."""
    unused = {card.pci for card in run.unused_cards or ()}
    return {
        card.pci or f"card {index}": card
        for index, card in enumerate(run.machine.accelerators)
        if card.kind == "gpu"
        and (card.vendor in ("NVIDIA", "AMD") or card.pcie)
        and not card.withheld
        and card.pci not in unused
    }


def _power_limits(run: Run) -> _Seen:
    unread = []
    for address, card in _cards(run).items():
        limit, default = card.power_limit_watts, card.default_power_limit_watts
        if not limit or not default:
            unread.append(address)
        elif limit < _LOWERED_BELOW * default:
            # Unless a card is named, each tool sets every card's limit.
            tool = "rocm-smi -d INDEX --setpoweroverdrive"
            if card.vendor == "NVIDIA":
                tool = f"nvidia-smi -i {card.pci or 'INDEX'} -pl"
            yield Finding(
                name="power-limit",
                device=address,
                problem=f"{card.name} at {address} is limited to {limit:g} W of {default:g} W",
                remedy=f"Unless that is meant, raise the limit: sudo {tool} {default:g}",
            )
    if unread:
        yield Unchecked(name="power limit", devices=tuple(unread), reason="default unknown")


def _links(run: Run) -> _Seen:
    """Only the width is judged, since an idle card lowers its link's generation."""
    unread = []
    for address, card in _cards(run).items():
        width, most = (card.pcie.width, card.pcie.max_width) if card.pcie else (None, None)
        if not width or not most:
            unread.append(address)
        elif width < most:
            yield Finding(
                name="narrow-link",
                device=address,
                problem=f"{card.name} at {address} has {width} of its {most} PCIe lanes, "
                "which slows transfers",
                remedy=f"Reseat it, or move it to a slot wired for x{most}.",
            )
    if unread:
        yield Unchecked(name="PCIe link", devices=tuple(unread), reason="width unknown")


def _pairs(run: Run) -> _Seen:
    """A single slow pair is no finding, since routes of one kind may differ by design."""
    problems: dict[str, str] = {}
    for matrix in (pair_matrix(own, lambda _: ()) for own in matrices(run.results)):
        for slow in matrix.slow_devices if matrix.sure else ():
            problems.setdefault(slow.device, "was slow")
        problems |= dict.fromkeys(matrix.failed_devices, "failed")
    for device, what in problems.items():
        yield Finding(
            name="bad-link",
            device=device,
            problem=f"{device} {what} with every partner",
            remedy="Check its slot, its bridge or cable, and the machine's topology.",
        )


def _governor(run: Run) -> _Seen:
    machine = run.machine
    remedy = "Run: sudo cpupower frequency-set -g performance"
    if machine.governor is None:
        yield Unchecked(name="CPU governor", reason="the system shows none")
    elif machine.governor != "powersave":
        return
    elif machine.governor_driver is None:
        why = "powersave is normal with some drivers, and the driver is not recorded"
        yield Unchecked(name="CPU governor", reason=why)
    elif machine.governor_driver not in _ACTIVE_DRIVERS:
        problem = "The powersave governor holds the CPU at its lowest clock"
        yield Finding(name="governor", device="cpu", problem=problem, remedy=remedy)
    elif machine.energy_preference == "power":
        problem = "The CPU's energy preference is `power`, which gives up speed"
        yield Finding(name="governor", device="cpu", problem=problem, remedy=remedy)


def _unused_cards(run: Run) -> _Seen:
    if run.unused_cards is None and run.machine.accelerators:
        chosen = run.settings.selection
        narrowed = chosen is not None and (chosen.devices or chosen.backends)
        why = "only some targets were chosen" if narrowed else _NOT_RECORDED
        yield Unchecked(name="unused cards", reason=f"{why}; see `flopwatt devices`")
    alike = grouped(run.unused_cards or (), lambda card: (card.name, card.reason, card.remedy))
    for (name, reason, remedy), cards in alike.items():
        named = f"{len(cards)} × {name}" if len(cards) > 1 else name
        yield Finding(
            name="unused-card",
            device=cards[0].pci if len(cards) == 1 else None,
            problem=f"No installed runtime can use {named}: {reason.rstrip('.')}",
            remedy=remedy,
        )


def _surroundings(run: Run) -> _Seen:
    results = _measured(run)
    if not results:
        yield Unchecked(name="throttling, other load and battery", reason="nothing was measured")
        return
    for device, on_device in _by_device(run).items():
        if shared := [r for r in on_device if _has(r, Caution.SHARED_DEVICE)]:
            problem = (
                f"Another process used {_one_of(device, on_device)}{_during(shared, on_device)}"
            )
            remedy = "Stop it and run again."
            yield Finding(name="shared-device", device=device, problem=problem, remedy=remedy)
    if any(_has(result, Caution.ON_BATTERY) for result in results):
        problem = "The machine ran on battery, which may lower its clocks"
        yield Finding(name="on-battery", problem=problem, remedy="Plug it in.")
    loaded = [r for r in results if _has(r, Caution.OTHER_LOAD)]
    noisy = [r for r in results if _has(r, Caution.NOISY) or _has(r, Caution.UNSTEADY)]
    if loaded:
        problem = f"Other processes used the CPU{_during(loaded, results)}"
        yield Finding(name="other-load", problem=problem, remedy="Stop them and run again.")
    elif len(noisy) >= _NOISY_SHARE * len(results):
        yield Finding(
            name="noisy",
            problem=f"The speed was unsteady{_during(noisy, results)}",
            remedy="Look for other work, such as other guests of a virtual machine's host.",
        )
    if not loaded and run.settings.selection is None:
        yield Unchecked(name="other load and battery", reason=_NOT_RECORDED)
