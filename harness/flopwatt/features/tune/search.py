"""The search: short trials of the most promising settings, and then final rounds of the best."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from flopwatt.features.tune.search_estimates import Estimates
from flopwatt.features.tune.search_finals import LEAST_ROUNDS, Finals
from flopwatt.features.tune.search_goal import Goal
from flopwatt.features.tune.search_standing import Evidence, Standing
from flopwatt.features.tune.trials import Space, Trials
from flopwatt.schema.tune import Setting

# Shares of the time: the most that a load test may reserve, and what the short trials get.
_MOST_RESERVED = 1 / 3
_EXPLORING = 0.45
# A block is kept short, since nothing is learned until it ends.
_BLOCK_SIZE = 6
_BLOCK_SHARE = 0.06
# A trial that is expected to improve the choice by less is not made.
_LEAST_WORTH = 0.001
# Costs are asked of this many of the most promising settings.
_SHORTLIST = 200
# A ladder that rises by less over two rungs has levelled off.
_LEVEL = 0.05
# The leaders that stay prepared between blocks.
_HELD = 3
_MOST_FINALISTS = 10
_USUAL_ROUNDS = 3
_MOST_ROUNDS = 30
# A finalist leaves once it is unlikely, at these odds on either side, to be this much the better.
_LEAVING_ODDS = 0.2
_WORTH_FINDING = 0.02
# The final rounds go on until the gain is known to within this, or to within a third of itself.
_GAIN_WITHIN = 0.05


class Phase(StrEnum):
    EXPLORE = "explore"
    FINAL = "final"


@dataclass(frozen=True, kw_only=True)
class Step:
    """The trials that are about to be taken."""

    phase: Phase
    settings: tuple[Setting, ...]
    # Which block or final round it is, from 1.
    round: int
    # How many settings have been tried before it.
    tried: int
    leader: Setting | None


class Search:
    """`until_s` is on the clock of `trials`. `run` leaves `reserve_s` of it for a load test."""

    def __init__(
        self,
        space: Space,
        trials: Trials,
        goal: Goal,
        *,
        until_s: float,
        reserve_s: float = 0.0,
        report: Callable[[Step], None] = lambda _: None,
    ) -> None:
        self._trials, self._report = trials, report
        self._evidence = Evidence(space, goal)
        self._axes = self._evidence.axes
        self._ladders = list(self._axes.ladders())
        available_s = max(0.0, until_s - trials.now())
        self._time_s = available_s - min(reserve_s, _MOST_RESERVED * available_s)
        self._until_s = trials.now() + self._time_s
        self._tried: set[Setting] = set()
        self._held: list[Setting] = []
        # Those whose trial did not end in the time that it was given.
        self._too_slow: set[Setting] = set()
        # By `fresh`: the seconds that trials took, and that they were expected to.
        self._paces = {False: (1.0, 1.0), True: (1.0, 1.0)}
        self._finished = False

    def run(self) -> Standing:
        exploring_until_s = self._trials.now() + _EXPLORING * self._time_s
        self._try_defaults()
        self._explore(exploring_until_s, for_finals=True)
        if not self._run_finals():
            self._explore(self._until_s, for_finals=False)
            self._run_finals()
        self._keep([])
        self._finished = True
        return self.standing()

    def standing(self) -> Standing:
        """The answer so far. It may be asked for at any time, and after `run` was interrupted."""
        return self._evidence.standing(finished=self._finished)

    def reject(self, setting: Setting) -> Standing:
        """The answer without a setting that failed its load test."""
        self._evidence.rejected.append(setting)
        return self.standing()

    def _try_defaults(self) -> None:
        """Whatever they are expected to cost: any answer is better than none."""
        while (defaults := self._evidence.defaults) and defaults not in self._tried:
            if not self._take([defaults], Phase.EXPLORE, None, self._until_s):
                return
        if not self._tried and self._axes.settings:
            cheapest = min(self._axes.settings, key=lambda s: self._cost_s([s]))
            self._take([cheapest], Phase.EXPLORE, None, self._until_s)

    def _explore(self, until_s: float, *, for_finals: bool) -> None:
        while self._evidence.blocks and self._trials.now() < until_s:
            estimates = self._evidence.estimates()
            working = self._evidence.eligible() or list(self._evidence.rough_figures())
            leaders = self._evidence.by_estimate(working, estimates)[:_HELD]
            self._keep(leaders)
            spare_s = self._left_s
            if for_finals and leaders:
                least_s = LEAST_ROUNDS * self._cost_s(self._with_defaults(leaders[:2]), fresh=True)
                spare_s -= least_s if least_s < spare_s else 0
            leader = leaders[0] if leaders else None
            block = self._next_block(estimates, leader, spare_s)
            if not block:
                return
            self._take(block, Phase.EXPLORE, leader, self._trials.now() + spare_s)

    def _next_block(
        self, estimates: Estimates, leader: Setting | None, spare_s: float
    ) -> list[Setting]:
        """The leader, to compare with, and those that promise most for their time."""
        settings = self._axes.settings
        anchor = self._axes.place[leader] if leader else int(np.argmax(estimates.scores))
        block = [leader] if leader else []
        allowed = np.ones(len(settings), bool)
        out = (*block, *self._evidence.failed, *self._too_slow)
        allowed[[*self._beyond_ladders(estimates), *(self._axes.place[s] for s in out)]] = False
        # Until something meets the limits, any trial is worth making.
        least = _LEAST_WORTH if self._evidence.eligible() else 0.0
        cost_s, anchors = self._cost_s(block), len(block)
        while len(block) < _BLOCK_SIZE:
            worth = np.where(allowed, estimates.worth(anchor), -1)
            promising = [n for n in np.argsort(-worth)[:_SHORTLIST].tolist() if worth[n] >= least]
            costs = {n: self._cost_s([*block, settings[n]]) for n in promising}
            # The root, since a conversion or a new process also serves later trials.
            rates = {
                n: worth[n] / math.sqrt(max(total_s - cost_s, 1e-3))
                for n, total_s in costs.items()
                if total_s <= min(spare_s, self._left_s / 2)
            }
            if not rates:
                break
            chosen = max(rates, key=rates.__getitem__)
            block.append(settings[chosen])
            allowed[chosen], cost_s = False, costs[chosen]
            estimates.expect_trial(chosen)
            if cost_s > _BLOCK_SHARE * self._time_s:
                break
        return block if len(block) > anchors else []

    def _beyond_ladders(self, estimates: Estimates) -> list[int]:
        """The rungs above the highest that was tried, where it failed, fell or levelled off."""
        tried = {self._axes.place[s] for s in self._tried}
        failed = {self._axes.place[s] for s in self._evidence.failed}
        doubt = 2 * math.sqrt(2) * estimates.noise
        beyond = []
        for name, ladder in self._ladders:
            if not (rungs := [n for n, place in enumerate(ladder) if place in tried]):
                continue
            top = rungs[-1]
            if ladder[top] in failed:
                # More of these need more memory.
                ended = top > 0 and name in ("batch", "instances")
            else:
                most = estimates.scores[ladder[top]] + doubt
                ended = any(
                    most - estimates.scores[ladder[n]] < (_LEVEL if top - n > 1 else 0)
                    for n in rungs[:-1]
                )
            beyond += ladder[top + 1 :] if ended else []
        return beyond

    def _run_finals(self) -> bool:
        """False if there was no finalist, or none is left."""
        racing = self._finalists()
        for done in range(1, _MOST_ROUNDS + 1):
            settings = self._with_defaults(racing)
            if not racing or self._cost_s(settings, fresh=True) > self._left_s:
                break
            self._keep([])
            self._take(settings, Phase.FINAL, racing[0], self._until_s)
            racing = [s for s in racing if s not in self._evidence.failed]
            if done >= LEAST_ROUNDS:
                finals = self._evidence.finals()
                racing = _still_racing(racing, finals)
                if done >= _USUAL_ROUNDS and self._is_settled(racing, finals):
                    break
        return bool(self._evidence.finals().scores)

    def _finalists(self) -> list[Setting]:
        """The leader, and as many of those that might beat it as there is time for."""
        if not (eligible := self._evidence.eligible()):
            return []
        estimates, place = self._evidence.estimates(), self._axes.place
        leader, *others = self._evidence.by_estimate(eligible, estimates)
        if LEAST_ROUNDS * self._cost_s(self._with_defaults([leader]), fresh=True) > self._left_s:
            return []
        behind = estimates.scores[place[leader]] - estimates.scores
        deviations = behind / estimates.spread(place[leader])
        chosen = [leader]
        for setting in sorted(others, key=lambda s: deviations[place[s]]):
            # A load test may reject the leader, so it needs a runner-up however far behind.
            needed = self._evidence.goal.p99_s and len(chosen) == 1
            if len(chosen) == _MOST_FINALISTS or (deviations[place[setting]] > 2.5 and not needed):
                break
            # More finalists need more rounds to tell apart.
            round_s = self._cost_s(self._with_defaults([*chosen, setting]), fresh=True)
            if (LEAST_ROUNDS + len(chosen) / 2) * round_s <= self._left_s:
                chosen.append(setting)
        return chosen

    def _is_settled(self, racing: Sequence[Setting], finals: Finals) -> bool:
        defaults = self._evidence.defaults
        if len(racing) != 1 or defaults is None or defaults not in finals.scores:
            return len(racing) <= 1
        lead, half = finals.lead(racing[0], defaults, 0.05)
        return half < max(_GAIN_WITHIN, lead / 3)

    def _with_defaults(self, settings: Sequence[Setting]) -> list[Setting]:
        defaults = self._evidence.defaults
        needed = defaults and defaults not in settings and defaults in self._evidence.eligible()
        return [*settings, defaults] if defaults and needed else list(settings)

    def _take(
        self, settings: Sequence[Setting], phase: Phase, leader: Setting | None, until_s: float
    ) -> bool:
        """False if the time had run out."""
        if not self._left_s:
            return False
        fresh, evidence = phase is Phase.FINAL, self._evidence
        number = len(evidence.rounds if fresh else evidence.blocks) + 1
        tried = len(self._tried)
        self._report(
            Step(phase=phase, settings=tuple(settings), round=number, tried=tried, leader=leader)
        )
        expected_s, started = self._trials.cost_s(settings, fresh=fresh), self._trials.now()
        self._held = list(dict.fromkeys((*self._held, *settings)))
        taken = self._trials.take(settings, fresh=fresh, until_s=until_s)
        evidence.add(taken, final=fresh)
        self._tried.update(taken)
        self._too_slow.update(s for s in settings if s not in taken)
        # Older trials count for less, since `cost_s` learns too.
        took, expected = self._paces[fresh]
        self._paces[fresh] = (took / 2 + self._trials.now() - started, expected / 2 + expected_s)
        return bool(taken)

    def _keep(self, settings: Sequence[Setting]) -> None:
        if dropped := [s for s in self._held if s not in settings]:
            self._trials.drop(dropped)
            self._held = [s for s in self._held if s in settings]

    def _cost_s(self, settings: Sequence[Setting], *, fresh: bool = False) -> float:
        """The estimate, corrected by how far off the earlier ones were."""
        took, expected = self._paces[fresh and bool(self._evidence.rounds)]
        return self._trials.cost_s(settings, fresh=fresh) * took / expected if settings else 0.0

    @property
    def _left_s(self) -> float:
        return max(0.0, self._until_s - self._trials.now())


def _still_racing(racing: Sequence[Setting], finals: Finals) -> list[Setting]:
    """The leader first, and those that may yet prove better by enough to matter."""
    ranked = sorted((s for s in racing if s in finals.scores), key=lambda s: -finals.scores[s])
    leads = {s: finals.lead(ranked[0], s, _LEAVING_ODDS) for s in ranked[1:]}
    return ranked[:1] + [s for s, (lead, half) in leads.items() if half - lead > _WORTH_FINDING]
