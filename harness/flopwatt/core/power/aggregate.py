"""Turns a power source's readings over one or several windows into an `Energy`."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from flopwatt.analysis.watts import watts_over
from flopwatt.core.power.coverage import Coverage
from flopwatt.core.power.groups import total
from flopwatt.schema.power import Energy, Scope, Source
from flopwatt.schema.privacy import scrub
from flopwatt.sensors.poller import SourceSamples

# With readings for less than this share of the time, their mean may not hold for the rest.
_LEAST_COVERAGE = 0.8
# A whole system must read at least this share of its largest part. Working sensors differ by less.
_LEAST_OF_A_PART = 0.8
_REASON_LIMIT = 200


class WindowPower(NamedTuple):
    seconds: float
    calls: float
    # The mean over the window, or the reason why there is none.
    watts: float | str


def mean_watts(source: Source, series: SourceSamples, start_s: float, end_s: float) -> float | str:
    """The mean power between two times, or the reason why there is none."""
    if series.failure is not None:
        return f"{source.sensor}: {series.failure}"
    return watts_over(source, series.samples, start_s, end_s)


def energy_of(source: Source, windows: Sequence[WindowPower], idle_watts: float | None) -> Energy:
    """The energy over the windows that have a reading, if they make up 80% of the time."""
    reasons = [window.watts for window in windows if isinstance(window.watts, str)]
    read = [(s, calls, watts) for s, calls, watts in windows if not isinstance(watts, str)]
    if not read:
        return no_energy(source, reasons[0])
    seconds = sum(s for s, _, _ in read)
    share = round(seconds / sum(window.seconds for window in windows), 9)
    if share < _LEAST_COVERAGE:
        return no_energy(
            source, f"readings cover under {_LEAST_COVERAGE:.0%} of the time: {reasons[0]}"
        )
    calls = sum(calls for _, calls, _ in read)
    if calls <= 0:
        return no_energy(source, "no call was completed in the window")
    joules = sum(s * watts for s, _, watts in read)
    return replace(
        no_energy(source, ""),
        joules_per_call=joules / calls,
        watts=joules / seconds,
        idle_watts=idle_watts,
        method="counter slope" if source.counter else "integrated power",
        reason=None,
    )


def no_energy(source: Source, reason: str) -> Energy:
    return Energy(source=source.name, sensor=source.sensor, scope=source.scope, reason=tidy(reason))


def nearest_and_others(
    coverage: Coverage, energies: Sequence[Energy] = ()
) -> tuple[Energy, tuple[Energy, ...]]:
    """Cross-checks `energies`, which are in the order of `coverage.sources`.

    Returns the figure of the device's own source, or why it has none, and then the other figures.
    """
    checked = tuple(_cross_checked(energy, energies) for energy in energies)
    if coverage.own is None or not checked:
        return Energy(reason=tidy(coverage.reason)), checked
    count = len(coverage.nearest)
    return total(checked[:count]), checked[count:]


def tidy(reason: str) -> str:
    """A reason that a run file can hold: one short line with no private paths."""
    return " ".join(scrub(reason).split())[:_REASON_LIMIT]


def _cross_checked(energy: Energy, others: Sequence[Energy]) -> Energy:
    """Null if a whole system reads less than its part, as a meter that prints kilowatts does."""
    parts = [other for other in others if other.scope != Scope.SYSTEM]
    part = max(parts, key=lambda other: other.watts or 0.0, default=Energy())
    if energy.scope != Scope.SYSTEM or not energy.watts or not part.watts:
        return energy
    if energy.watts >= _LEAST_OF_A_PART * part.watts:
        return energy
    reason = (
        f"{energy.source} read {energy.watts:.3g} W for the whole system, but {part.sensor} "
        f"read {part.watts:.3g} W for a part of it: check its unit and what it is wired to"
    )
    return Energy(source=energy.source, sensor=energy.sensor, scope=energy.scope, reason=reason)
