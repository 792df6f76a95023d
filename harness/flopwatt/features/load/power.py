"""The power drawn while one rate is offered, including the idle time between requests."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from flopwatt.analysis.energy import cautions_of
from flopwatt.analysis.watts import too_short, window_needed
from flopwatt.core.power.aggregate import (
    WindowPower,
    energy_of,
    mean_watts,
    nearest_and_others,
    no_energy,
)
from flopwatt.core.power.coverage import Coverage
from flopwatt.schema.cautions import Caution
from flopwatt.schema.load import LoadPoint
from flopwatt.schema.power import Energy, Source
from flopwatt.sensors.poller import Readings

Take = Callable[[Sequence[Source], float, float], Readings]

# Readings are fetched in parts of this length, up to two parts after they were made.
# The poller keeps under a minute of readings of its quickest source.
PART_S = 15.0
# A share of one core. Less busy-waiting than this is lost in the host's background activity.
_SPIN_SHARE = 0.05


class _SourceParts:
    """One source's mean power in each part of the load."""

    def __init__(self, source: Source, take: Take, idle_watts: float | None, began_s: float):
        self._source, self._take, self._idle_watts = source, take, idle_watts
        # Until the ramp has passed, the source still shows the previous load.
        self._ramp_s, self._needed_s = window_needed(source)
        self._from_s = began_s + self._ramp_s
        self._parts: list[tuple[float, float | str]] = []
        self.cautions: dict[Caution, None] = {}

    def keep_up(self, now_s: float) -> None:
        """Stays one part behind, so that the last part is never too short for the sensor."""
        part_s = max(PART_S, 2 * self._needed_s)
        while now_s - self._from_s >= 2 * part_s:
            self._add(self._from_s + part_s)

    def finish(self, start_s: float, end_s: float, per_s: float) -> Energy:
        self._from_s = max(self._from_s, start_s + self._ramp_s)
        if not self._parts and (reason := too_short(self._source, end_s - self._from_s)):
            return no_energy(self._source, reason)
        if end_s <= self._from_s:
            return no_energy(self._source, "the readings ran past the end of the load")
        self._add(end_s)
        windows = [WindowPower(seconds, seconds * per_s, watts) for seconds, watts in self._parts]
        return energy_of(self._source, windows, self._idle_watts)

    def _add(self, end_s: float) -> None:
        source, span = self._source, (self._from_s, end_s)
        series = self._take([source], *span).series[source.name]
        if series.failure is None:
            self.cautions.update(dict.fromkeys(cautions_of(source, series.samples, *span)))
        self._parts.append((end_s - self._from_s, mean_watts(source, series, *span)))
        self._from_s = end_s


class LoadPower:
    """Create it when a rate begins, and call `keep_up` every few seconds until the rate ends."""

    def __init__(
        self, coverage: Coverage, take: Take, idle: Mapping[str, float], began_s: float
    ) -> None:
        self._coverage = coverage
        sources = coverage.sources if coverage.own else ()
        self._sources = [_SourceParts(each, take, idle.get(each.name), began_s) for each in sources]

    def keep_up(self, now_s: float) -> None:
        for source in self._sources:
            source.keep_up(now_s)

    def finish(
        self, point: LoadPoint, start_s: float, end_s: float
    ) -> tuple[Energy, list[Caution]]:
        """The nearest source's energy for one request, and its warnings."""
        read = [source.finish(start_s, end_s, point.achieved_per_s) for source in self._sources]
        energy, _ = nearest_and_others(self._coverage, read)
        cautions = list(self._sources[0].cautions) if self._sources else []
        if energy.joules_per_call:
            energy = replace(energy, items_per_joule=1 / energy.joules_per_call)
            if self._coverage.counts_host and (point.spin_share or 0.0) > _SPIN_SHARE:
                cautions.append(Caution.SPINNING)
        return energy, cautions
