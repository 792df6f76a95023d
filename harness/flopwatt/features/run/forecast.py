"""How far a run has come, and how long the rest will take."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flopwatt.core.plan.estimate import item_seconds
from flopwatt.core.plan.records import Item
from flopwatt.core.power.coverage import Coverage, distinct
from flopwatt.core.power.polling import idle_seconds
from flopwatt.features.run.schedule import Turn
from flopwatt.schema.result import Result


@dataclass(frozen=True, kw_only=True)
class Progress:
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

    def __init__(
        self,
        turns: Sequence[Turn],
        threads: int,
        startup_s: Mapping[str, float],
        coverage: Mapping[str, Coverage],
    ) -> None:
        self._owed = Counter(item.identity for turn in turns for item in turn.items)
        metered_s = {
            name: lengths.ramp_s + lengths.window_s
            for name, each in coverage.items()
            if (lengths := each.lengths)
        }
        self._seconds = {
            item.identity: item_seconds(item, threads, metered_s.get(item.target.name, 0.0))
            for turn in turns
            for item in turn.items
        }
        # Spent once, before the first measurement.
        self._idle_s = idle_seconds(distinct(c.awaited for c in coverage.values())) if turns else 0
        for turn in {turn.target.name: turn for turn in turns}.values():
            first = turn.items[0]
            self._seconds[first.identity] += startup_s.get(first.target.backend, 0.0)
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
