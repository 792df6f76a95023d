"""Builds a soak's trace, whose size is limited, and reads rates and means from it."""

import bisect
import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from flopwatt.schema.soak import SoakTrace

MOST_POINTS = 320
# Thinning goes well below the limit, so that it is seldom needed.
_THINNED = 280
# Early points are narrow, to show a burst. After this share of the soak, all are equally wide.
_EVEN_FROM = 0.08


class Stretch(NamedTuple):
    """A run of back-to-back calls. It starts when the previous one ends, or at zero."""

    end_s: float
    busy_s: float
    calls: int
    watts: float | None = None
    clock_hz: float | None = None
    temperature_c: float | None = None
    throttle: tuple[str, ...] = ()


class _Mean(NamedTuple):
    """A reading summed over the time for which it is known."""

    total: float
    known_s: float

    @classmethod
    def of(cls, value: float | None, span_s: float) -> "_Mean":
        return cls(0.0, 0.0) if value is None else cls(value * span_s, span_s)

    def plus(self, other: "_Mean") -> "_Mean":
        return _Mean(self.total + other.total, self.known_s + other.known_s)

    @property
    def value(self) -> float | None:
        return self.total / self.known_s if self.known_s > 0 else None


class _Point(NamedTuple):
    start_s: float
    end_s: float
    busy_s: float
    calls: int
    watts: _Mean
    clock_hz: _Mean
    temperature_c: float | None
    throttle: frozenset[str]

    def plus(self, later: "_Point") -> "_Point":
        heat = [t for t in (self.temperature_c, later.temperature_c) if t is not None]
        return _Point(
            self.start_s,
            later.end_s,
            self.busy_s + later.busy_s,
            self.calls + later.calls,
            self.watts.plus(later.watts),
            self.clock_hz.plus(later.clock_hz),
            max(heat, default=None),
            self.throttle | later.throttle,
        )


class TraceBuilder:
    """Merges neighbouring stretches to limit the number of points.

    Merging keeps the calls, time, energy, throttle reasons and highest temperature.
    """

    def __init__(self) -> None:
        self._points: list[_Point] = []
        # How wide a point may be, as a share of the time at which it ends.
        self._width = 0.005

    def add(self, stretch: Stretch) -> None:
        start_s = self._points[-1].end_s if self._points else 0.0
        span_s = max(stretch.end_s - start_s, 0.0)
        self._points.append(
            _Point(
                start_s,
                start_s + span_s,
                stretch.busy_s,
                stretch.calls,
                _Mean.of(stretch.watts, span_s),
                _Mean.of(stretch.clock_hz, span_s),
                stretch.temperature_c,
                frozenset(stretch.throttle),
            )
        )
        if len(self._points) > MOST_POINTS:
            self._thin()
            while len(self._points) > _THINNED:
                self._width *= 1.1
                self._thin()

    def trace(self) -> SoakTrace:
        points = self._points
        throttle = tuple(", ".join(sorted(point.throttle)) for point in points)
        return SoakTrace(
            time_s=tuple(round(point.end_s, 6) for point in points),
            busy_s=tuple(float(f"{point.busy_s:.7g}") for point in points),
            calls=tuple(point.calls for point in points),
            watts=_column(point.watts.value for point in points),
            clock_hz=_column(point.clock_hz.value for point in points),
            temperature_c=_column(point.temperature_c for point in points),
            throttle=throttle if any(throttle) else (),
        )

    def _thin(self) -> None:
        even_s = _EVEN_FROM * self._points[-1].end_s
        kept = self._points[:1]
        for point in self._points[1:]:
            if point.end_s - kept[-1].start_s <= self._width * min(point.end_s, even_s):
                kept[-1] = kept[-1].plus(point)
            else:
                kept.append(point)
        self._points = kept


def _column(values: Iterable[float | None]) -> tuple[float | None, ...]:
    column = tuple(None if value is None else float(f"{value:.5g}") for value in values)
    return column if any(value is not None for value in column) else ()


def usable(trace: SoakTrace) -> bool:
    """Whether the columns agree in length and hold measurements. A file may be damaged."""
    size = len(trace.time_s)
    readings = (trace.watts, trace.clock_hz, trace.temperature_c, trace.throttle)
    return (
        0 < size == len(trace.busy_s) == len(trace.calls)
        and all(len(column) in (0, size) for column in readings)
        and all(1e-12 < busy_s < 1e12 for busy_s in trace.busy_s)
        and all(0 <= calls < 1e30 for calls in trace.calls)
        and all(a <= b for a, b in zip((0.0, *trace.time_s), trace.time_s, strict=False))
        and 0 < trace.time_s[-1] < math.inf
    )


class RateCurve:
    """Reads a trace that is `usable`. Point `i` lasts from `edges[i]` to `edges[i + 1]`."""

    def __init__(self, trace: SoakTrace) -> None:
        self.trace = trace
        self.edges = [0.0, *trace.time_s]
        self.end_s = self.edges[-1]
        self.rates = [calls / busy for calls, busy in zip(trace.calls, trace.busy_s, strict=True)]
        self._calls = [0.0, *accumulate(map(float, trace.calls))]
        self._busy = [0.0, *accumulate(trace.busy_s)]

    def point_at(self, time_s: float) -> int:
        return max(0, min(bisect.bisect_right(self.edges, time_s), len(self.rates)) - 1)

    def span(self, point: int) -> float:
        return self.edges[point + 1] - self.edges[point]

    def rate(self, start_s: float, end_s: float) -> float:
        """Calls per second of busy time. A point that crosses either end counts in proportion."""
        busy_s = self._until(self._busy, end_s) - self._until(self._busy, start_s)
        if busy_s <= 0:
            return self.rates[self.point_at(start_s)]
        return (self._until(self._calls, end_s) - self._until(self._calls, start_s)) / busy_s

    def mean(self, column: Sequence[float | None], start_s: float, end_s: float) -> float | None:
        total = known_s = 0.0
        for value, first_s, last_s in zip(column, self.edges, self.edges[1:], strict=False):
            if value is not None and (span_s := min(last_s, end_s) - max(first_s, start_s)) > 0:
                total += value * span_s
                known_s += span_s
        return total / known_s if known_s else None

    def windows(self, start_s: float, width_s: float) -> list[float]:
        """The rates from `start_s` on, over runs of whole points that last `width_s` or more."""
        found = []
        for edge_s in self.edges:
            if edge_s - start_s >= width_s * (1 - 1e-6):
                found.append(self.rate(start_s, edge_s))
                start_s = edge_s
        return found

    def _until(self, sums: Sequence[float], time_s: float) -> float:
        point = self.point_at(time_s)
        span_s = self.span(point)
        share = min((time_s - self.edges[point]) / span_s, 1.0) if span_s else 1.0
        return sums[point] + share * (sums[point + 1] - sums[point])
