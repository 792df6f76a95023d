"""A soak's trace as something to ask: the rate, or a reading, between any two times."""

import bisect
import math
from collections.abc import Sequence
from itertools import accumulate

from flopwatt.schema.soak import SoakTrace


def usable(trace: SoakTrace) -> bool:
    """Whether the columns agree in length and hold measurements. A file may say anything."""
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


class Curve:
    """Of a usable trace. Point `i` lasts from `edges[i]` to `edges[i + 1]`."""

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
        """Calls for each busy second. A point that lies across either end counts in part."""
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
