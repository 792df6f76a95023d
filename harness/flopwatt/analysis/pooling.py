"""Lets results that have few repeats share one estimate of their noise."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# In normal deviates. Chance alone passes these once in 50 and once in 1,000 times.
_NOISIER, UNLIKE = 2.05, 3.09
# Student's t is as good as normal from here on.
MOST_DEGREES = 200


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
        alike = [v for v in variances if abs(surprise(v, pool)) < UNLIKE]
        if not alike:
            return list(variances)
        degrees = sum(v.degrees for v in alike)
        pool = Variance(sum(v.value * v.degrees for v in alike) / degrees, degrees)
    return [_shared(own, pool) for own in variances]


def _shared(own: Variance, pool: Variance) -> Variance:
    deviate = surprise(own, pool)
    if abs(deviate) >= UNLIKE:
        return own
    degrees = max(own.degrees, min(pool.degrees, MOST_DEGREES))
    return Variance(own.value if deviate > _NOISIER else pool.value, degrees)


def surprise(own: tuple[float, float], pool: tuple[float, float]) -> float:
    """The ratio of two variances as a normal deviate, by Paulson's approximation to F.

    Each is a value and its degrees of freedom.
    """
    a, b = 2 / (9 * own[1]), 2 / (9 * pool[1])
    root = math.cbrt(own[0] / pool[0])
    return ((1 - b) * root - (1 - a)) / math.sqrt(a + b * root**2)
