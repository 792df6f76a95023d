"""Which of a plan's items are compared with each other."""

from collections.abc import Hashable, Iterable, Iterator

from flopwatt.analysis.grouping import grouped
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.planning import Plan
from flopwatt.core.runner.relative import Family
from flopwatt.features.run.apart import why_apart
from flopwatt.features.run.weight_forms import weight_forms

# Items whose latencies are compared. Those on the CPU take turns.
Rivals = tuple[Item, ...]

# Each takes a worker's memory. With more, each target's cases take their turns without the others'.
_MOST_JOINED = 16
# About how much of a machine's memory is free. The stage checks again, against what is free then.
_FREE_SHARE = 0.75


def rivals(plan: Plan) -> list[Rivals]:
    """Every item that is to be measured, each in one group, in the plan's order."""
    items = {item.identity: item for item in plan.items if item.skip is None}
    # A model's versions are joined, as are the forms of a shape's weights, and cases that differ
    # only in `--relative-to`'s parameter.
    joined = {key: {key} for key in map(_compared_by, items.values())}
    forms = list(_weight_forms(items.values(), plan.run.machine.memory_bytes or 0))
    for family in (*plan.families, *_versions(items.values()), *forms):
        together = set().union(*(joined[_compared_by(items[each])] for each in family))
        joined |= dict.fromkeys(together, together)
    family_of = {each: family for family in plan.families for each in family}
    known_to_fit = set(map(frozenset, forms))
    groups: list[list[Item]] = []
    for group in grouped(items.values(), lambda i: frozenset(joined[_compared_by(i)])).values():
        if len(group) > _MOST_JOINED and frozenset(i.identity for i in group) not in known_to_fit:
            groups += grouped(group, lambda i: family_of.get(i.identity, _compared_by(i))).values()
        else:
            groups.append(group)
    return [tuple(group) for group in groups]


def _versions(items: Iterable[Item]) -> list[Family]:
    """The items of each user's model, in every precision, conversion and variant."""
    models = grouped(
        (item for item in items if item.case.original),
        lambda i: (i.case.original, i.case.original_fingerprint, i.options.get("cache")),
    )
    return [tuple(item.identity for item in own) for own in models.values()]


def _weight_forms(items: Iterable[Item], memory_bytes: int) -> Iterator[Family]:
    """Those that could all take turns. Otherwise each case's own rivals still may, unjoined."""
    for own in weight_forms(items):
        on_cpu = [item for item in own if item.target.device.kind == "cpu"]
        if not why_apart(on_cpu, int(_FREE_SHARE * memory_bytes)):
            yield tuple(item.identity for item in own)


def _compared_by(item: Item) -> Hashable:
    """Equal for rivals, which may be on one target. A cold cache is other work than a warm one."""
    return item.identity if item.for_roof else (item.case.id, item.options.get("cache"))
