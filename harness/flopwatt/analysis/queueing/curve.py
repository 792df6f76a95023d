"""One device's p99 against its load: measured where it was, and simulated elsewhere."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from flopwatt.analysis.queueing.arrivals import Policy
from flopwatt.analysis.queueing.point import meets
from flopwatt.analysis.queueing.simulation import (
    REQUESTS,
    capacity,
    enough_requests,
    simulate,
    simulated_batches,
)
from flopwatt.schema.load import FIXED, Load, LoadPoint

# The shares of capacity to search, 1% apart near the top. Every p99 limit searches the same ones in
# the same order, so that a looser limit cannot give a lower rate.
_SHARES = tuple((step / 256) ** 2 for step in range(8, 256))
# Lighter loads are simulated at this share. Nothing queues there, and lower rates would lose
# precision.
_IDLE_SHARE = 1e-5
# If a miss was measured within this factor above a pass, nothing is simulated between them.
_BRACKETED = 1.05
# The slowdowns to try when matching a load test. Processes on a shared machine differ by about a
# fifth.
_SLOWER = (1.0, 1.02, 1.05, 1.1, 1.2)
ROUNDING = 1 + 1e-9
# How much to simulate for the mix of batch sizes. A mean needs fewer requests than a p99.
_MIX_REQUESTS, _MIX_BATCHES = 2000, 40
# The first batches are left out of the mix, since they find the queue empty.
_MIX_START = 4


class HighestRate(NamedTuple):
    """The highest rate within a p99."""

    per_s: float | None
    # The measured points that met the p99 with no miss between them, and the lowest miss above.
    passes: tuple[LoadPoint, ...]
    miss_per_s: float | None
    # The highest rate that a load test backs, or 0.
    met_per_s: float

    @property
    def measured(self) -> bool:
        return self.per_s == self.met_per_s


class Correction(NamedTuple):
    """Factors on a simulation's load and on its p99."""

    load: float
    p99: float


_NONE = Correction(1.0, 1.0)


