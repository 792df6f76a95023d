"""Which of a plan's items are compared with each other."""

from collections.abc import Hashable

from flopwatt.core.plan.records import Item
from flopwatt.core.runner.planning import Plan

# Items whose latencies are compared. Those on the CPU take turns.
Rivals = tuple[Item, ...]


def rivals(plan: Plan) -> list[Rivals]:
    """Every item that is to be measured, each in one group, in the plan's order."""
    groups: dict[Hashable, list[Item]] = {}
    for item in plan.items:
        if item.skip is None:
            groups.setdefault(_compared_by(item), []).append(item)
    return [tuple(group) for group in groups.values()]


def _compared_by(item: Item) -> Hashable:
    """Equal for rivals, which may be on one target. A cold cache is other work than a warm one."""
    return item.case.id, item.options.get("cache")
