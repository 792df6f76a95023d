"""The items of a plan that hold one shape's weights in several forms."""

from collections.abc import Hashable, Iterable

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.payoff import DENSE_FLOATS, is_narrow, shape_of
from flopwatt.core.plan.records import Item


def weight_forms(items: Iterable[Item]) -> list[list[Item]]:
    """For each shape that has low-bit or sparse weights, its items in all forms."""

    def shape(item: Item) -> Hashable:
        params = frozenset(shape_of(item.case).items())
        return item.case.workload, params, item.options.get("cache")

    graphs = (i for i in items if i.skip is None and not (i.case.original or i.for_roof))
    return [own for own in grouped(graphs, shape).values() if any(is_narrow(i.case) for i in own)]


def baseline_notes(items: Iterable[Item]) -> list[str]:
    """A warning, before the time is spent, where the only baseline would be emulated."""
    emulated: dict[str, None] = {}
    for own in weight_forms(items):
        on_cpu = [item for item in own if item.target.device.kind == "cpu"]
        floats = [i for i in on_cpu if i.case.precision in DENSE_FLOATS and not is_narrow(i.case)]
        if any(is_narrow(item.case) for item in on_cpu) and all(item.widened for item in floats):
            emulated |= dict.fromkeys(item.case.precision for item in floats)
    if not emulated:
        return []
    return [
        f"This CPU emulates {' and '.join(emulated)}, which is no fair baseline. "
        "To learn what pays, add fp32 to --precision."
    ]
