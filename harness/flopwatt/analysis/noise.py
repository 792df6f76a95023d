"""How much each result's rounds vary, going by its own and by those of results like it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.pooling import Variance, at_least, pool_of
from flopwatt.analysis.stats import mean_and_variance
from flopwatt.schema.accelerator import is_host
from flopwatt.schema.result import Result


class Series(NamedTuple):
    """One figure of one result."""

    result: Result
    # The figure as the result states it, and its 95% bounds.
    stated: float
    low: float | None
    high: float | None
    # The logarithm of each round's figure.
    logs: Sequence[float]
    # By group, for the rounds that took turns: the logarithms of `turns_s` and of the median.
    turns: dict[int, tuple[float, float]]
    # Series that differ in this are never pooled: an energy's scope, or a way of timing.
    method: str | None = None


def hardware_of(result: Result) -> str:
    """Every CPU target shares the host's noise, and each accelerator has its own."""
    return "" if is_host(result.device) else result.device


def logs_of(values: Sequence[float]) -> list[float]:
    """Empty unless every value has a logarithm."""
    return [math.log(v) for v in values] if all(0 < v < math.inf for v in values) else []


def between_rounds(series: Sequence[Series]) -> list[Variance | None]:
    """The variance of each one's logarithms. None for a single round."""
    own = {
        n: Variance(mean_and_variance(each.logs)[1], len(each.logs) - 1)
        for n, each in enumerate(series)
        if len(each.logs) > 1
    }
    found: list[Variance | None] = [None] * len(series)
    alike = grouped(own, lambda n: (hardware_of(series[n].result), series[n].method))
    for places in alike.values():
        pool = pool_of([own[n] for n in places])
        for n in places:
            found[n] = at_least(own[n], pool)
    return found
