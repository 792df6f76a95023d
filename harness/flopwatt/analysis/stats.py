"""Percentiles that the samples support, and intervals from rounds."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache

from flopwatt.schema.run import MAX_ROUNDS

# The samples that each percentile needs, by MLPerf's early-stopping rule at 99% confidence.
SAMPLES_NEEDED = {90: 64, 99: 662}
# A floor on the variance: equal readings come from a coarse clock, and still have noise.
LEAST_VARIANCE = 1e-4**2
# The exponential of anything larger overflows a float.
_LARGEST_LOG = 700.0


def percentile(ordered: Sequence[float], rank: int) -> float | None:
    """The nearest-rank percentile of sorted samples, or None where they are too few."""
    if len(ordered) < SAMPLES_NEEDED[rank]:
        return None
    return ordered[-(-rank * len(ordered) // 100) - 1]


def t_quantile(probability: float, degrees: float) -> float:
    """Whole degrees need no SciPy, whose import could fail for lack of memory in mid-run."""
    if isinstance(degrees, int) and degrees > 0:
        return _whole_t_quantile(probability, degrees)
    from scipy.special import stdtrit  # late: it costs a quarter of a second

    return float(stdtrit(degrees, probability))


@cache
def _whole_t_quantile(probability: float, degrees: int) -> float:
    low, high = 0.0, math.pi / 2
    while low < (angle := (low + high) / 2) < high:
        if _t_within(angle, degrees) < abs(2 * probability - 1):
            low = angle
        else:
            high = angle
    return math.copysign(math.sqrt(degrees) * math.tan(angle), probability - 0.5)


def _t_within(angle: float, degrees: int) -> float:
    """The chance that |t| < sqrt(degrees) * tan(angle): Abramowitz and Stegun, 26.7.3 and 4."""
    odd, cosine = degrees % 2, math.cos(angle)
    term, total = math.sin(angle) * cosine**odd, 0.0
    for power in range(odd, degrees - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return (angle + total) * 2 / math.pi if odd else total


def median_with_bounds(values: Sequence[float]) -> tuple[float, float | None, float | None]:
    """The median of per-round values, and its 95% bounds.

    Times are close to log-normal, whose median is the geometric mean: a Student interval on the
    logarithms bounds it with as few as two rounds, where an order statistic needs six.
    """
    median = statistics.median(values)
    if len(values) < 2 or min(values) <= 0:
        return median, None, None
    logs = [math.log(value) for value in values]
    centre = statistics.fmean(logs)
    half = t_quantile(0.975, len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    return median, min(median, math.exp(centre - half)), max(median, math.exp(centre + half))


def ratio_of(log: float) -> float:
    return math.exp(max(-_LARGEST_LOG, min(log, _LARGEST_LOG)))


def mean_and_variance(values: Sequence[float]) -> tuple[float, float]:
    """Needs two values or more. The `statistics` module is exact, but fifty times as slow."""
    mean = sum(values) / len(values)
    variance = sum((value - mean) ** 2 for value in values) / (len(values) - 1)
    return mean, max(variance, LEAST_VARIANCE)


def fewest(enough: Callable[[int], bool], start: int) -> int | None:
    """The fewest rounds from `start` that are enough, or None if over `MAX_ROUNDS`."""
    count = start + bisect_left(range(start, MAX_ROUNDS + 1), True, key=enough)
    return count if count <= MAX_ROUNDS else None
