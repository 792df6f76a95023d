"""Everything that a search has measured, and the answer that it supports."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flopwatt.features.tune.search.axes import Axes
from flopwatt.features.tune.search.estimates import CLEARLY, Estimates
from flopwatt.features.tune.search.finals import Finals, Round
from flopwatt.features.tune.search.goal import Goal
from flopwatt.features.tune.trials import Space
from flopwatt.schema.tune import Figures, Gain, Setting

# A lead this small is not worth leaving the defaults, or a simpler setting, for.
_NEGLIGIBLE = 0.01


@dataclass(frozen=True, kw_only=True)
class Standing:
    # Those that meet the limits, best first: the order in which to confirm them.
    ranked: tuple[Setting, ...]
    # The best has had its load test, and the rounds that follow it.
    settled: bool = False
    # Of every setting that ran. A finalist's are from the final rounds alone.
    figures: dict[Setting, Figures]
    finalists: frozenset[Setting]
    defaults: Setting | None
    gain: Gain | None
    gain_reason: str | None
    tied: tuple[Setting, ...]
    # Where there is no best: the last to fail its load test, or else the quickest to answer.
    nearest: Setting | None

    @property
    def best(self) -> Setting | None:
        return self.ranked[0] if self.ranked else None


class Evidence:
    def __init__(self, space: Space, goal: Goal) -> None:
        self.axes, self.goal, self._defaults = Axes(space), goal, space.defaults
        self.blocks: list[Mapping[Setting, Figures | None]] = []
        self.rounds: list[Round] = []
        self.failed: set[Setting] = set()
        self.finals = Finals([], goal)
        self.figures: dict[Setting, Figures] = {}
        # By a load test, in order.
        self.rejected: list[Setting] = []
        # The one that passed its load test, and so stays first whatever later rounds show.
        self.chosen: Setting | None = None

    def add(self, taken: Mapping[Setting, Figures | None], *, final: bool) -> None:
        self.failed.update(s for s, figures in taken.items() if figures is None)
        if taken:
            self.blocks.append(taken)
        if final:
            self.rounds.append({s: figures for s, figures in taken.items() if figures})
        self._sum_up()

    def _sum_up(self) -> None:
        rounds = [{s: f for s, f in each.items() if s not in self.failed} for each in self.rounds]
        self.finals = Finals(rounds, self.goal)
        self.figures = self._rough_figures() | self.finals.figures()

    @property
    def defaults(self) -> Setting | None:
        return next((s for s in self._defaults if s not in self.failed), None)

    def _rough_figures(self) -> dict[Setting, Figures]:
        trials: dict[Setting, list[Figures]] = {}
        for block in self.blocks:
            for setting, figures in block.items():
                if figures:
                    trials.setdefault(setting, []).append(figures)
        return {s: self._middle(each) for s, each in trials.items() if s not in self.failed}

    def eligible(self) -> list[Setting]:
        return [s for s, figures in self.figures.items() if self.goal.score(figures) is not None]

    def estimates(self) -> Estimates:
        """Until a setting meets the limits, a quicker call counts as better."""
        score = self.goal.score if self.eligible() else lambda f: -math.log(f.latency_s)
        blocks = [
            {self.axes.place[s]: score(f) if f else None for s, f in block.items()}
            for block in self.blocks
        ]
        return Estimates(self.axes, blocks)

    def by_estimate(self, settings: Sequence[Setting], estimates: Estimates) -> list[Setting]:
        return sorted(settings, key=lambda s: -estimates.scores[self.axes.place[s]])

    def standing(self) -> Standing:
        # Again, since Ctrl-C may have come in the middle of `add`.
        self._sum_up()
        finals, figures = self.finals, self.figures
        ranked = sorted(self._ranked(), key=lambda s: s != self.chosen)
        best = ranked[0] if ranked else None
        reason = self._why_no_gain(best)
        gain, tied = None, []
        if best and best in finals.scores:
            tied = [s for s in ranked[1:] if s in finals.scores and not finals.is_behind(s, best)]
            if self.defaults and not reason:
                gain = finals.gain(best, self.defaults)
        quickest = min(figures, key=lambda s: figures[s].latency_s, default=None)
        return Standing(
            ranked=tuple(ranked),
            settled=best is not None and best == self.chosen,
            figures=figures,
            finalists=frozenset(finals.finalists),
            defaults=self.defaults,
            gain=gain,
            gain_reason=reason,
            tied=tuple(tied),
            nearest=None if best else [quickest, *self.rejected][-1],
        )

    def _ranked(self) -> list[Setting]:
        finals = self.finals
        scores = {s: score for s, score in finals.scores.items() if s not in self.rejected}
        ranked = sorted(scores, key=lambda s: -scores[s])
        if ranked:
            top = ranked[0]
            equal = [s for s in ranked if scores[top] - scores[s] < _NEGLIGIBLE]
            simplest = min(equal, key=self._complexity)
            ranked.sort(key=lambda s: s != simplest)
        others = [s for s in self.eligible() if s not in (*finals.finalists, *self.rejected)]
        return self._merged(ranked, others) if others else ranked

    def _merged(self, finalists: Sequence[Setting], others: Sequence[Setting]) -> list[Setting]:
        """A setting with short trials alone goes before a finalist only if it is clearly better."""
        estimates, place = self.estimates(), self.axes.place
        waiting, merged = self.by_estimate(others, estimates), []
        for finalist in finalists:
            behind = estimates.behind(place[finalist])
            while waiting and behind[place[waiting[0]]] < -CLEARLY:
                merged.append(waiting.pop(0))
            merged.append(finalist)
        return merged + waiting

    def _complexity(self, setting: Setting) -> tuple[int, ...]:
        usual = self.defaults or setting
        changed = len(setting.options.items() - usual.options.items())
        changed += (setting.precision != usual.precision) + (setting.backend != usual.backend)
        return setting != self.defaults, setting.instances, changed, setting.batch, setting.threads

    def _why_no_gain(self, best: Setting | None) -> str | None:
        finals, figures = self.finals, self.figures
        if best is None:
            return "no setting met the limits"
        if self.defaults is None:
            return "the defaults failed" if self._defaults else "there are no defaults to compare"
        if best == self.defaults:
            return "the defaults are the best" if len(figures) > 1 else "no other setting ran"
        if self.defaults in figures and self.goal.score(figures[self.defaults]) is None:
            return "the defaults miss the p99" if self.goal.p99_s else "the defaults gave no figure"
        if best not in finals.scores or self.defaults not in finals.scores:
            return "the best and the defaults were not measured again together"
        return None

    def _middle(self, trials: list[Figures]) -> Figures:
        """The median trial by the objective. Of two, it is the worse."""
        scores = [-math.inf if (s := self.goal.score(f)) is None else s for f in trials]
        return trials[scores.index(statistics.median_low(scores))]
