"""The ratio of two sets of rounds, with an interval that holds for a whole suite.

All of it is done on logarithms, where times are close to normal and a ratio is a difference.
"""

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from flopwatt.analysis.stats import fewest, mean_and_variance, ratio_of, t_quantile

# The share of suites in which any interval may miss its true ratio, on either side.
MISSES = 0.05
# Processes may run in a fast or a slow mode. With few rounds, each side's may all land in one mode
# and seem to have little noise. If that is likelier than `_MODE_RISK` in a suite, each case is
# given at least this share of the typical case's variance. That widens its interval past the gap
# between the modes.
_MODE_RISK, _LEAST_VARIANCE_SHARE = 0.01, 0.5


class Noise(Struct, frozen=True, kw_only=True):
    """One case's ratio and its sources of error. Variances are None where no side has a repeat."""

    # The logarithms of the ratio of the medians, and of the geometric means.
    median: float
    mean: float
    base_rounds: int
    new_rounds: int
    base_variance: float | None
    new_variance: float | None
    base_degrees: int
    runs: int
    # The variance between baselines that their rounds do not explain.
    drift: float


class RatioEstimate(Struct, frozen=True, kw_only=True):
    ratio: float
    low: float | None = None
    high: float | None = None
    # How many rounds on each side would decide the verdict. None if that is more than a run can
    # have.
    rounds_needed: int | None = None
    # Whether the baselines differ too much for any number of rounds to decide it.
    drift_bound: bool = False


def noise_of(base: Sequence[Sequence[float]], new: Sequence[float]) -> Noise:
    """`base` has each baseline's values by round, and `new` has NEW's. All are positive."""
    runs = [[math.log(value) for value in run] for run in base]
    logs = [math.log(value) for value in new]
    means = [sum(run) / len(run) for run in runs]
    rounds = sum(map(len, runs))
    degrees = rounds - len(runs)
    squares = sum(mean_and_variance(run)[1] * (len(run) - 1) for run in runs if len(run) > 1)
    within = squares / degrees if degrees else None
    drift = 0.0
    if len(runs) > 1:
        explained = (within or 0.0) * statistics.fmean(1 / len(run) for run in runs)
        drift = max(0.0, mean_and_variance(means)[1] - explained)
    return Noise(
        median=math.log(statistics.median(new)) - math.log(typical(base)),
        mean=sum(logs) / len(logs) - sum(means) / len(means),
        base_rounds=rounds,
        new_rounds=len(logs),
        base_variance=within,
        new_variance=mean_and_variance(logs)[1] if len(logs) > 1 else None,
        base_degrees=degrees,
        runs=len(runs),
        drift=drift,
    )


def typical(runs: Sequence[Sequence[float]]) -> float:
    """The median of the runs' medians."""
    return statistics.median(statistics.median(run) for run in runs)


def estimates(
    noises: Sequence[Noise], thresholds: Sequence[float], cases: int
) -> list[RatioEstimate]:
    """The intervals of one target's cases, which share noise estimates.

    The suite has `cases` in all.
    """
    variances = [statistics.fmean(known) for noise in noises if (known := _variances(noise))]
    drifts = [noise.drift for noise in noises if noise.runs > 1]
    variance = statistics.median_low(variances or [0.0])
    drift = statistics.median_low(drifts or [0.0])
    return [
        _estimate(noise, math.log1p(threshold), cases, variance, drift)
        for noise, threshold in zip(noises, thresholds, strict=True)
    ]


def _variances(noise: Noise) -> list[float]:
    return [value for value in (noise.base_variance, noise.new_variance) if value is not None]


def _estimate(
    noise: Noise, limit: float, cases: int, usual_variance: float, usual_drift: float
) -> RatioEstimate:
    known = _variances(noise)
    if not known and noise.runs == 1:
        return RatioEstimate(ratio=ratio_of(noise.median))
    drift = 0.0
    if noise.runs > 1:
        # A few baselines may agree on one case by luck, so the typical case's drift is a floor.
        spread = max(noise.drift, usual_drift) * (1 + 1 / noise.runs)
        drift = _bound(noise.runs - 1, cases) * math.sqrt(spread)

    def half(base_rounds: int, new_rounds: int, base_degrees: int) -> float:
        if not known:
            return drift
        risky = cases * 0.5 ** (base_rounds + new_rounds) > _MODE_RISK
        least = _LEAST_VARIANCE_SHARE * usual_variance if risky else 0.0
        base = max(known[0], least) / base_rounds
        new = max(known[-1], least) / new_rounds
        if base_degrees and new_rounds > 1:
            degrees = (base + new) ** 2 / (base**2 / base_degrees + new**2 / (new_rounds - 1))
        else:  # a side with one round is taken to be as noisy as the other
            degrees = base_degrees + new_rounds - 1
        return math.hypot(_bound(round(degrees, 1), cases) * math.sqrt(base + new), drift)

    half_width = half(noise.base_rounds, noise.new_rounds, noise.base_degrees)
    margin = abs(abs(noise.mean) - limit)
    needed = None
    if known and drift < margin:
        more = min(noise.base_rounds // noise.runs, noise.new_rounds) + 1
        needed = more
        if half_width >= margin:
            needed = fewest(lambda n: half(n * noise.runs, n, (n - 1) * noise.runs) < margin, more)
    return RatioEstimate(
        ratio=ratio_of(noise.median),
        low=ratio_of(min(noise.median, noise.mean - half_width)),
        high=ratio_of(max(noise.median, noise.mean + half_width)),
        rounds_needed=needed,
        drift_bound=drift > 0 and drift >= margin,
    )


@lru_cache(maxsize=16384)
def _bound(degrees: float, cases: int) -> float:
    return -t_quantile(MISSES / 2 / cases, degrees)
