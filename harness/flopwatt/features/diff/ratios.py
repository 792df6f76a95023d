"""The ratio of two sets of rounds, with an interval that holds for a whole suite.

All of it is done on logarithms, where times are close to normal and a ratio is a difference.
"""

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.pooling import Variance
from flopwatt.analysis.stats import fewest, mean_and_variance, ratio_of, t_quantile
from flopwatt.features.diff.drift import CaseDrift, drift_of, reach

# The share of suites in which any interval may miss its true ratio. The noise of rounds gets half
# of it at each end, and the noise between baselines all of it.
MISSES = 0.05
# The same for a shift of the whole run. It is lower, since two baselines say so little of shifts.
_SHIFT_MISSES = 0.015
# NEW's rounds count as noisier than the baselines' if their variance is this many times as large.
_NOISIER = 6
# Processes may run in a fast or a slow mode. With few rounds, each side's may all land in one mode
# and seem to have little noise. If that is likelier than `_MODE_RISK` in a suite, each case is
# given at least this share of the typical case's variance. That widens its interval past the gap
# between the modes.
_MODE_RISK, _LEAST_VARIANCE_SHARE = 0.01, 0.5
# With fewer baselines a noisy case can look calm, so its interval is never narrowed.
_FEWEST_TO_NARROW = 3


class Samples(NamedTuple):
    """One case's values by round. All are positive, and higher is worse."""

    # For each baseline, latest first.
    base: Sequence[Sequence[float]]
    new: Sequence[float]
    threshold: float
    # Cases share their noise if they have the same target, and the same runs as baselines.
    target: str
    sources: tuple[int, ...]


class RatioEstimate(Struct, frozen=True, kw_only=True):
    ratio: float
    # The places of the baselines that count. The others are outlying.
    kept: Sequence[int]
    low: float | None = None
    high: float | None = None
    # How many rounds on each side would decide the verdict. None if that is more than a run can
    # have.
    rounds_needed: int | None = None
    # Whether the baselines differ too much for any number of rounds to decide it.
    drift_bound: bool = False


class _Noise(Struct, frozen=True, kw_only=True):
    """One case's ratio and its sources of error."""

    # The logarithms of the ratio of the medians, and of the geometric means.
    median: float
    mean: float
    base_rounds: int
    new_rounds: int
    # The variance between rounds, of BASE and then of NEW. A side with no repeat has none.
    variances: list[float]
    drift: CaseDrift


class _Shared(NamedTuple):
    """What holds for all the cases that are estimated together."""

    suite_size: int
    # The typical case's variance between rounds.
    variance: float
    # How far a whole run may be shifted, going by the baselines.
    shift: float
    # The typical case's change: the lower and the higher median.
    changes: tuple[float, float]


def typical(runs: Sequence[Sequence[float]]) -> float:
    """The median of the runs' medians."""
    return statistics.median(statistics.median(run) for run in runs)


def estimates(cases: Sequence[Samples]) -> list[RatioEstimate]:
    """The interval of each case of a suite."""
    groups = grouped(range(len(cases)), lambda n: (cases[n].target, cases[n].sources)).values()
    fitted: dict[int, tuple[_Noise, _Shared]] = {}
    # For each target, the largest group that has several baselines.
    lenders: dict[str, tuple[list[_Noise], _Shared]] = {}
    for places in sorted(groups, key=lambda g: (len(cases[g[0]].base) > 1, len(g)), reverse=True):
        group = [cases[place] for place in places]
        noises, shared = _fit(group, len(cases), len(groups))
        if len(group[0].base) > 1:
            lenders.setdefault(group[0].target, (noises, shared))
        elif lender := lenders.get(group[0].target):
            noises, shared = _borrowing(noises, shared, *lender)
        fitted |= {place: (noise, shared) for place, noise in zip(places, noises, strict=True)}
    rows = [(*fitted[n], math.log1p(case.threshold)) for n, case in enumerate(cases)]
    reaches = [_own_reach(noise, shared, len(cases)) for noise, shared, _ in rows]
    suspects = sum(
        noise.mean + own >= limit for (noise, _, limit), own in zip(rows, reaches, strict=True)
    )
    return [_estimate(*row, own, suspects) for row, own in zip(rows, reaches, strict=True)]


def _fit(cases: Sequence[Samples], suite_size: int, groups: int) -> tuple[list[_Noise], _Shared]:
    """The noise of one of a suite's `groups` of cases with the same target and baselines."""
    levels = [[statistics.fmean(map(math.log, run)) for run in case.base] for case in cases]
    drift = drift_of(levels) if len(levels[0]) > 1 else None
    drifts = drift.cases if drift else [CaseDrift([0], level, None) for (level,) in levels]
    noises = list(map(_noise, cases, drifts))
    variances = [statistics.fmean(noise.variances) for noise in noises if noise.variances]
    shift = 0.0
    if drift:
        explained = statistics.median(
            noise.drift.remainder.value if noise.drift.remainder else _from_rounds(noise)
            for noise in noises
        ) / len(cases)
        unexplained = drift.shift._replace(value=max(0.0, drift.shift.value - explained))
        shift = reach(unexplained, drift.shift.degrees + 1, _SHIFT_MISSES / groups)
    means = [noise.mean for noise in noises]
    changes = statistics.median_low(means), statistics.median_high(means)
    return noises, _Shared(suite_size, statistics.median_low(variances or [0.0]), shift, changes)


