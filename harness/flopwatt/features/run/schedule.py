"""The order of measurements: targets take turns, so that drift falls on all alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from flopwatt.core.plan.records import Item, Target
from flopwatt.schema.result import Result


@dataclass(frozen=True)
class Turn:
    """One fresh worker's share: a round of one target's items."""

    # From 1.
    round: int
    target: Target
    items: tuple[Item, ...]


def schedule(items: Sequence[Item], results: Sequence[Result], rounds: int) -> list[Turn]:
    """The turns that are still owed. A result that is not `ok` is owed none."""
    had = {r.identity: len(r.rounds) if r.ok else rounds for r in results}
    by_target: dict[str, list[Item]] = {}
    for item in items:
        if item.skip is None:
            by_target.setdefault(item.target.name, []).append(item)
    groups = list(by_target.values())
    turns = []
    for number in range(1, rounds + 1):
        # Every other round runs backwards, so that no target is always first or last.
        for group in groups if number % 2 else reversed(groups):
            owed = tuple(item for item in group if had.get(item.identity, 0) < number)
            if owed:
                turns.append(Turn(number, group[0].target, owed))
    return turns
