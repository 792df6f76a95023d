"""How long the rest of a run will take."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from flopwatt.core.plan.estimate import item_seconds
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.power.coverage import distinct
from flopwatt.core.power.polling import idle_seconds
from flopwatt.core.runner.machine import available_memory
from flopwatt.core.runner.planning import Plan
from flopwatt.features.run.apart import why_apart
from flopwatt.features.run.rivals import Rivals, rivals
from flopwatt.features.run.schedule import Stage, one_round, schedule, shares_cpu
from flopwatt.schema.result import Identity, Result


@dataclass(frozen=True, kw_only=True)
class RunProgress:
    """Sent with no result before each measurement, and with the result so far after it."""

    done: int
    total: int
    # An extra round's number is above `rounds`.
    round: int
    rounds: int
    seconds_left: float
    budget_left_s: float = 0.0
    item: Item
    result: Result | None
    # The item is about to run on the samples, for its fidelity.
    judging: bool = False


class Forecast:
    """Starts from rough estimates, and replaces each with the time that it really took."""

    def __init__(self, plan: Plan) -> None:
        metered_s = {name: each.seconds for name, each in plan.coverage.items()}
        takers = _takers(plan)
        self._seconds = {
            item.identity: item_seconds(
                item, item.threads, metered_s.get(item.target.name, 0.0), takers[item.identity]
            )
            for item in plan.items
        }
        targets = [*plan.targets, *(item.target for item in plan.items)]
        # By the target's name: how long its workers take to start, and how often they still will.
        counts = len(plan.run.settings.thread_sweep) or 1
        processes = _processes(plan)
        self._start_s = {
            t.name: counts * processes[t.name] * plan.startup_s.get(t.backend, 0.0) for t in targets
        }
        self._starts: Counter[str] = Counter()
        self._owed: Counter[Identity] = Counter()
        self._items_s = 0.0
        self.done = self.total = 0
        self.expect(stages := schedule(plan))
        # Spent once, before the first measurement.
        awaited = distinct(each.awaited for each in plan.coverage.values())
        self._idle_s = idle_seconds(awaited) if stages else 0

    @property
    def seconds_left(self) -> float:
        if self.done == self.total:
            return 0.0
        starts_s = sum(self._start_s[name] * count for name, count in self._starts.items())
        return max(0.0, self._idle_s + self._items_s + starts_s)

    def round_seconds(self, groups: Sequence[Rivals]) -> float:
        """How long one more round of these would take, with starting its workers."""
        items = [item for group in groups for item in group]
        starts_s = sum(self._start_s[name] for name in {item.target.name for item in items})
        return starts_s + sum(self._seconds[item.identity] for item in items)

    def expect(self, stages: Sequence[Stage]) -> None:
        for stage in stages:
            items = stage.items
            self._starts.update({item.target.name for item in items})
            self._owed.update(item.identity for item in items)
            self._items_s += sum(self._seconds[item.identity] for item in items)
            self.total += len(items)

    def started(self, target: Target, seconds: float) -> None:
        """The target's first worker of a round has started. `seconds` is its share of the wait."""
        self._starts[target.name] -= 1
        self._start_s[target.name], self._idle_s = seconds, 0

    def finished(self, item: Item, seconds: float, *, last: bool) -> None:
        """`last` drops the item's remaining rounds."""
        key = item.identity
        owed = self._owed[key]
        left = 0 if last else owed - 1
        self.done += 1
        self.total -= owed - 1 - left
        self._items_s += seconds * left - self._seconds[key] * owed
        self._owed[key], self._seconds[key] = left, seconds


def _processes(plan: Plan) -> Counter[str]:
    """How many workers each target starts in a round: anew for each number of ranks."""
    groups = {
        (item.target.name, item.case.ranks): item.case.ranks if item.process_per_rank else 1
        for item in plan.items
        if item.skip is None
    }
    return Counter(name for (name, _), workers in groups.items() for _ in range(workers or 1))


def _takers(plan: Plan) -> Counter[Identity]:
    """For each item that is likely to take turns, how many do."""
    available_bytes = available_memory()
    groups = [group for stage in one_round(1, rivals(plan)) for group in stage.groups]
    sharing = [g for g in groups if shares_cpu(g[0]) and not why_apart(g, available_bytes)]
    return Counter({item.identity: len(group) for group in sharing for item in group})


def estimated_seconds(plan: Plan) -> float:
    return Forecast(plan).seconds_left
