"""The power that was drawn over one stretch of load, idle time included."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from flopwatt.analysis.energy import (
    cautions_of,
    cross_checked,
    energy_of,
    no_energy,
    window_needed,
)
from flopwatt.core.power.coverage import Coverage
from flopwatt.core.power.metering import tidy
from flopwatt.schema.cautions import Caution
from flopwatt.schema.load import LoadPoint
from flopwatt.schema.power import Energy, Source
from flopwatt.sensors.poller import Readings

Take = Callable[[Sequence[Source], float, float], Readings]

# The poller keeps under a minute of its quickest source, and a part is taken a part late.
PART_S = 15.0
# A sensor that was silent for much of a stretch does not speak for it.
_LEAST_READ = 0.8
# Of one core. Less than this is lost in a host's own housekeeping.
_SPIN_SHARE = 0.05


class _Gauge:
    """One source's joules, summed a part at a time."""

    def __init__(self, source: Source, take: Take, idle_watts: float | None, began_s: float):
        self.source, self._take, self._idle_watts = source, take, idle_watts
        # Until it has passed, the source still shows the load before this one.
        self._ramp_s, self._needed_s = window_needed(source)
        self._from_s = began_s + self._ramp_s
        self._parts: list[tuple[float, Energy]] = []
        self.cautions: dict[Caution, None] = {}

    def keep_up(self, now_s: float) -> None:
        """Leaves a part's time untaken, so that the last part is never too short."""
        part_s = max(PART_S, 2 * self._needed_s)
        while now_s - self._from_s >= 2 * part_s:
            self._add(self._from_s + part_s)

    def finish(self, start_s: float, end_s: float, per_s: float) -> Energy:
        self._from_s = max(self._from_s, start_s + self._ramp_s)
        needed_s = self._ramp_s + self._needed_s
        if not self._parts and end_s - self._from_s < 0.95 * self._needed_s:
            reason = (
                f"the load was too short for {self.source.sensor}, which needs {needed_s:.3g} s"
            )
            return no_energy(self.source, reason)
        if end_s <= self._from_s:
            return no_energy(self.source, "the readings ran past the end of the load")
        self._add(end_s)
        read = [(seconds, part.watts) for seconds, part in self._parts if part.watts is not None]
        read_s = sum(seconds for seconds, _ in read)
        if read_s < _LEAST_READ * sum(seconds for seconds, _ in self._parts):
            return next(part for _, part in self._parts if part.watts is None)
        watts = sum(seconds * watts for seconds, watts in read) / read_s
        sound = next(part for _, part in self._parts if part.watts is not None)
        return replace(sound, watts=watts, joules_per_call=watts / per_s)

    def _add(self, end_s: float) -> None:
        source, span = self.source, (self._from_s, end_s)
        series = self._take([source], *span).series[source.name]
        if series.failure is not None:
            part = no_energy(source, tidy(f"{source.sensor}: {series.failure}"))
        else:
            part = energy_of(source, series.samples, *span, 1, self._idle_watts)
            self.cautions.update(dict.fromkeys(cautions_of(source, series.samples, *span)))
        self._parts.append((end_s - self._from_s, part))
        self._from_s = end_s


class Draw:
    """Made as a stretch begins. `keep_up` is called every few seconds while it lasts."""

    def __init__(
        self, coverage: Coverage, take: Take, idle: Mapping[str, float], began_s: float
    ) -> None:
        self._coverage = coverage
        sources = coverage.sources if coverage.own else ()
        self._gauges = [_Gauge(each, take, idle.get(each.name), began_s) for each in sources]

    def keep_up(self, now_s: float) -> None:
        for gauge in self._gauges:
            gauge.keep_up(now_s)

    def finish(
        self, point: LoadPoint, start_s: float, end_s: float
    ) -> tuple[Energy, list[Caution]]:
        """The nearest source's figure, whose calls are requests, and its warnings."""
        if not self._gauges:
            return Energy(reason=tidy(self._coverage.reason)), []
        read = [gauge.finish(start_s, end_s, point.achieved_per_s) for gauge in self._gauges]
        energy, cautions = cross_checked(read[0], read), list(self._gauges[0].cautions)
        if energy.joules_per_call:
            energy = replace(energy, items_per_joule=1 / energy.joules_per_call)
            if self._coverage.counts_host and (point.spin_share or 0.0) > _SPIN_SHARE:
                cautions.append(Caution.SPINNING)
        return energy, cautions
