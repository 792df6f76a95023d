"""The order of a run's measurements, and how long the rest of them will take.

Targets take turns, so that a drift in the machine's speed affects all alike.
"""

from collections import Counter
from dataclasses import dataclass

from flopwatt.core.plan.estimate import item_seconds
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.power.coverage import distinct
from flopwatt.core.power.polling import idle_seconds
from flopwatt.core.runner.planning import Plan
from flopwatt.schema.result import Result


@dataclass(frozen=True)
class Turn:
    """One round of one target's items, which one fresh worker measures."""

    # From 1.
    round: int
    target: Target
    items: tuple[Item, ...]


def schedule(plan: Plan) -> list[Turn]:
    """The turns that remain. An item whose result is not `ok` gets no more."""
    items, results, rounds = plan.items, plan.run.results, plan.rounds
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


@dataclass(frozen=True, kw_only=True)
class RunProgress:
    """Sent with no result before each measurement, and with the result so far after it."""

    done: int
    total: int
    round: int
    rounds: int
    seconds_left: float
    item: Item
    result: Result | None


class Forecast:
    """Starts from rough estimates, and replaces each with the time that its item really took."""

    def __init__(self, plan: Plan) -> None:
        turns, coverage = schedule(plan), plan.coverage
        self._owed = Counter(item.identity for turn in turns for item in turn.items)
        metered_s = {
            name: lengths.ramp_s + lengths.window_s
            for name, each in coverage.items()
            if (lengths := each.lengths)
        }
        self._seconds = {
            item.identity: item_seconds(item, item.threads, metered_s.get(item.target.name, 0.0))
            for turn in turns
            for item in turn.items
        }
        # Spent once, before the first measurement.
        self._idle_s = idle_seconds(distinct(c.awaited for c in coverage.values())) if turns else 0
        for turn in {turn.target.name: turn for turn in turns}.values():
            first = turn.items[0]
            self._seconds[first.identity] += plan.startup_s.get(first.target.backend, 0.0)
        self.done = 0
        self.total = self._owed.total()
        self.seconds_left = sum(self._seconds[key] * owed for key, owed in self._owed.items())
        self.seconds_left += self._idle_s

    def finished(self, item: Item, seconds: float, *, last: bool) -> None:
        """`last` drops the item's remaining rounds."""
        key = item.identity
        owed = self._owed[key]
        left = 0 if last else owed - 1
        self.done += 1
        self.seconds_left -= self._idle_s
        self._idle_s = 0
        self.total -= owed - 1 - left
        self.seconds_left = max(0.0, self.seconds_left - self._seconds[key] * owed + seconds * left)
        self._owed[key], self._seconds[key] = left, seconds


def estimated_seconds(plan: Plan) -> float:
    return Forecast(plan).seconds_left
