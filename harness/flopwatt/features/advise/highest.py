"""A target's best configuration where no rate is given, so that each runs at its highest."""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from flopwatt.analysis.queueing.rates import LEAST_SHARE
from flopwatt.features.advise.cautions import unlike_scopes
from flopwatt.features.advise.configurations import configurations, transfer_seconds
from flopwatt.features.advise.measures import MEASURES, Measure, figure_of
from flopwatt.features.advise.records import RATE, HardwareOption, Need
from flopwatt.features.advise.sizing import Sized, size
from flopwatt.features.advise.targets import AdviceTarget
from flopwatt.output.labels import in_precision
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
    measure = MEASURES[by]
    best = min(tried, key=lambda s: (s.excess, cautious_rank(s.option, measure)), default=None)
    if best is None or best.reason or figure_of(best.option.bill, measure) == math.inf:
        return best
    cautions = (
        *best.option.cautions,
        *_faster_unranked(best.option, [s.option for s in tried if not s.reason], by),
        *unlike_scopes(sized.option.power.scope for sized in tried),
    )
    return best._replace(option=replace(best.option, cautions=cautions))


def _faster_unranked(
    best: HardwareOption, fitting: Sequence[HardwareOption], by: str
) -> Iterator[str]:
    unranked = (each for each in fitting if cautious_rank(each, MEASURES[by])[0] == math.inf)
    other = max(unranked, key=lambda each: each.cautious_per_s, default=best)
    if other.cautious_per_s > best.cautious_per_s:
        yield (
            f"It serves more{in_precision(other.precision)} at a batch of up to {other.max_batch}, "
            f"which may be better but has no figure for {by}: {other.power.reason}."
        )
