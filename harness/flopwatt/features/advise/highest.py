"""A target's best configuration where no rate is given, so that each runs at its highest."""

import math

from flopwatt.analysis.queueing.rates import LEAST_SHARE
from flopwatt.features.advise.configurations import configurations, transfer_seconds
from flopwatt.features.advise.measures import MEASURES, Measure, figure_of
from flopwatt.features.advise.records import RATE, HardwareOption, Need
from flopwatt.features.advise.sizing import Sized, size
from flopwatt.features.advise.targets import AdviceTarget
from flopwatt.schema.costs import Costs


def cautious_rank(option: HardwareOption, measure: Measure) -> tuple[float, int, float]:
    """By the low end of a range, so that an error of the model cannot beat a load test."""
    figure = figure_of(option.cautious_bill, measure)
    if figure == math.inf:
        # A load test may have read no power at the low end.
        figure = figure_of(option.bill, measure)
    return figure, (option.cautious or option).devices or 0, -option.cautious_per_s


def best_without_rate(target: AdviceTarget, need: Need, costs: Costs, by: str) -> Sized | None:
    """The best configuration that meets the limits, or else the closest."""
    transfer_s = transfer_seconds(target)
    ways = [w for variant in target.variants for w in configurations(variant, need, transfer_s)]
    tried: list[Sized] = []
    for each in sorted(ways, key=lambda way: (not way.measured, -way.curve.capacity)):
        reached = max((s.option.cautious_per_s for s in tried if not s.reason), default=0.0)
        # Sizing takes many simulations, so skip the configurations that cannot win.
        if each.measured or by != RATE or LEAST_SHARE * each.curve.capacity > reached:
            tried.append(size(target.name, each, need, costs))
    return min(tried, key=lambda s: (s.excess, cautious_rank(s.option, MEASURES[by])), default=None)
