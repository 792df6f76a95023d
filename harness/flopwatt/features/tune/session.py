"""Carries out a search within its budget, confirms its choice, and saves the run as it goes."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from flopwatt.core.plan.records import Item
from flopwatt.core.runner.case_worker import CaseFailed
from flopwatt.core.runner.runner import Runner
from flopwatt.features.tune.applied.switching import SettingFailed, Switch
from flopwatt.features.tune.confirm import (
    Confirmation,
    cannot_confirm,
    confirm,
    confirm_seconds,
    rival_rate,
)
from flopwatt.features.tune.confirm import Verdict as Tested
from flopwatt.features.tune.faithful import FaithfulTrials, Verdicts
from flopwatt.features.tune.machine.trials import MachineTrials
from flopwatt.features.tune.planning import TunePlan
from flopwatt.features.tune.record import Record
from flopwatt.features.tune.search.goal import Goal
from flopwatt.features.tune.search.loop import Search, Step
from flopwatt.features.tune.search.standing import Standing
from flopwatt.models.fidelity_tasks import Verdict
from flopwatt.models.judging import judge
from flopwatt.schema.run import Run
from flopwatt.schema.tune import Figures, Setting


@dataclass(frozen=True)
class Judging:
    item: Item


@dataclass(frozen=True)
class Confirming:
    setting: Setting


@dataclass(frozen=True)
class Progress:
    spent_s: float
    doing: Step | Judging | Confirming | Confirmation
    # The best so far, which has passed every check.
    leader: Setting | None
    figures: Figures | None


def execute(
    plan: TunePlan, started_s: float, on_progress: Callable[[Progress], None] = lambda _: None
) -> Run:
    """The run, which is not `complete` if it was interrupted.

    The budget counts from `started_s` on the monotonic clock. Raises `SettingFailed`.
    """
    verdicts = Verdicts(plan)
    record = Record(plan.tuning, verdicts)
    runner = Runner(plan.base, record.results)
    with suppress(KeyboardInterrupt), Switch(plan.question.axes) as switch, runner:
        _Session(plan, runner, switch, record, verdicts, started_s, on_progress).run()
    return runner.run


class _Session:
    def __init__(
        self,
        plan: TunePlan,
        runner: Runner,
        switch: Switch,
        record: Record,
        verdicts: Verdicts,
        started_s: float,
        on_progress: Callable[[Progress], None],
    ) -> None:
        question = plan.question
        self._plan, self._runner, self._record, self._verdicts = plan, runner, record, verdicts
        self._started_s, self._until_s = started_s, started_s + question.budget_s
        self._on_progress = on_progress
        goal = Goal(question.objective, question.p99_s)
        self._machine = MachineTrials(
            plan.base, runner, plan.items, goal, record.tried, costs=question.costs, switch=switch
        )
        self._trials = FaithfulTrials(self._machine, verdicts, goal, self._judge)
        self._search = Search(
            plan.space,
            self._trials,
            goal,
            until_s=self._until_s,
            load_test_s=self._load_test_s,
            report=self._report,
        )

    def run(self) -> None:
        try:
            with closing(self._machine):
                standing = self._search.run()
                while (best := standing.best) and not standing.settled:
                    if not self._stands(standing):
                        standing = self._search.reject(best)
                    elif best in self._record.confirmations:
                        standing = self._search.settle(best)
                    else:
                        break
        except SettingFailed as failure:
            self._record.reason = failure.reason
            raise
        finally:
            self._answer()

    def _stands(self, standing: Standing) -> bool:
        """Whether the best passes the checks that are too slow to give every setting."""
        best, p99_s = standing.ranked[0], self._plan.question.p99_s
        self._trials.judge([best], self._until_s, final=True)
        if not self._verdicts.admits(best):
            return False
        if p99_s is None:
            return True
        test = self._record.confirmations[best] = self._load_test(standing, p99_s)
        if test.outcome is not None:
            self._record.tried[best].add(test.outcome)
        self._report(test)
        return test.verdict in (Tested.CONFIRMED, Tested.UNTESTED)

    def _load_test(self, standing: Standing, p99_s: float) -> Confirmation:
        best, runner, machine = standing.ranked[0], self._runner, self._machine
        own, *rivals = (standing.figures[each] for each in standing.ranked)
        served, objective = own.served_per_s or 0.0, self._plan.question.objective
        unconfirmed = partial(Confirmation, verdict=Tested.UNTESTED, served_per_s=served)
        if reason := cannot_confirm(served, self._until_s - machine.now() - machine.start_s(best)):
            return unconfirmed(reason=reason)
        self._report(Confirming(best))
        try:
            with runner.until(self._until_s), machine.serving(best) as workers:
                return confirm(
                    runner,
                    workers,
                    machine.sizes(best),
                    served_per_s=served,
                    target_p99_s=p99_s,
                    until_s=self._until_s,
                    rival_per_s=rival_rate(objective, own, next(iter(rivals), None)),
                )
        except CaseFailed as failure:
            if runner.out_of_time:
                return unconfirmed(reason="the budget ended while its load test was starting")
            reason = f"its load test failed: {failure.outcome.reason}"
            return unconfirmed(verdict=Tested.FAILED, reason=reason, outcome=failure.outcome)

    def _judge(self, items: Sequence[Item], until_s: float) -> list[tuple[Item, Verdict]]:
        if any(item.target.device.exclusive for item in items):
            self._machine.close()
        runner = self._runner
        with runner.until(until_s):
            judged = judge(self._plan.base, runner, items, lambda i: self._report(Judging(i)))
            return [each for each in judged if not runner.out_of_time]

    def _load_test_s(self, setting: Setting, figures: Figures) -> float:
        testing_s = confirm_seconds(figures.served_per_s or 0.0, setting.instances, setting.batch)
        return self._machine.start_s(setting) + testing_s

    def _report(self, doing: Step | Judging | Confirming | Confirmation) -> None:
        standing = self._answer()
        self._runner.save_if_due()
        best, spent_s = self._runner.run.best, time.monotonic() - self._started_s
        self._on_progress(Progress(spent_s, doing, best, standing.figures[best] if best else None))

    def _answer(self) -> Standing:
        """Put the answer so far in the run, for whenever that is next saved."""
        standing = self._record.standing = self._search.standing()
        spent_s = time.monotonic() - self._started_s
        self._runner.run = self._record.answered(self._runner.run, spent_s)
        return standing
