"""Keeps a version of a model from winning until it is known to be close enough to the original."""

import math
from collections.abc import Callable, Hashable, Sequence

from msgspec.structs import replace

from flopwatt.analysis.fidelity import shortfalls
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.results import blank, with_fidelity
from flopwatt.features.tune.planning import TunePlan
from flopwatt.features.tune.search.goal import Goal
from flopwatt.features.tune.trials import Trials
from flopwatt.models.fidelity_tasks import Verdict
from flopwatt.output.fidelity import limit_words, shortfall_words
from flopwatt.schema.result import Result, Status
from flopwatt.schema.tune import Figures, Setting

# Judging takes as long as several trials, so it is spared a version that is further behind.
_CONTENDS_WITHIN = math.log(1.15)

# Given items and a deadline: the verdicts that were reached by then.
Judge = Callable[[Sequence[Item], float], Sequence[tuple[Item, Verdict]]]


class Verdicts:
    """The fidelity of each version. One batch stands for those that were not judged themselves."""

    def __init__(self, plan: TunePlan) -> None:
        self._items, self._limits = plan.items, plan.base.run.settings.fidelity_limits
        self._of_version: dict[Hashable, Verdict] = {}
        self._of_item: dict[Hashable, Verdict] = {}

    def add(self, item: Item, verdict: Verdict) -> None:
        self._of_version.setdefault(_version(item), verdict)
        self._of_item[item.identity] = verdict

    def wanted(self, settings: Sequence[Setting], *, final: bool) -> list[Item]:
        """What is still to be judged. A lossy finalist is judged at its own batch."""
        found: dict[Hashable, Item] = {}
        for item in (self._items[setting] for setting in settings):
            if item.case.original is None:
                continue
            if final and item.case.id != item.case.original:
                if item.identity not in self._of_item:
                    found.setdefault(item.identity, item)
            elif self._limits and _version(item) not in self._of_version:
                found.setdefault(_version(item), item)
        return list(found.values())

    def on(self, setting: Setting, result: Result) -> Result:
        """The result with its fidelity, and as excluded if that misses a limit."""
        if (verdict := self._of(setting)) is None or not result.ok:
            return result
        result = with_fidelity(result, verdict.fidelity, verdict.reason)
        if result.tune and not result.tune.excluded:
            result = replace(result, tune=replace(result.tune, excluded=self.refusal(setting)))
        return result

    def refusal(self, setting: Setting) -> str | None:
        """Why it may not win, if it was judged."""
        if (verdict := self._of(setting)) is None:
            return None
        result = blank(self._items[setting], Outcome(status=Status.OK))
        missed = shortfalls(with_fidelity(result, verdict.fidelity, verdict.reason), self._limits)
        return (
            f"it misses {limit_words(self._limits)}: {shortfall_words(missed)}" if missed else None
        )

    def admits(self, setting: Setting) -> bool:
        return not (self.wanted([setting], final=False) or self.refusal(setting))

    def _of(self, setting: Setting) -> Verdict | None:
        item = self._items[setting]
        return self._of_item.get(item.identity) or self._of_version.get(_version(item))


def _version(item: Item) -> Hashable:
    return item.case.workload, item.case.precision, item.target.name, *sorted(item.options.items())


class FaithfulTrials:
    """`Trials` in which a version that misses a limit on fidelity counts as excluded."""

    def __init__(self, trials: Trials, verdicts: Verdicts, goal: Goal, judge: Judge) -> None:
        self._trials, self._verdicts, self._goal, self._judge = trials, verdicts, goal, judge
        self.now, self.drop = trials.now, trials.drop
        # The score of each setting that may win, as last measured.
        self._admitted: dict[Setting, float] = {}

    def cost_s(self, settings: Sequence[Setting], *, fresh: bool) -> float:
        # The one judgement of a finalist is left out: this figure is multiplied by the rounds.
        allowed = [setting for setting in settings if not self._verdicts.refusal(setting)]
        return self._trials.cost_s(allowed, fresh=fresh)

    def take(
        self, settings: Sequence[Setting], *, fresh: bool, until_s: float
    ) -> dict[Setting, Figures | None]:
        verdicts = self._verdicts
        if fresh:
            self.judge(settings, until_s, final=True)
        allowed = [setting for setting in settings if not verdicts.refusal(setting)]
        taken = self._trials.take(allowed, fresh=fresh, until_s=until_s) if allowed else {}
        scores = {s: self._goal.score(figures) for s, figures in taken.items() if figures}
        self._admitted = {s: x for s, x in self._admitted.items() if verdicts.admits(s)}
        scored = {setting: score for setting, score in scores.items() if score is not None}
        for setting in sorted(scored, key=scored.__getitem__, reverse=True):
            if scored[setting] > max(self._admitted.values(), default=-math.inf) - _CONTENDS_WITHIN:
                self.judge([setting], until_s, final=False)
            if verdicts.admits(setting):
                self._admitted[setting] = scored[setting]
        return taken | {setting: None for setting in settings if verdicts.refusal(setting)}

    def judge(self, settings: Sequence[Setting], until_s: float, *, final: bool) -> None:
        if (items := self._verdicts.wanted(settings, final=final)) and self.now() < until_s:
            for item, verdict in self._judge(items, until_s):
                self._verdicts.add(item, verdict)
