"""Lets results that have few repeats share one estimate of their noise."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# In normal deviates. Chance alone passes these once in 50 and once in 1,000 times.
_NOISIER, _UNLIKE = 2.05, 3.09
# Student's t is as good as normal from here on.
_MOST_DEGREES = 200


class Variance(NamedTuple):
    value: float
    # Its degrees of freedom: at least 1.
    degrees: int


def pooled(variances: Sequence[Variance]) -> list[Variance]:
    """A better estimate of each positive variance, taken from those that are like it.

    Most get the pool's value and degrees of freedom. One that looks noisier keeps its own value.
    One that is clearly unlike the rest, either way, stays out of the pool and gains nothing.
    """
    if len(variances) < 2:
        return list(variances)
    # The median is a start that a few noisy results cannot move. Means then refine it.
    typical = statistics.median_low(v.value / (1 - 2 / (9 * v.degrees)) ** 3 for v in variances)
    pool = Variance(typical, sum(v.degrees for v in variances))
    for _ in range(3):
        alike = [v for v in variances if abs(_surprise(v, pool)) < _UNLIKE]
        if not alike:
            return list(variances)
        degrees = sum(v.degrees for v in alike)
        pool = Variance(sum(v.value * v.degrees for v in alike) / degrees, degrees)
    return [_shared(own, pool) for own in variances]


def _shared(own: Variance, pool: Variance) -> Variance:
    surprise = _surprise(own, pool)
    if abs(surprise) >= _UNLIKE:
        return own
    degrees = max(own.degrees, min(pool.degrees, _MOST_DEGREES))
    return Variance(own.value if surprise > _NOISIER else pool.value, degrees)


def _surprise(own: Variance, pool: Variance) -> float:
    """The ratio of two variances as a normal deviate, by Paulson's approximation to F."""
    a, b = 2 / (9 * own.degrees), 2 / (9 * pool.degrees)
    root = math.cbrt(own.value / pool.value)
    return ((1 - b) * root - (1 - a)) / math.sqrt(a + b * root**2)


def pool_of(variances: Sequence[Variance]) -> Variance:
    degrees = sum(v.degrees for v in variances)
    return Variance(sum(v.value * v.degrees for v in variances) / degrees, degrees)


def at_least(own: Variance, pool: Variance) -> Variance:
    if _surprise(own, pool) > _NOISIER:
        return own
    return Variance(max(own.value, pool.value), min(pool.degrees, _MOST_DEGREES))
