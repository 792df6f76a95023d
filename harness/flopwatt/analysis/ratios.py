"""The ratio of two results' figures, from the rounds that they have in common."""

import math
from typing import NamedTuple

from flopwatt.analysis.noise import Series
from flopwatt.analysis.stats import mean_and_variance, ratio_of, t_quantile


class Ratio(NamedTuple):
    ratio: float
    low: float | None = None
    high: float | None = None
    rounds: int = 0
    in_turns: bool = False


def ratio(a: Series, b: Series, comparisons: int) -> Ratio:
    logs = [turn - b.turns[g][0] for g, (turn, _) in a.turns.items() if g in b.turns]
    in_turns = len(logs) > 1
    if not in_turns:
        logs = [x - y for x, y in zip(a.logs, b.logs, strict=False)]
    if len(logs) < 2:
        if a.low and a.high and b.low and b.high:
            return Ratio(a.stated / b.stated, a.low / b.high, a.high / b.low, len(logs))
        return Ratio(a.stated / b.stated, rounds=len(logs))
    mean, variance = mean_and_variance(logs)
    half = -t_quantile(0.025 / comparisons, len(logs) - 1) * math.sqrt(variance / len(logs))
    return Ratio(ratio_of(mean), ratio_of(mean - half), ratio_of(mean + half), len(logs), in_turns)
