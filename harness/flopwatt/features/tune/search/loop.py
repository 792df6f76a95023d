"""The search: short trials of the most promising settings, and then final rounds of the best."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from flopwatt.features.tune.search.estimates import CLEARLY, Estimates
from flopwatt.features.tune.search.finals import LEAST_ROUNDS, Finals
from flopwatt.features.tune.search.goal import Goal
from flopwatt.features.tune.search.ladders import Ladders
from flopwatt.features.tune.search.standing import Evidence, Standing
from flopwatt.features.tune.trials import Space, Trials
from flopwatt.schema.tune import Figures, Objective, Setting

# Time is kept for the winner's load test, and for one more in case that fails.
_LOAD_TESTS = 2
# Shares of the time: the most that is kept for both, and for the first alone.
_MOST_RESERVED, _MOST_FOR_ONE_TEST = 1 / 3, 0.6
# The share of the rest that the short trials get.
_EXPLORING = 0.6
# The share by which the last rough trials may overrun, if they cannot be cut short.
_OVERRUN = 0.05
# A block is kept short, since nothing is learned until it ends.
_BLOCK_SIZE = 6
_BLOCK_SHARE = 0.08
# A trial that is expected to improve the choice by less is not made.
_LEAST_WORTH = 1e-5
# Costs are asked of this many of the most promising settings.
_SHORTLIST = 200
# The leaders that stay prepared between blocks.
_HELD = 3
# Where there is time: the leader may have been lucky, or fail its load test.
_LEAST_FINALISTS = 3
_MOST_FINALISTS = 10
_USUAL_ROUNDS = 3
_MOST_ROUNDS = 30
# A finalist leaves once an interval with this chance of a miss rules out a lead worth finding.
_LEAVING_MISSES = 0.02
_WORTH_FINDING = 0.03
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
    """`until_s` is on the clock of `trials`. `load_test_s` says how long a leader's test takes."""

    def __init__(
        self,
        space: Space,
        trials: Trials,
        goal: Goal,
        *,
        until_s: float,
        load_test_s: Callable[[Setting, Figures], float] = lambda *_: 0.0,
        report: Callable[[Step], None] = lambda _: None,
    ) -> None:
        self._trials, self._report = trials, report
        self._evidence = Evidence(space, goal)
        self._axes = self._evidence.axes
        self._ladders = Ladders(self._axes)
        self._load_test_s = load_test_s
        self._began_s, self._available_s = trials.now(), max(0.0, until_s - trials.now())
        # The part of it that is not kept for load tests.
        self._time_s = self._available_s
        self._tried: set[Setting] = set()
        self._held: list[Setting] = []
        # Those whose trial did not end in the time that it was given.
        self._too_slow: set[Setting] = set()
        # How many times its estimate the last final round took.
        self._pace = 1.0

    def run(self) -> Standing:
        self._try_defaults()
        self._explore(for_finals=True)
        if len(self._evidence.figures) < 2 or not self._run_finals():
            # A rough comparison is worth more than none.
            self._explore(for_finals=False)
            self._run_finals()
        self._keep([])
        return self.standing()

    def standing(self) -> Standing:
        """The answer so far. It may be asked for at any time, and after `run` was interrupted."""
        return self._evidence.standing()

    def reject(self, setting: Setting) -> Standing:
        """The answer without a setting that failed its load test."""
        self._evidence.rejected.append(setting)
        return self.standing()

    def settle(self, best: Setting) -> Standing:
        """Keep this choice, and spend what its load test has left on measuring its gain."""
        evidence = self._evidence
        evidence.chosen, self._time_s = best, self._available_s
        needed_s = max(1, LEAST_ROUNDS - self._rounds_of(best)) * self._round_s([best])
        if len(self._with_defaults([best])) > 1 and needed_s <= self._left_s:
            self._race([best])
        return self.standing()

    def _try_defaults(self) -> None:
        """If they do not fit, the cheapest setting, whatever it costs: any answer beats none."""
        while (defaults := self._evidence.defaults) and defaults not in self._tried:
            if self._cost_s([defaults]) > self._left_s:
                break
            if not self._take([defaults], Phase.EXPLORE, None, self._until_s):
                return
        if not self._tried and self._axes.settings:
            cheapest = min(self._axes.settings, key=lambda s: self._cost_s([s]))
            self._take([cheapest], Phase.EXPLORE, None, self._until_s)

    def _explore(self, *, for_finals: bool) -> None:
        share = _EXPLORING if for_finals else 1.0
        while self._evidence.blocks and self._trials.now() < self._began_s + share * self._time_s:
            estimates = self._evidence.estimates()
            working = self._evidence.eligible() or list(self._evidence.figures)
            leaders = self._evidence.by_estimate(working, estimates)[:_HELD]
            self._keep(leaders)
            spare_s = self._left_s
            if for_finals and leaders:
                # For the final rounds of two leaders, or else of one.
                least_s = (LEAST_ROUNDS * self._round_s(leaders[:count]) for count in (2, 1))
                spare_s -= next((each for each in least_s if each < spare_s), 0)
            # A block that takes twice its estimate must about keep the budget, unless there is
            # no answer, or nothing to compare, without it.
            most_s = spare_s
            if self._evidence.eligible() and (for_finals or len(self._evidence.figures) > 1):
                slack_s = 0 if for_finals else _OVERRUN * self._time_s
                most_s = min(spare_s, (self._left_s + slack_s) / 2)
            block = self._next_block(estimates, leaders, most_s)
            if not block:
                return
            self._take(
                block, Phase.EXPLORE, next(iter(leaders), None), self._trials.now() + spare_s
            )

    def _next_block(
        self, estimates: Estimates, leaders: list[Setting], most_s: float
    ) -> list[Setting]:
        """The leader, to compare with, and those that promise most for their time."""
        settings, block = self._axes.settings, leaders[:1]
        anchor = self._axes.place[block[0]] if block else int(np.argmax(estimates.scores))
        tried, failed = self._places(self._tried), self._places(self._evidence.failed)
        allowed = np.ones(len(settings), bool)
        allowed[[*failed, *self._places((*block, *self._too_slow))]] = False
        allowed[list(self._ladders.beyond(tried, failed, estimates))] = False
        allowed[list(self._unpromising(leaders))] = False
        # The edge of a cliff looks bad from its foot, so the leaders' neighbours are always tried.
        floor = np.zeros(len(settings))
        floor[list(set(self._ladders.beside(self._places(leaders))) - tried)] = _LEAST_WORTH
        # Until something meets the limits, any trial is worth making.
        least = _LEAST_WORTH if self._evidence.eligible() else 0.0
        cost_s, anchors = self._cost_s(block), len(block)
        while len(block) < _BLOCK_SIZE:
            worth = np.where(allowed, np.maximum(estimates.worth(anchor), floor), -1)
            promising = [n for n in np.argsort(-worth)[:_SHORTLIST].tolist() if worth[n] >= least]
            costs = {n: self._cost_s([*block, settings[n]]) for n in promising}
            # The root, since a conversion or a new process also serves later trials.
            rates = {
                n: worth[n] / math.sqrt(max(total_s - cost_s, 1e-3))
                for n, total_s in costs.items()
                if total_s <= most_s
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

    def _unpromising(self, leaders: Sequence[Setting]) -> Iterator[int]:
        """The places of those that need no trial to rule them out, for now."""
        evidence = self._evidence
        if evidence.goal.p99_s is not None:
            yield from self._ladders.too_long(evidence.figures, evidence.goal.p99_s)
        if evidence.goal.objective in (Objective.THROUGHPUT, Objective.COST):
            without_figure = (self._tried | self._too_slow) - set(evidence.eligible())
            yield from self._ladders.idle(self._places((*leaders, *without_figure)))

    def _run_finals(self) -> bool:
        """False if the time was too short, or nothing meets the limits."""
        while finalists := self._finalists():
            self._race(finalists)
            if finalists[0] in self._evidence.finals.scores:
                return True
            if finalists[0] in self._evidence.eligible():
                break
        return False

    def _race(self, racing: Sequence[Setting]) -> None:
        for done in range(self._rounds_of(racing[0]) + 1, _MOST_ROUNDS + 1):
            if done > _USUAL_ROUNDS and self._is_settled(racing, self._evidence.finals):
                break
            # The time that is too short for all still narrows the intervals of the best.
            while len(racing) > 1 and self._round_s(racing) > self._left_s:
                racing = racing[:-1]
            if not racing or self._round_s(racing) > self._left_s:
                break
            self._keep([])
            self._take(self._with_defaults(racing), Phase.FINAL, racing[0], self._until_s)
            racing = [s for s in racing if s not in self._evidence.failed]
            if done >= LEAST_ROUNDS:
                racing = _still_racing(racing, self._evidence.finals)

    def _rounds_of(self, setting: Setting) -> int:
        return sum(setting in each for each in self._evidence.rounds)

    def _finalists(self) -> list[Setting]:
        """The leader, and as many of those that might beat it as there is time for."""
        if not (eligible := self._evidence.eligible()):
            return []
        estimates, place = self._evidence.estimates(), self._axes.place
        leader, *others = self._evidence.by_estimate(eligible, estimates)
        if LEAST_ROUNDS * self._round_s([leader]) > self._left_s:
            return []
        behind = estimates.behind(place[leader])
        chosen = [leader]
        for setting in sorted(others, key=lambda s: behind[place[s]]):
            hopeless = behind[place[setting]] > CLEARLY and len(chosen) >= _LEAST_FINALISTS
            if hopeless or len(chosen) == _MOST_FINALISTS:
                break
            # More finalists need more rounds to tell apart.
            round_s = self._round_s([*chosen, setting])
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
        started = self._trials.now()
        self._held = list(dict.fromkeys((*self._held, *settings)))
        taken = self._trials.take(settings, fresh=fresh, until_s=until_s)
        evidence.add(taken, final=fresh)
        self._tried.update(taken)
        self._too_slow.update(s for s in settings if s not in taken)
        # Asked afterwards, so that what `cost_s` has learned is not corrected twice.
        if fresh and all(taken.values()) and (said_s := self._trials.cost_s(settings, fresh=True)):
            self._pace = (self._trials.now() - started) / said_s
        if evidence.chosen is None:
            self._time_s = self._available_s - self._reserve_s()
        return bool(taken)

    def _reserve_s(self) -> float:
        """None is kept for a test that could not fit anyway."""
        evidence = self._evidence
        if evidence.goal.p99_s is None or not (eligible := evidence.eligible()):
            return 0.0
        leader = evidence.by_estimate(eligible, evidence.estimates())[0]
        test_s = self._load_test_s(leader, evidence.figures[leader])
        if test_s > _MOST_FOR_ONE_TEST * self._available_s:
            return 0.0
        return max(test_s, min(_LOAD_TESTS * test_s, _MOST_RESERVED * self._available_s))

    def _keep(self, settings: Sequence[Setting]) -> None:
        if dropped := [s for s in self._held if s not in settings]:
            self._trials.drop(dropped)
            self._held = [s for s in self._held if s in settings]

    def _places(self, settings: Iterable[Setting]) -> set[int]:
        return {self._axes.place[setting] for setting in settings}

    def _round_s(self, racing: Sequence[Setting]) -> float:
        return self._pace * self._trials.cost_s(self._with_defaults(racing), fresh=True)

    def _cost_s(self, settings: Sequence[Setting]) -> float:
        return self._trials.cost_s(settings, fresh=False) if settings else 0.0

    @property
    def _until_s(self) -> float:
        return self._began_s + self._time_s

    @property
    def _left_s(self) -> float:
        return max(0.0, self._until_s - self._trials.now())


def _still_racing(racing: Sequence[Setting], finals: Finals) -> list[Setting]:
    """The leader first, and those that may yet prove better by enough to matter."""
    ranked = sorted((s for s in racing if s in finals.scores), key=lambda s: -finals.scores[s])
    leads = {s: finals.lead(ranked[0], s, _LEAVING_MISSES) for s in ranked[1:]}
    return ranked[:1] + [s for s, (lead, half) in leads.items() if half - lead > _WORTH_FINDING]