def _borrowing(
    noises: list[_Noise], shared: _Shared, others: list[_Noise], theirs: _Shared
) -> tuple[list[_Noise], _Shared]:
    """Give cases that have a single baseline the drift of others, which have more."""
    remainders = [other.drift.remainder for other in others if other.drift.remainder]
    usual = sorted(remainders)[len(remainders) // 2] if remainders else None
    runs = len(others[0].drift.kept)
    shift = theirs.shift * math.sqrt(2 / (1 + 1 / runs))
    lent = [replace(noise, drift=noise.drift._replace(remainder=usual)) for noise in noises]
    return lent, shared._replace(shift=shift, changes=theirs.changes)


def _noise(case: Samples, drift: CaseDrift) -> _Noise:
    base = [case.base[place] for place in drift.kept]
    runs = [[math.log(value) for value in run] for run in base]
    logs = [math.log(value) for value in case.new]
    rounds = sum(map(len, runs))
    squares = sum(mean_and_variance(run)[1] * (len(run) - 1) for run in runs if len(run) > 1)
    variances = [squares / (rounds - len(runs))] if rounds > len(runs) else []
    return _Noise(
        median=math.log(statistics.median(case.new)) - math.log(typical(base)),
        mean=sum(logs) / len(logs) - drift.level,
        base_rounds=rounds,
        new_rounds=len(logs),
        variances=variances + ([mean_and_variance(logs)[1]] if len(logs) > 1 else []),
        drift=drift,
    )


def _from_rounds(noise: _Noise) -> float:
    """The variance between baselines that their rounds explain."""
    runs = len(noise.drift.kept)
    return noise.variances[0] * runs / noise.base_rounds if noise.base_rounds > runs else 0.0


def _estimate(
    noise: _Noise, shared: _Shared, limit: float, own: float, suspects: int
) -> RatioEstimate:
    """`suspects` counts the suite's cases that may lie above their thresholds."""
    kept, runs = noise.drift.kept, len(noise.drift.kept)
    if not noise.variances and runs == 1:
        return RatioEstimate(ratio=ratio_of(noise.median), kept=kept)
    # If the typical case moved less than a whole run might, a shift explains no more than that.
    common = max(0.0, shared.changes[1] if noise.mean > 0 else -shared.changes[0])
    margin = abs(abs(noise.mean) - limit)

    def halves(own: float) -> tuple[float, float]:
        """The interval's reach towards a ratio of 1, and away from it."""
        away = math.hypot(own, shared.shift)
        return min(away, own + common), away

    def decides(own: float) -> bool:
        return halves(own)[abs(noise.mean) < limit] < margin

    def with_rounds(count: int) -> float:
        return max(
            _within(noise, count * runs, count, shared),
            _between(noise, noise.base_rounds / runs / count, shared.suite_size),
        )

    decidable = decides(_between(noise, 0, shared.suite_size))
    needed = None
    if noise.variances and decidable:
        more = min(noise.base_rounds // runs, noise.new_rounds) + 1
        needed = more if decides(own) else fewest(lambda n: decides(with_rounds(n)), more)
    below, above = halves(own)[:: 1 if noise.mean > 0 else -1]
    if own < limit < noise.mean and runs >= _FEWEST_TO_NARROW:
        # Only a suspect can be called slower by mistake, so only those share the risk, as in
        # Holm's method. A case as calm as this one is far from that risk if it has not changed.
        below = halves(_own_reach(noise, shared, suspects))[0]
    return RatioEstimate(
        ratio=ratio_of(noise.median),
        kept=kept,
        low=ratio_of(min(noise.median, noise.mean - below)),
        high=ratio_of(max(noise.median, noise.mean + above)),
        rounds_needed=needed,
        drift_bound=not decidable and (runs > 1 or shared.shift > 0),
    )


def _own_reach(noise: _Noise, shared: _Shared, sharers: int) -> float:
    """Half the interval, without shifts of the whole run. `sharers` is as for `_between`."""
    within = _within(noise, noise.base_rounds, noise.new_rounds, shared)
    return max(within, _between(noise, 1, sharers))


def _within(noise: _Noise, base_rounds: int, new_rounds: int, shared: _Shared) -> float:
    """Half the interval that the case's own rounds give, by Welch's method."""
    if not noise.variances:
        return 0.0
    risky = shared.suite_size * 0.5 ** (base_rounds + new_rounds) > _MODE_RISK
    least = _LEAST_VARIANCE_SHARE * shared.variance if risky else 0.0
    base = max(noise.variances[0], least) / base_rounds
    new = max(noise.variances[-1], least) / new_rounds
    base_degrees = base_rounds - len(noise.drift.kept)
    alike = noise.drift.remainder and noise.variances[-1] < _NOISIER * noise.variances[0]
    if base_degrees and new_rounds > 1 and not alike:
        degrees = (base + new) ** 2 / (base**2 / base_degrees + new**2 / (new_rounds - 1))
    else:  # the sides are taken to be equally noisy
        degrees = base_degrees + new_rounds - 1
    return _bound(round(degrees, 1), shared.suite_size) * math.sqrt(base + new)


def _between(noise: _Noise, share: float, sharers: int) -> float:
    """Half the interval that the remainders give, with this share of the noise of their rounds.

    The risk of a miss is divided among `sharers` cases.
    """
    remainder = noise.drift.remainder
    if remainder is None:
        return 0.0
    value = remainder.value - (1 - share) * min(_from_rounds(noise), remainder.value)
    return reach(Variance(value, remainder.degrees), len(noise.drift.kept), MISSES / sharers)


@lru_cache(maxsize=16384)
def _bound(degrees: float, cases: int) -> float:
    return -t_quantile(MISSES / 2 / cases, degrees)
