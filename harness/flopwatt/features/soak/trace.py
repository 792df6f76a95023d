"""A soak's stretches gathered into a trace whose size does not grow with its length."""

from collections.abc import Iterable
from typing import NamedTuple

from flopwatt.schema.soak import SoakTrace

MOST_POINTS = 320
# Thinning goes well below the limit, so that it is seldom needed.
_THINNED = 280
# Points widen with their time up to this share of the soak, and are of one width from there on.
_EVEN_FROM = 0.08


class Stretch(NamedTuple):
    """Calls made back to back. It starts where the one before it ended, and the first at zero."""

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
    """Merged neighbours keep their calls, time, energy, throttle reasons and top temperature."""

    def __init__(self) -> None:
        self._points: list[_Point] = []
        # How wide a point may be, as a share of its time.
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
