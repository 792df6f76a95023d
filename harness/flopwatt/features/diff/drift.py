"""What several baselines show of the noise between runs.

A run's level for a case is the case's own level, plus a shift that falls on the whole run, plus a
remainder. Many cases tell the size of the remainders well, but only many runs tell that of the
shifts. All values are logarithms.
"""

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from flopwatt.analysis.pooling import Variance, pooled
from flopwatt.analysis.stats import mean_and_variance, t_quantile

# The chance that ordinary noise makes a run look outlying.
_OUTLIER_RISK = 0.02
# Runs that agree more closely than this do so by luck, and make no other run an outlier.
_LEAST_SPREAD = 0.005
# The fewest runs that can outvote another, and the share of runs that may be bad ones.
_FEWEST_AGREEING, _RUNS_PER_OUTLIER = 3, 5
# With one degree of freedom, Student's t is so wide that a second baseline would hide any change.
_FEWEST_DEGREES = 2


class CaseDrift(NamedTuple):
    # The places of the runs that count. The others are outlying.
    kept: list[int]
    level: float
    # None for a lone case, whose remainders cannot be told from shifts.
    remainder: Variance | None


class Drift(NamedTuple):
    cases: list[CaseDrift]
    shift: Variance


def drift_of(levels: Sequence[Sequence[float]]) -> Drift:
    """`levels` has each case's level in the same two or more runs, latest first."""
    centred = [[value - statistics.median(case) for value in case] for case in levels]
    shifts = [statistics.median(run) for run in zip(*centred, strict=True)]
    usual = _usual(shifts)
    # A median, so that a run that is bad but not clearly outlying does not move the level either.
    typical = statistics.median(shifts[run] for run in usual)
    count = len(levels)
    kept, means, variances = [], [], []
    for case in levels:
        remainders = [case[run] - shifts[run] for run in usual]
        places = _usual(remainders)
        mean, variance = mean_and_variance([remainders[place] for place in places])
        kept.append([usual[place] for place in places])
        means.append(mean + typical)
        # The shifts took up one case's worth of the remainders.
        variances.append(Variance(variance * count / max(count - 1, 1), len(places) - 1))
    shared: Sequence[Variance | None] = pooled(variances) if count > 1 else [None]
    shift = Variance(mean_and_variance([shifts[run] for run in usual])[1], len(usual) - 1)
    return Drift(list(map(CaseDrift, kept, means, shared)), shift)


def reach(variance: Variance, runs: int, risk: float) -> float:
    """How far above the mean of `runs` runs the next one lies, with a chance of `risk`."""
    return _quantile(risk, variance.degrees) * math.sqrt(variance.value * (1 + 1 / runs))


@lru_cache(maxsize=4096)
def _quantile(risk: float, degrees: int) -> float:
    return -t_quantile(risk, max(degrees, _FEWEST_DEGREES))


def _usual(values: Sequence[float]) -> list[int]:
    """The places of the values that are neither outlying nor from before a change of level."""
    places = list(range(len(values)))
    if len(values) < _FEWEST_AGREEING:
        return places
    for latest in range(len(values) - 2, _FEWEST_AGREEING - 1, -1):
        gaps = _gaps(values[latest:], values[:latest], len(values))
        if min(gaps) > 1 or max(gaps) < -1:
            return places[:latest]
    middle = statistics.median(values)
    places.sort(key=lambda place: abs(values[place] - middle))
    ordered = [values[place] for place in places]
    # The most outliers are tried first, since one would hide another.
    for count in range(len(values) - max(1, len(values) // _RUNS_PER_OUTLIER), len(values)):
        if min(map(abs, _gaps(ordered[count:], ordered[:count], len(values)))) > 1:
            return sorted(places[:count])
    return sorted(places)


def _gaps(values: Sequence[float], others: Sequence[float], runs: int) -> list[float]:
    """How far each value lies from the others, where 1 is as far as noise would take it."""
    mean, variance = mean_and_variance(others)
    spread = Variance(max(variance, _LEAST_SPREAD**2), len(others) - 1)
    limit = reach(spread, len(others), _OUTLIER_RISK / 2 / runs)
    return [(value - mean) / limit for value in values]
