"""One device's sensor readings in each stretch of a soak, and its energy once it has settled."""

import statistics
from collections.abc import Iterable, Mapping
from itertools import pairwise, zip_longest

from msgspec.structs import replace

from flopwatt.analysis.energy import cautions_of
from flopwatt.analysis.watts import too_short, window_needed
from flopwatt.backends.base import Device
from flopwatt.core.measure.sustain import Window
from flopwatt.core.power.aggregate import (
    WindowPower,
    energy_of,
    mean_watts,
    nearest_and_others,
    no_energy,
)
from flopwatt.core.power.coverage import Coverage
from flopwatt.features.soak.trace import Stretch, TraceBuilder
from flopwatt.schema.cautions import Caution
from flopwatt.schema.power import Energy, Reading, Scope, Source
from flopwatt.schema.result import Work
from flopwatt.schema.soak import SoakTrace
from flopwatt.sensors.poller import Readings, SourceSamples

# The bus of a GPU that is built into an Intel CPU.
_BUILT_IN = "0000:00:"


def includes(source: Source, device: Device, coverage: Coverage) -> bool:
    """Whether the device's power is part of what `source` reads."""
    built_in = device.kind == "npu" or (device.pci or "").startswith(_BUILT_IN)
    return (
        source == coverage.own
        or source.scope == Scope.SYSTEM
        or device.kind in source.kinds
        or (source.scope == Scope.PACKAGE and built_in)
    )


class SoakPower:
    """Keeps a trace of limited size for each power source that covers one device."""

    def __init__(self, coverage: Coverage, loaded: Mapping[str, int], idle: Mapping[str, float]):
        """`loaded` gives, for each source's name, how many of the soaked devices it covers."""
        self.sources = coverage.sources
        self._coverage, self._loaded, self._idle = coverage, loaded, idle
        self._own = TraceBuilder()
        self._others = {source.name: TraceBuilder() for source in coverage.others}
        self._reasons: dict[str, str] = {}

    @property
    def longest_window_s(self) -> float:
        return max((window_needed(source)[1] for source in self.sources), default=0.0)

    def add(self, window: Window, start_s: float, readings: Readings) -> Stretch:
        """`readings` must cover the window, and at least `longest_window_s` before its end."""
        own = self._coverage.own
        for source in self._coverage.others:
            self._others[source.name].add(self._stretch(window, start_s, source, readings))
        self._own.add(stretch := self._stretch(window, start_s, own, readings))
        return stretch

    def trace(self) -> SoakTrace:
        return self._own.trace()

    def energies(
        self, trace: SoakTrace, from_s: float | None, work: Work
    ) -> tuple[Energy, tuple[Energy, ...]]:
        """The nearest source's energy from `from_s` on, and that of the other sources."""
        traces = {name: builder.trace() for name, builder in self._others.items()}
        read = [self._energy(each, traces.get(each.name, trace), from_s) for each in self.sources]
        nearest, others = nearest_and_others(self._coverage, read)
        if joules := nearest.joules_per_call:
            flops = work.flops / joules if work.flops else None
            nearest = replace(nearest, flops_per_joule=flops, items_per_joule=work.items / joules)
        return nearest, others

    def cautions(self, trace: SoakTrace, from_s: float) -> list[Caution]:
        own = self._coverage.own
        if own is None or not trace.time_s:
            return []
        samples = [
            (time_s, Reading(throttle=tuple(reasons.split(", "))))
            for time_s, reasons in zip(trace.time_s, trace.throttle, strict=False)
        ]
        shared = [Caution.SHARED_SOURCE] if self._loaded[own.name] > 1 else []
        return [*cautions_of(own, samples, from_s, trace.time_s[-1]), *shared]

    def _stretch(
        self, window: Window, start_s: float, source: Source | None, readings: Readings
    ) -> Stretch:
        series = SourceSamples() if source is None else readings.series[source.name]
        seen = [each for time_s, each in series.samples if window.start_s <= time_s <= window.end_s]
        heat = [each.temperature_c for each in seen if each.temperature_c is not None]
        return Stretch(
            end_s=window.end_s - start_s,
            busy_s=window.seconds,
            calls=round(window.calls),
            watts=None if source is None else self._watts(window, start_s, source, series),
            clock_hz=_mean(each.clock_hz for each in seen),
            temperature_c=max(heat, default=None),
            throttle=tuple(sorted({reason for each in seen for reason in each.throttle})),
        )

    def _watts(
        self, window: Window, start_s: float, source: Source, series: SourceSamples
    ) -> float | None:
        """The mean over the stretch, extended back in time if the sensor needs a longer window."""
        ramp_s, needed_s = window_needed(source)
        from_s = min(window.start_s, window.end_s - needed_s)
        watts = mean_watts(source, series, from_s, window.end_s)
        if series.failure is None and from_s < start_s + ramp_s:
            # No part of a window that begins during the ramp is used.
            watts = too_short(source, 0.0) or watts
        if isinstance(watts, str):
            self._reasons[source.name] = watts
            return None
        return watts

    def _energy(self, source: Source, trace: SoakTrace, from_s: float | None) -> Energy:
        if from_s is None:
            return no_energy(source, "the soak has no settled part")
        reason = self._reasons.get(source.name, f"{source.sensor} gave too few readings")
        # A stretch lasts until the next one starts, so its time includes its check.
        windows = [
            WindowPower(end_s - start_s, calls, reason if watts is None else watts)
            for (start_s, end_s), calls, watts in zip_longest(
                pairwise((0.0, *trace.time_s)), trace.calls, trace.watts
            )
            if end_s > from_s
        ]
        energy = energy_of(source, windows, self._idle.get(source.name))
        if energy.watts is not None and (devices := self._loaded[source.name]) > 1:
            reason = f"{source.name} reads the work of {devices} devices together"
            return replace(energy, joules_per_call=None, reason=reason)
        return energy


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return statistics.fmean(present) if present else None
