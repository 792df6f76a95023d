"""Gives each round the energy that was drawn during its sustained window."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from flopwatt.analysis.energy import cautions_of, trace_of
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Target
from flopwatt.core.power.aggregate import WindowPower, energy_of, mean_watts, nearest_and_others
from flopwatt.core.power.coverage import Coverage, distinct
from flopwatt.core.power.polling import Polling, idle_watts
from flopwatt.schema.power import Energy, Source
from flopwatt.sensors.poller import Readings, SourceSamples


class Metering:
    def __init__(
        self, coverage: Mapping[str, Coverage], sensors: Sequence[str], meter: str | None
    ) -> None:
        """`coverage` is keyed by target name. If it has no source, no process is started."""
        self._coverage = coverage
        self._sensors = sensors
        self._meter = meter
        self._polling: Polling | None = None
        # Each source's watts at rest, by its name.
        self.idle: dict[str, float] = {}

    def measure_idle(self) -> None:
        """Start polling and measure every source's idle power, once, before any worker starts."""
        awaited = distinct(each.awaited for each in self._coverage.values())
        if self._polling is None and awaited:
            self._polling = Polling(self._sensors, self._meter)
            self.idle = idle_watts(self._polling, awaited)

    def watch(self, targets: Sequence[Target]) -> None:
        """Poll the sources of these targets, and no others. A failed poller is replaced."""
        self.measure_idle()
        if self._polling is not None:
            self._polling.watch(distinct(self._of(target).sources for target in targets))

    def begin(self, target: Target) -> Coverage:
        """Poll the sources of `target`, if any is worth waiting for, and return them."""
        coverage = self._of(target)
        self.watch([target] if coverage.lengths else [])
        return coverage

    def finish(self, target: Target, outcome: Outcome) -> Outcome:
        coverage, window = self._of(target), outcome.window
        # A round that already has an energy says there why it cannot be measured.
        if outcome.round is None or outcome.round.energy is not None:
            return outcome
        if self._polling is None or coverage.lengths is None or window is None:
            energy, _ = nearest_and_others(coverage)
            return replace(outcome, round=replace(outcome.round, energy=energy))
        lead_s = coverage.lengths.ramp_s
        readings = self._polling.take(coverage.sources, window.start_s, window.end_s, lead_s)
        return with_energy(outcome, coverage, readings, self.idle)

    def take(self, sources: Sequence[Source], start_s: float, end_s: float) -> Readings:
        """The readings between two times. The sources must be ones that are being polled."""
        if self._polling is None or not sources:
            unread = SourceSamples(failure="it reports too seldom to be read")
            return Readings(series={source.name: unread for source in sources})
        return self._polling.take(sources, start_s, end_s)

    def close(self) -> None:
        if self._polling is not None:
            self._polling.close()

    def _of(self, target: Target) -> Coverage:
        return self._coverage.get(target.name, Coverage())


def with_energy(
    outcome: Outcome, coverage: Coverage, readings: Readings, idle: Mapping[str, float]
) -> Outcome:
    """Adds energy, a trace and warnings to `outcome`, which must have a round and a window."""
    window, own = outcome.window, coverage.own
    assert outcome.round is not None and window is not None
    span = window.start_s, window.end_s

    def energy(source: Source) -> Energy:
        watts = mean_watts(source, readings.series[source.name], *span)
        power = WindowPower(window.end_s - window.start_s, window.calls, watts)
        return energy_of(source, [power], idle.get(source.name))

    nearest, others = nearest_and_others(coverage, [energy(source) for source in coverage.sources])
    cautions = dict.fromkeys(
        caution
        for source in coverage.nearest
        for caution in cautions_of(source, readings.series[source.name].samples, *span)
    )
    # One card's readings would pass for those of a whole group.
    samples = () if own is None or coverage.added else readings.series[own.name].samples
    trace = trace_of(samples, readings.host, *span)
    measured = replace(
        outcome.round,
        energy=nearest,
        other_energy=others,
        trace=trace if trace.time_s else None,
    )
    return replace(outcome, round=measured, warnings=(*outcome.warnings, *cautions))
