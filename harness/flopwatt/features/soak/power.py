"""What the sensors say of one device's stretches, and of the settled part of its soak."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from flopwatt.analysis.energy import (
    cautions_of,
    cross_checked,
    no_energy,
    watts_over,
    window_needed,
)
from flopwatt.backends.base import Device
from flopwatt.core.measure.sustain import Window
from flopwatt.core.power.coverage import Coverage
from flopwatt.features.soak.trace import Stretch, TraceBuilder
from flopwatt.schema.cautions import Caution
from flopwatt.schema.power import Energy, Reading, Scope, Source
from flopwatt.schema.privacy import scrub
from flopwatt.schema.result import Work
from flopwatt.schema.soak import SoakTrace
from flopwatt.sensors.poller import Readings, SourceSamples

# A sensor that was silent for most of the settled part does not speak for it.
_LEAST_READ = 0.5
_REASON_LIMIT = 200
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


class Gauges:
    """A bounded trace for each source that bears on one device. All have its calls."""

    def __init__(self, coverage: Coverage, loaded: Mapping[str, int], idle: Mapping[str, float]):
        """`loaded` is how many of the soak's devices draw on each source, by its name."""
        self.sources = coverage.sources
        self._coverage, self._loaded, self._idle = coverage, loaded, idle
        self._own = TraceBuilder()
        self._others = {source.name: TraceBuilder() for source in coverage.others}
        self._reasons: dict[str, str] = {}

    @property
    def longest_window_s(self) -> float:
        return max((window_needed(source)[1] for source in self.sources), default=0.0)

    def add(self, window: Window, start_s: float, readings: Readings) -> Stretch:
        """`readings` reach back by `longest_window_s` from the window's end, or to its start."""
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
        """The nearest source's figure from `from_s` on, and the others'."""
        own = self._coverage.own
        nearest = Energy(reason=_tidy(self._coverage.reason))
        if own is not None:
            nearest = self._energy(own, trace, from_s)
        if joules := nearest.joules_per_call:
            flops = work.flops / joules if work.flops else None
            nearest = replace(nearest, flops_per_joule=flops, items_per_joule=work.items / joules)
        others = [
            self._energy(source, self._others[source.name].trace(), from_s)
            for source in self._coverage.others
        ]
        read = [nearest, *others]
        return cross_checked(nearest, read), tuple(cross_checked(each, read) for each in others)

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
            calls=window.calls,
            watts=None if source is None else self._watts(window, start_s, source, series),
            clock_hz=_mean(each.clock_hz for each in seen),
            temperature_c=max(heat, default=None),
            throttle=tuple(sorted({reason for each in seen for reason in each.throttle})),
        )

    def _watts(
        self, window: Window, start_s: float, source: Source, series: SourceSamples
    ) -> float | None:
        """Over the stretch, and as much of the load before it as the sensor needs."""
        ramp_s, needed_s = window_needed(source)
        from_s = min(window.start_s, window.end_s - needed_s)
        watts: float | str
        if series.failure is not None:
            watts = f"{source.sensor}: {series.failure}"
        elif from_s < start_s + ramp_s:
            needs = f"{ramp_s + needed_s:.3g} s"
            watts = f"the load was too short for {source.sensor}, which needs {needs}"
        else:
            watts = watts_over(source, series.samples, from_s, window.end_s)
        if isinstance(watts, str):
            self._reasons[source.name] = _tidy(watts)
            return None
        return watts

    def _energy(self, source: Source, trace: SoakTrace, from_s: float | None) -> Energy:
        if from_s is None:
            return no_energy(source, "the soak has no settled part")
        spans = list(settled_spans(trace, from_s))
        read = [(n, s, w) for n, s in spans if trace.watts and (w := trace.watts[n]) is not None]
        seconds = sum(s for _, s, _ in read)
        if not read or seconds < _LEAST_READ * sum(s for _, s in spans):
            silent = f"{source.sensor} gave too few readings"
            return no_energy(source, self._reasons.get(source.name, silent))
        joules = sum(s * watts for _, s, watts in read)
        energy = replace(
            no_energy(source, ""),
            watts=joules / seconds,
            idle_watts=self._idle.get(source.name),
            method="counter slope" if source.counter else "integrated power",
        )
        if self._loaded[source.name] > 1:
            reason = f"{source.name} reads the work of {self._loaded[source.name]} devices together"
            return replace(energy, reason=reason)
        calls = sum(trace.calls[n] for n, _, _ in read)
        return replace(energy, joules_per_call=joules / calls, reason=None)


def settled_spans(trace: SoakTrace, from_s: float) -> Iterable[tuple[int, float]]:
    """The index of each stretch that ends after `from_s`, and its seconds with its check."""
    starts: Sequence[float] = (0.0, *trace.time_s)
    return ((n, end_s - starts[n]) for n, end_s in enumerate(trace.time_s) if end_s > from_s)


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return statistics.fmean(present) if present else None


def _tidy(reason: str) -> str:
    return " ".join(scrub(reason).split())[:_REASON_LIMIT]
