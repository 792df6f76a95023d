"""`ab`'s statistics: a verdict from pairs of processes, which may be asked for after every pair."""

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from flopwatt.analysis.gate import GROSS_RATIO
from flopwatt.analysis.stats import fewest, mean_and_variance, ratio_of, t_quantile
from flopwatt.analysis.verdicts import Verdict

# For unchanged code, the chance that any case of a suite is called slower, after any pair.
FALSE_ALARMS = 0.01
# Two pairs say too little about the noise to give a verdict.
FEWEST_PAIRS = 3
# A verdict is tried after each pair. This many tries, about a minute's, share half the error rate.
_EARLY_LOOKS = 6
# Where processes fall into a fast and a slow mode, one pair in four has only NEW in the slow one,
# and a streak of those looks like a steady slowdown. Half of the error rate may go to such streaks.
_SPLIT_PAIRS, _STREAKS = 0.25, FALSE_ALARMS / 2
# A change this many standard errors beyond the bound is found nine times in ten.
_NINE_IN_TEN = 1.28


class Judgement(Struct, frozen=True, kw_only=True):
    """What the pairs so far say of one case. The interval is absent below `FEWEST_PAIRS`."""

    verdict: Verdict
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    # Whether to stop adding pairs for this case.
    decided: bool = False
    # About how many pairs in all would decide it; None if it is decided, or too close to call.
    pairs_needed: int | None = None


def pair_ratio(base_slices: Sequence[float], new_slices: Sequence[float]) -> float | None:
    """One pair's new/base, from each side's slice medians in order. None if no slice has a time.

    Each slice is divided by the other side's slice next to it. The median ignores ratios during
    which the machine's speed changed. On recorded noise it varies a quarter less than the mean.
    """
    logs = [
        math.log(new) - math.log(base)
        for base, new in zip(base_slices, new_slices, strict=False)
        if 0 < base < math.inf and 0 < new < math.inf
    ]
    return ratio_of(statistics.median(logs)) if logs else None


def judge(ratios: Sequence[float], threshold: float, cases: int) -> Judgement:
    """The verdict on one of a suite's `cases`, from each pair's new/base so far."""
    logs = _logs(ratios)
    if len(logs) < FEWEST_PAIRS:
        ratio = ratio_of(statistics.fmean(logs)) if logs else None
        return Judgement(verdict=Verdict.INCONCLUSIVE, ratio=ratio, pairs_needed=FEWEST_PAIRS)
    centre, variance = mean_and_variance(logs)
    limit, size = math.log1p(threshold), abs(centre)

    def half(pairs: int) -> float:
        student = _bound(pairs, cases) * math.sqrt(variance / pairs)
        # The fast and slow modes are assumed to differ by less than `GROSS_RATIO`.
        gross = size - student > math.log(GROSS_RATIO)
        if size > limit and not gross and cases * _SPLIT_PAIRS**pairs > _STREAKS:
            return max(student, size)
        return student

    # The interval must exclude 1 if the change is over the threshold, or else the threshold.
    room = size if size > limit else limit - size
    reach = half(len(logs))
    if reach >= room:
        verdict = Verdict.INCONCLUSIVE
    elif size > limit:
        verdict = Verdict.SLOWER if centre > 0 else Verdict.FASTER
    else:
        verdict = Verdict.SAME
    decided = verdict != Verdict.INCONCLUSIVE
    return Judgement(
        verdict=verdict,
        ratio=ratio_of(centre),
        low=ratio_of(centre - reach),
        high=ratio_of(centre + reach),
        decided=decided,
        pairs_needed=None if decided else fewest(lambda n: half(n) < room, len(logs) + 1),
    )


def detectable(ratios: Sequence[float], cases: int) -> float | None:
    """The change, as a fraction, that this many such pairs detect nine times in ten."""
    logs = _logs(ratios)
    if len(logs) < FEWEST_PAIRS:
        return None
    error = math.sqrt(mean_and_variance(logs)[1] / len(logs))
    bound = _bound(len(logs), cases)
    # The next comparison's estimate of the noise varies too.
    margin = _NINE_IN_TEN * math.sqrt(1 + bound**2 / (2 * (len(logs) - 1)))
    return ratio_of((bound + margin) * error) - 1


def _logs(ratios: Sequence[float]) -> list[float]:
    return [math.log(ratio) for ratio in ratios if 0 < ratio < math.inf]


@lru_cache(maxsize=4096)
def _bound(pairs: int, cases: int) -> float:
    """Student's t for this try's share of the error rate. The shares of all tries add up to one."""
    look = pairs - FEWEST_PAIRS + _EARLY_LOOKS
    share = _EARLY_LOOKS / (look * (look + 1))
    return -t_quantile(FALSE_ALARMS * share / max(cases, 1), pairs - 1)