class LatencyCurve:
    """Rates are of all `instances` together. Each has its own queue, and an equal share."""

    def __init__(
        self,
        service: Mapping[int, Sequence[float]],
        policy: Policy,
        load: Load | None = None,
        fallback: Correction = _NONE,
        requests: int = REQUESTS,
        instances: int = 1,
    ) -> None:
        self.load, self._fallback, self.instances = load, fallback, instances
        self.points = load.points if load else ()
        self.holds_back = policy.holds_back
        # No batch is larger than the largest that was timed.
        self.policy = replace(policy, max_batch=min(policy.max_batch, max(service, default=1)))
        self._requests = enough_requests(self.policy, requests)
        self.capacity = instances * capacity(service, self.policy) if service else 0.0
        most = max((point.achieved_per_s for point in self.points), default=0.0)
        if any(point.overloaded for point in self.points) and 0 < most < self.capacity:
            # The overload shows a lower capacity than the service times do, as they omit the time
            # between batches.
            scale, self.capacity = self.capacity / most, most
            service = {size: [s * scale for s in times] for size, times in service.items()}
        self.service = service
        self._tails = [p for p in self.points if p.p99_s is not None]
        self._simulated: dict[float, LoadPoint] = {}

    @property
    def lightest_per_s(self) -> float:
        return self.capacity * _SHARES[0]

    def p99(self, rate: float) -> float:
        """The simulated p99, raised to agree with the measured points on either side."""
        above = bisect_left(self._tails, rate, key=lambda point: point.offered_per_s)
        if above == 0:
            return self.correction.p99 * self._p99(self.correction.load * rate)
        if above == len(self._tails):
            # Above the measured points, add the last one's excess over the simulation. It does not
            # scale with the queue.
            top, own = self._tails[-1], self._p99(rate)
            return own + max(0.0, (top.p99_s or 0.0) - min(own, self._p99(top.offered_per_s)))
        near = self._tails[above - 1 : above + 1]
        factors = [self._factor(point) for point in near]
        rates = [point.offered_per_s for point in near]
        return self._p99(rate) * float(np.interp(rate, rates, factors))

    def utilisation(self, rate: float) -> float:
        point = self._simulate(rate)
        return (point.utilisation or 0.0) * rate / self.instances / point.offered_per_s

    @cached_property
    def correction(self) -> Correction:
        """What makes the simulation agree with the lightest measured load.

        Near capacity a slightly slower device explains a much longer tail, so that is tried first.
        """
        if not self._tails or not self.service:
            return self._fallback
        rate, tail = self._tails[0].offered_per_s, self._tails[0].p99_s or 0.0
        enough = (k for k in _SLOWER if k * self._p99(k * rate) >= tail)
        slower = next(enough, _SLOWER[-1])
        return Correction(slower, max(slower, tail / self._p99(slower * rate)))

    def ceiling(self, limit_s: float, rate: float) -> float:
        """A bound on the highest rate, from one simulation at `rate` or just below it."""
        index = bisect_right(_SHARES, rate / self.capacity)
        probe = _SHARES[max(0, index - 1)] * self.capacity
        return probe if rate < self.capacity and self.p99(probe) > limit_s else self.capacity

    def calls_per_s(self, rate: float) -> dict[int, float]:
        """The calls a second at each padded batch size."""
        sizes = self.policy.sizes(self.service)
        if self.policy.max_batch == 1:
            return {sizes[0]: rate}
        requests = max(_MIX_REQUESTS, _MIX_BATCHES * self.policy.max_batch)
        batches = simulated_batches(self.service, self._share(rate), self.policy, requests)
        counts = batches.counts[_MIX_START:]
        calls = np.bincount(np.searchsorted(sizes, counts), minlength=len(sizes)) * 1.0
        busy_s = float(calls @ [fmean(self.service[size]) for size in sizes])
        # A short simulation may fall behind near capacity, so cap the busy time at 100%.
        calls /= max(counts.sum() / rate, busy_s / self.instances)
        return {size: float(each) for size, each in zip(sizes, calls, strict=True) if each}

    def highest_rate(self, limit_s: float) -> HighestRate:
        passed = [point for point in self.points if meets(point, limit_s)]
        # Below the lowest pass, a miss may be the wait for a batch to fill.
        floor = passed[0].offered_per_s if passed and self.holds_back else 0.0
        missed = (p.offered_per_s for p in self.points if self.misses(p, limit_s))
        miss = min((rate for rate in missed if rate > floor), default=math.inf)
        passes = tuple(point for point in passed if point.offered_per_s < miss)
        seen = passes[-1].offered_per_s if passes else 0.0
        bracketed = miss <= seen * _BRACKETED
        highest = seen if bracketed else max(seen, self._search(limit_s, seen, miss))
        return HighestRate(highest or None, passes, miss if miss < math.inf else None, seen)

    def saturated(self) -> HighestRate:
        """The highest rate with no limit on latency. An overload has measured it."""
        served = max((point.achieved_per_s for point in self.points), default=0.0)
        overloaded = any(point.overloaded for point in self.points)
        rate = served if overloaded else max(served, self.capacity)
        return HighestRate(rate or None, (), None, served)

    def misses(self, point: LoadPoint, limit_s: float) -> bool:
        """Whether the point shows a miss.

        With too few requests, it may show neither a pass nor a miss.
        """
        tail = point.p99_s or point.p90_s or point.median_s or 0.0
        return point.overloaded or tail > limit_s

    def _search(self, limit_s: float, seen: float, miss: float) -> float:
        tails = (np.quantile(times, 0.99, method="lower") for times in self.service.values())
        if min(tails, default=math.inf) > limit_s:
            return 0.0

        def fails(share: float) -> bool:
            rate = share * self.capacity
            return rate > seen and (rate >= miss or self.p99(rate) > limit_s)

        first = bisect_left(_SHARES, True, key=fails)
        return _SHARES[first - 1] * self.capacity if first else 0.0

    def _share(self, rate: float) -> float:
        """The rate at which to simulate one instance."""
        return max(rate, self.capacity * _IDLE_SHARE) / self.instances

    def _simulate(self, rate: float) -> LoadPoint:
        rate = self._share(rate)
        if rate not in self._simulated:
            self._simulated[rate] = simulate(self.service, rate, self.policy, self._requests)
        return self._simulated[rate]

    def _p99(self, rate: float) -> float:
        return max(self._simulate(rate).p99_s or math.inf, self._heavy_traffic_p99(rate))

    def _heavy_traffic_p99(self, rate: float) -> float:
        """Kingman's p99 for steady service. Near capacity, a simulation is too short."""
        share = rate / self.capacity
        if self.policy.arrivals == FIXED:
            return 0.0
        spare = (self.capacity - rate) / self.instances
        return share * math.log(100) / (2 * spare) if share < 1 else math.inf

    def _factor(self, point: LoadPoint) -> float:
        return max(1.0, (point.p99_s or 0.0) / self._p99(point.offered_per_s))
