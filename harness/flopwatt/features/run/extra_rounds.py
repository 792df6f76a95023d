"""Spends a run's budget on further rounds of the results that are still undecided."""

import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from flopwatt.analysis.undecided import undecided
from flopwatt.core.runner.planning import Plan
from flopwatt.features.run.rivals import Rivals, rivals
from flopwatt.schema.result import Result
from flopwatt.schema.run import MAX_ROUNDS, Run


def budget_left(plan: Plan) -> float:
    """The seconds that may still go to extra rounds. Where nothing is compared, there are none."""
    settings = plan.run.settings
    counts = [sum(not item.case.ranks for item in group) for group in rivals(plan)]
    if plan.run.complete or max(counts, default=0) < (1 if settings.relative_to else 2):
        return 0.0
    return max(0.0, (settings.budget_s or 0.0) - (settings.budget_spent_s or 0.0))


class ExtraRounds:
    """The budget's time runs from the first call of `next_round`."""

    def __init__(
        self,
        plan: Plan,
        round_seconds: Callable[[Sequence[Rivals]], float],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._run, self._groups, self._budget_s = plan.run, rivals(plan), budget_left(plan)
        self._round_seconds, self._clock = round_seconds, clock
        self._began: float | None = None
        # What was forecast for the extra rounds so far.
        self._expected_s = 0.0

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._budget_s - self._spent_s)

    @property
    def _spent_s(self) -> float:
        return 0.0 if self._began is None else self._clock() - self._began

    def next_round(self, results: Sequence[Result]) -> list[Rivals]:
        """The groups to measure once more, in the plan's order. With none, the run is over."""
        if not self.seconds_left:
            return []
        if self._began is None:
            self._began = self._clock()
        open_ties = undecided(replace(self._run, results=tuple(results)))
        had = {r.identity: len(r.rounds) for r in open_ties if len(r.rounds) < MAX_ROUNDS}
        groups = [tuple(item for item in group if item.identity in had) for group in self._groups]

        def priority(number: int) -> tuple[int, float]:
            group = groups[number]
            return min(had[item.identity] for item in group), self._round_seconds([group])

        # A forecast that has been too short is taken to stay so.
        overrun = max(1.0, self._spent_s / self._expected_s) if self._expected_s else 1.0
        room_s = self.seconds_left / overrun
        chosen: dict[int, Rivals] = {}
        for number in sorted((n for n, group in enumerate(groups) if group), key=priority):
            if self._round_seconds([*chosen.values(), groups[number]]) <= room_s:
                chosen[number] = groups[number]
        self._expected_s += self._round_seconds(list(chosen.values()))
        return [chosen[number] for number in sorted(chosen)]

    def charged(self, run: Run) -> Run:
        """`run` with the time spent so far, so that resuming it spends only the rest."""
        if self._began is None:
            return run
        spent_s = (self._run.settings.budget_spent_s or 0.0) + self._spent_s
        return replace(run, settings=replace(run.settings, budget_spent_s=round(spent_s, 3)))
