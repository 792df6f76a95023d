"""Finds the highest rate that meets a p99, in few probes: a live one takes seconds or minutes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from flopwatt.analysis.queueing.arrivals import Policy
from flopwatt.analysis.queueing.point import meets
from flopwatt.schema.load import LoadPoint

RESOLUTION = 1.03
MAX_PROBES = 20
# Shares of capacity at which to look for a first rate that passes. Light loads are slow to probe.
_FIRST = 0.7
_HEAVIER = (0.82, 0.92)
_LIGHTER = (0.45, 0.25, 0.1, 0.03)
# If the p99 rises by this factor between neighbouring rates, a stall may be the cause, so the rate
# is tested again.
_LEAP = 1.3
# Shares of the highest rate near which the curve should have a point.
_CURVE = (0.6, 0.3)
_NEAR = 1.25


class OutOfTime(Exception):
    """The budget cannot hold the next step, or has ended during it."""


@dataclass(frozen=True)
class RateSearch:
    # By offered rate, lowest first. If a rate was probed twice, the second result is kept.
    points: tuple[LoadPoint, ...]
    highest_per_s: float | None
    # Why there is no highest rate, or what limits its meaning.
    reason: str | None = None
    # The budget ended it, so having no highest rate does not show that there is none.
    cut_short: bool = False


def _tail(point: LoadPoint) -> float:
    return math.inf if point.p99_s is None else point.p99_s


def short_time(seconds: float) -> str:
    return f"{seconds * 1e3:,.4g} ms" if seconds < 1 else f"{seconds:,.4g} s"


def per_second(rate: float) -> str:
    return f"{rate:,.0f} a second" if rate >= 100 else f"{rate:.3g} a second"


class _Probes:
    def __init__(self, probe: Callable[[float], LoadPoint], target_s: float, floor: float) -> None:
        self.probe, self.target_s, self.floor = probe, target_s, floor
        self.points: dict[float, LoadPoint] = {}
        self.retested: set[float] = set()
        self.probes = 0
        self.cut_short = False

    @property
    def spent(self) -> bool:
        return self.probes >= MAX_PROBES

    def at(self, rate: float) -> LoadPoint:
        if rate in self.points:
            self.retested.add(rate)
        self.probes += 1
        self.points[rate] = self.probe(rate)
        return self.points[rate]

    def passed(self) -> list[float]:
        return sorted(rate for rate, point in self.points.items() if meets(point, self.target_s))

    def failed(self) -> list[float]:
        return sorted(set(self.points) - set(self.passed()))

    def result(self, highest: float | None, reason: str | None = None) -> RateSearch:
        points = tuple(self.points[rate] for rate in sorted(self.points))
        return RateSearch(points, highest, reason, self.cut_short)


def _find_a_pass(curve: _Probes, capacity: float, holds_back: bool) -> float:
    """Probe until some rate passes, or none is likely to. Returns a better guess at capacity."""
    point = curve.at(max(_FIRST * capacity, curve.floor))
    while point.overloaded and point.offered_per_s > curve.floor and not curve.spent:
        capacity = min(point.achieved_per_s, point.offered_per_s)
        point = curve.at(max(_FIRST * capacity, curve.floor))
    first = point
    if holds_back:
        # Batches fill sooner at a higher rate.
        for share in _HEAVIER:
            if curve.passed() or curve.spent or share * capacity <= point.offered_per_s:
                break
            before, point = point, curve.at(share * capacity)
            if _tail(point) >= _tail(before):
                break
    point = first
    for share in _LIGHTER:
        if curve.passed() or curve.spent or point.offered_per_s <= curve.floor:
            break
        point = curve.at(max(share * capacity, curve.floor))
        # Few requests queue here, so a lighter load cannot help.
        if share <= 0.25 and point.median_s is not None and point.median_s > curve.target_s:
            break
    return capacity


def _bracket(curve: _Probes, holds_back: bool) -> tuple[float | None, float | None]:
    """The highest passing rate with no failure below it, and the next failing rate above."""
    passed, failed = curve.passed(), curve.failed()
    if not passed:
        return None, None
    # Below the lowest pass, a failure may be the wait for a batch to fill.
    above = [rate for rate in failed if not holds_back or rate > passed[0]]
    if not above:
        return passed[-1], None
    return max((rate for rate in passed if rate < above[0]), default=None), above[0]


def _climb(curve: _Probes, low: float, capacity: float) -> float:
    """The next rate while none has failed: towards capacity, then past it in growing steps."""
    point = curve.points[low]
    if point.utilisation:
        capacity = max(capacity, point.achieved_per_s / point.utilisation)
    if capacity > low * RESOLUTION**2:
        return max(math.sqrt(low * capacity), _FIRST * capacity)
    passed = curve.passed()
    step = low / passed[-2] if len(passed) > 1 else 1.0
    return low * min(2.0, max(step**1.5, RESOLUTION))


def _next_rate(curve: _Probes, capacity: float, holds_back: bool, noisy: bool) -> float | None:
    low, high = _bracket(curve, holds_back)
    contradicted = high is not None and curve.passed()[-1] > high
    if noisy and contradicted and high not in curve.retested:
        return high
    if low is None:
        return None if high is None or high / 2 < curve.floor else high / 2
    if high is None:
        return _climb(curve, low, capacity)
    if high > low * RESOLUTION * (1 + 1e-9):
        return math.sqrt(low * high)
    leapt = _tail(curve.points[high]) > _LEAP * _tail(curve.points[low])
    if noisy and leapt and high not in curve.retested:
        return high
    # A pass above a failure is believed only when it has been seen twice.
    if noisy and curve.failed()[0] < low and low not in curve.retested:
        return low
    for rate in (share * low for share in _CURVE):
        if rate >= curve.floor and all(not 1 / _NEAR < rate / at < _NEAR for at in curve.points):
            return rate
    return None


def _why_open(curve: _Probes, high: float | None) -> str:
    if not curve.cut_short:
        return f"the search ended after {curve.probes} probes"
    above = "no higher rate has missed" if high is None else f"{per_second(high)} missed"
    return f"the budget ended the search, and {above}"


def _why_none(curve: _Probes) -> str:
    if curve.cut_short:
        missed = [f", and {per_second(rate)} missed" for rate in curve.failed()[:1]]
        return f"the budget ended the search before it found a rate{''.join(missed)}"
    lowest = min(curve.points)
    best = min(curve.points.values(), key=_tail)
    if best.p99_s is None:
        return f"no p99 even at {per_second(lowest)}: {curve.points[lowest].reason}"
    if curve.passed():
        return (
            f"p99 is unsteady: it met the target at {per_second(curve.passed()[0])}, but not below"
        )
    return (
        f"no rate down to {per_second(lowest)} met the target: "
        f"the best p99 was {short_time(best.p99_s)}, at {per_second(best.offered_per_s)}"
    )


def highest_rate(
    probe: Callable[[float], LoadPoint],
    target_p99_s: float,
    capacity_guess: float,
    *,
    policy: Policy | None = None,
    service_s: float | None = None,
    lowest_per_s: float = 0.0,
    noisy: bool = True,
) -> RateSearch:
    """The curve, and the highest rate that was seen to meet the target, to within 3%.

    `service_s` is the median time of the quickest batch. No rate under `lowest_per_s` is probed.
    With `noisy` a doubtful probe is repeated, which is of no use with a simulation.
    If `probe` raises `OutOfTime`, the search gives what it has.
    """
    curve = _Probes(probe, target_p99_s, min(lowest_per_s, _FIRST * capacity_guess))
    if service_s is not None and service_s > target_p99_s:
        alone = f"one request takes {short_time(service_s)} with no queue"
        return curve.result(None, f"{alone}: over {short_time(target_p99_s)}")
    holds_back = policy is not None and policy.holds_back
    try:
        capacity = _find_a_pass(curve, capacity_guess, holds_back)
        while not curve.spent and (rate := _next_rate(curve, capacity, holds_back, noisy)):
            curve.at(rate)
    except OutOfTime:
        curve.cut_short = True
    low, high = _bracket(curve, holds_back)
    if low is None:
        return curve.result(None, _why_none(curve))
    notes = []
    if high is None or high > low * RESOLUTION * (1 + 1e-9):
        notes.append(f"a lower bound: {_why_open(curve, high)}")
    if lighter := [rate for rate in curve.failed() if rate < low]:
        notes.append(
            f"the target was missed at {per_second(lighter[-1])}, where batches fill slowly"
        )
    return curve.result(low, "; ".join(notes) or None)
