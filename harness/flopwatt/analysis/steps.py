"""Where a series of measurements changed its level.

The series is fitted with constant levels, at a penalty for each step, as asv does. A run's squared
error is capped, as in Fearnhead and Rigaill's "Changepoint Detection in the Presence of Outliers",
so that a bad night cannot pay for a step however bad it is. docs/history.md has the error rates.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# With fewer runs, the noise cannot be told from a step.
FEWEST_RUNS = 8
# One or two odd runs are bad nights, even at either end of a series.
SHORTEST_LEVEL = 3
# A run further from its level than this many standard deviations counts as only this far.
_CAP = 3.0
# Equal readings, as of memory, must not make every wobble a step.
_LEAST_NOISE = 0.002
# Allowing for more would hide large steps in a series that also drifts.
_MOST_CORRELATION = 0.7
# Levels are tried this many standard deviations apart.
_GRID = 0.25
# Another place for a step, or a slope, is plausible if its loss is within this of the best.
_PLAUSIBLE = 7.0

Floats = NDArray[np.float64]


class Level(NamedTuple):
    """A stretch of runs, `start` to `stop` as in a slice, that differ only by noise."""

    start: int
    stop: int
    value: float
    # The range that `start` may lie in, inclusive.
    earliest: int
    latest: int
    # Whether a slope through this level and the one before fits them about as well as the step.
    gradual: bool


class Fit(NamedTuple):
    # In order. A step lies between each two.
    levels: list[Level]
    # The standard deviation of a run's logarithm, raised where neighbours are correlated.
    noise: float
    # How many runs at the very end lie off the last level, on one side of it. They are too few
    # to be a level, and may be the start of one.
    unsettled: int


def fit_levels(values: Sequence[float]) -> Fit | None:
    """Fit positive values, oldest first. None if there are too few."""
    if len(values) < FEWEST_RUNS:
        return None
    logs = np.log(np.asarray(values, dtype=np.float64))
    noise, starts = _noise_and_starts(logs)
    scaled = logs / noise
    centres = [_centre(scaled[a:b]) for a, b in pairwise([*starts, len(scaled)])]
    bounds, ranges = [*starts, len(scaled)], [(0, 0, False)]
    for i in range(1, len(starts)):
        first = bounds[i - 1]
        both = scaled[first : bounds[i + 1]]
        places = _places(both, centres[i - 1], centres[i])
        bounds[i], earliest, latest = (first + place for place in places)
        ranges.append((earliest, latest, _is_gradual(both, places[0])))
    levels = [
        Level(a, b, math.exp(noise * _centre(scaled[a:b])), *plausible)
        for (a, b), plausible in zip(pairwise(bounds), ranges, strict=True)
    ]
    last = scaled[bounds[-2] :] - math.log(levels[-1].value) / noise
    off = last[::-1] * np.sign(last[-1]) > _CAP
    return Fit(levels, noise, int(off.argmin()))


def _noise_and_starts(logs: Floats) -> tuple[float, list[int]]:
    """Where neighbours err alike, their differences understate the noise, so it is raised.

    Each fit then has fewer steps, which shows more of the correlation.
    """
    noise = independent = _noise(logs)
    starts, allowed = _starts(logs / noise), 0.0
    while starts[1:]:
        correlation = min(_correlation(logs / noise, starts), _MOST_CORRELATION)
        if correlation < max(1.5 / math.sqrt(len(logs)), allowed + 0.05):
            break
        # The long-run deviation of an AR(1) process, from that of its differences.
        allowed, noise = correlation, independent * math.sqrt(1 + correlation) / (1 - correlation)
        starts = _starts(logs / noise)
    return noise, starts


def _correlation(scaled: Floats, starts: list[int]) -> float:
    """Between the errors of neighbouring runs. An outlier's error counts as zero."""
    errors = np.concatenate([part - _centre(part) for part in np.split(scaled, starts[1:])])
    errors[np.abs(errors) > _CAP] = 0
    return float(errors[1:] @ errors[:-1]) / (float(errors @ errors) + 1)


def _noise(logs: Floats) -> float:
    """From the differences between neighbours, of which a step spoils one and a bad night two."""
    jumps = np.abs(np.diff(logs)) / math.sqrt(2)
    share = min(0.75, max(0.5, 1 - 4 / len(jumps)))
    rough = float(np.quantile(jumps, share)) / NormalDist().inv_cdf((1 + share) / 2)
    usual = jumps[jumps <= 3.5 * rough]
    return max(math.sqrt(float(np.mean(usual**2))), _LEAST_NOISE)


def _penalty(runs: int) -> float:
    """Schwarz's 2 ln n, with a margin set by simulation. Few runs give a poor idea of the noise."""
    return 2 * math.log(runs) + 5.5 + 40 / runs


def _loss(errors: Floats) -> Floats:
    return np.minimum(errors**2, _CAP**2)


def _starts(scaled: Floats) -> list[int]:
    """The first run of each level in the best fit, by dynamic programming over a grid of levels."""
    runs, penalty = len(scaled), _penalty(len(scaled))
    grid = np.unique(np.round(scaled / _GRID)) * _GRID
    # For each level of the grid: the least cost of the runs so far, if the last is on that level.
    cost = np.zeros(len(grid))
    began = np.zeros(len(grid), dtype=np.intp)
    # Where the last level begins, in the best fit of the runs before each.
    last_start = [0] * (runs + 1)
    for run, value in enumerate(scaled):
        if SHORTEST_LEVEL <= run <= runs - SHORTEST_LEVEL:
            best = cost.argmin()
            last_start[run] = int(began[best])
            stepped = cost[best] + penalty
            began[cost > stepped] = run
            np.minimum(cost, stepped, out=cost)
        cost += _loss(grid - value)
    starts = [int(began[cost.argmin()])]
    while starts[-1]:
        starts.append(last_start[starts[-1]])
    return starts[::-1]


def _centre(scaled: Floats) -> float:
    """The mean of the runs that are not outliers."""
    middle = np.sort(scaled)[len(scaled) // 2]
    return float(scaled[np.abs(scaled - middle) <= _CAP].mean())


def _is_gradual(scaled: Floats, place: int) -> bool:
    errors = np.concatenate([part - _centre(part) for part in np.split(scaled, [place])])
    usual = np.flatnonzero(np.abs(errors) <= _CAP)
    off_slope = scaled[usual] - np.polyval(np.polyfit(usual, scaled[usual], 1), usual)
    return bool(off_slope @ off_slope < errors[usual] @ errors[usual] + _PLAUSIBLE)


def _places(scaled: Floats, before: float, after: float) -> tuple[int, int, int]:
    """The best first run for the second of two levels, and the earliest and latest plausible."""
    loss = np.cumsum(_loss(scaled - before) - _loss(scaled - after))[:-1]
    plausible = np.flatnonzero(loss <= loss.min() + _PLAUSIBLE) + 1
    return int(loss.argmin()) + 1, int(plausible[0]), int(plausible[-1])
