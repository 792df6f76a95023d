"""Which power sources cover each target, and how long they need to give a figure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from flopwatt.analysis.energy import sources_for, window_needed
from flopwatt.backends.base import Device
from flopwatt.core.measure.sustain import Lengths
from flopwatt.core.power.polling import ALL_SENSORS
from flopwatt.schema.errors import UserError
from flopwatt.schema.power import Scope, Source
from flopwatt.sensors.opening import METER
from flopwatt.sensors.poller import SensorReport

TURNED_OFF = "sensors were turned off"
# A slower source, such as a battery, is waited for only if it is the nearest or the user's meter.
_LONGEST_BESIDE_S = 5.0


@dataclass(frozen=True, kw_only=True)
class Coverage:
    # The source nearest to the device.
    own: Source | None = None
    # In a group of devices: the nearest sources of the rest, whose energy is added to `own`'s.
    added: tuple[Source, ...] = ()
    # The host's and the whole system's sources, which are reported beside it.
    others: tuple[Source, ...] = ()
    # Why there is no `own`.
    reason: str = TURNED_OFF

    @property
    def nearest(self) -> tuple[Source, ...]:
        return () if self.own is None else (self.own, *self.added)

    @property
    def sources(self) -> tuple[Source, ...]:
        return (*self.nearest, *self.others)

    @property
    def awaited(self) -> tuple[Source, ...]:
        """The sources for which the measuring window is made long enough."""
        return tuple(
            source
            for source in self.sources
            if source in self.nearest
            or source.sensor == METER
            or sum(window_needed(source)) <= _LONGEST_BESIDE_S
        )

    @property
    def counts_host(self) -> bool:
        """Whether other processes' work on the CPU adds to the figure of `own`."""
        return self.own is not None and (self.own.scope != Scope.DEVICE or "cpu" in self.own.kinds)

    @property
    def lengths(self) -> Lengths | None:
        needs = [window_needed(source) for source in self.awaited]
        return Lengths(*map(max, zip(*needs, strict=True))) if needs else None

    @property
    def seconds(self) -> float:
        """What those add to a round. It does not count towards the time-out."""
        return lengths.ramp_s + lengths.window_s if (lengths := self.lengths) else 0.0


def coverage_of(device: Device, reports: Sequence[SensorReport]) -> Coverage:
    if device.members:
        return _of_group(device.members, reports)
    sources = [source for report in reports for source in report.sources]
    own, others = sources_for(device.kind, device.uuid, device.pci, sources)
    return Coverage(own=own, others=tuple(others), reason=_why_none(device, reports))


def _of_group(members: Sequence[Device], reports: Sequence[SensorReport]) -> Coverage:
    """Sources that cover every member and do not overlap, or else none."""
    each = {member.slot: coverage_of(member, reports) for member in members}
    if len(each) == 1:
        return next(iter(each.values()))
    nearest = list({s.origin: s for coverage in each.values() for s in coverage.nearest}.values())
    others = distinct(coverage.others for coverage in each.values())
    for slot, coverage in each.items():
        if coverage.own is None:
            return Coverage(others=others, reason=f"{slot}: {coverage.reason}")
    # A member with no sensor of its own is covered only by the system's, which includes the rest.
    own, *added = [source for source in nearest if source.scope == Scope.SYSTEM][:1] or nearest
    others = tuple(source for source in others if source not in (own, *added))
    return Coverage(own=own, added=tuple(added), others=others)


def distinct(groups: Iterable[Iterable[Source]]) -> tuple[Source, ...]:
    return tuple({source.name: source for group in groups for source in group}.values())


def check_meter(reports: Sequence[SensorReport]) -> None:
    for report in reports:
        if report.name in (METER, ALL_SENSORS) and not report.sources:
            absence = report.absences[0]
            raise UserError(
                f"The meter cannot be read: {absence.reason.rstrip('.')}.",
                absence.remedy or "Give --meter a command that prints watts, one reading a line.",
            )


def _why_none(device: Device, reports: Sequence[SensorReport]) -> str:
    absences = [(r.name, a) for r in reports for a in r.absences if a.present]
    missing = [absence.source for _, absence in absences if absence.source]
    nearest, _ = sources_for(device.kind, device.uuid, device.pci, missing)
    for name, absence in absences:
        if name == ALL_SENSORS or (nearest is not None and absence.source is nearest):
            return f"{name}: {absence.reason}"
    reason = f"no power sensor for this {'CPU' if device.kind == 'cpu' else 'device'}"
    # These sensors failed before saying what they cover, so one may have covered this device.
    failed = dict.fromkeys(name for name, absence in absences if absence.source is None)
    return f"{reason} ({', '.join(failed)} could not be read)" if failed else reason
