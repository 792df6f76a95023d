"""Trials on this machine: what they cost, their order, and what is recorded of them."""

import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.surroundings import watch_surroundings
from flopwatt.core.measure.sustain import Lengths
from flopwatt.core.plan.records import Item
from flopwatt.core.power.coverage import Coverage
from flopwatt.core.runner.case_worker import CaseWorker
from flopwatt.core.runner.machine import available_memory
from flopwatt.core.runner.planning import Plan
from flopwatt.core.runner.runner import Runner
from flopwatt.features.tune.applied.read_back import Limits, read_limits
from flopwatt.features.tune.applied.switching import Switch
from flopwatt.features.tune.machine.contest import (
    Entrant,
    contest,
    contest_seconds,
    finishing_seconds,
    lengths_of,
)
from flopwatt.features.tune.machine.durations import Durations, Step
from flopwatt.features.tune.machine.figures import FigureMaker
from flopwatt.features.tune.machine.grouping import Grouping, Values
from flopwatt.features.tune.machine.pool import Pool, started
from flopwatt.features.tune.machine.preparing import UNCHECKED, Preparer
from flopwatt.features.tune.machine.tried import Tried
from flopwatt.features.tune.search.goal import Goal
from flopwatt.schema.costs import Costs
from flopwatt.schema.result import Status
from flopwatt.schema.tune import Figures, Setting

# Where the objective needs no energy, a slower sensor would take too much of the budget.
_QUICK_SENSOR_S = 3.0
# Past half of the time left, a preparation may take only this many times as long as expected.
_PATIENCE = 4


class MachineTrials:
    """`Trials`, on a runner that has been entered. Each setting that is tried goes into `log`."""

    def __init__(
        self,
        plan: Plan,
        runner: Runner,
        items: Mapping[Setting, Item],
        goal: Goal,
        log: dict[Setting, Tried],
        *,
        costs: Costs | None = None,
        switch: Switch | None = None,
    ) -> None:
        self._plan, self._runner, self._items, self._log = plan, runner, items, log
        self._switch = switch or Switch(())
        self._figure_maker = FigureMaker(plan.run, items, goal, costs, log)
        self._pool, self._durations = Pool(runner, items), Durations(plan.startup_s)
        self._preparer = Preparer(runner, self._durations, serve=goal.p99_s is not None)
        # The memory is read while there is no worker.
        self._grouping = Grouping(items, self._switch.names, available_memory())
        self._cores = plan.run.machine.usable_cores or 1
        self._applied: Values = ()
        # What the drivers said when each set of values was first in force.
        self._limits: dict[Values, Limits] = {}

    def now(self) -> float:
        return time.monotonic()

    def cost_s(self, settings: Sequence[Setting], *, fresh: bool) -> float:
        seconds = 0.0
        places: dict[Hashable, float] = {}
        for setting in (settings := [s for s in settings if not self._has_failed(s)]):
            item = self._items[setting]
            new, unprepared = self._pool.lacks(setting, fresh=fresh)
            places |= dict.fromkeys(new, self._durations.of(Step.START, item))
            if unprepared:
                seconds += sum(self._durations.of(s, item) for s in (Step.REFERENCE, Step.PREPARE))
        # Workers start side by side.
        seconds += max(max(places.values(), default=0.0), sum(places.values()) / self._cores)
        for values, group in self._grouping.by_values(settings).items():
            seconds += self._timing_s(group, fresh)
            seconds += 0.0 if values == self._applied else self._switch.cost_s
        return seconds

    def take(
        self, settings: Sequence[Setting], *, fresh: bool, until_s: float
    ) -> dict[Setting, Figures | None]:
        asked = list(dict.fromkeys(settings))
        done: set[Setting] = set()
        too_slow: set[Setting] = set()
        for setting in asked:
            if not self._has_failed(setting) and (refusal := self._grouping.refusal(setting)):
                self._tried(setting).add(refusal)
        while self.now() < until_s:
            waiting = [s for s in asked if s not in done | too_slow and not self._has_failed(s)]
            if not waiting:
                break
            group = self._grouping.next_group(waiting, self._applied, fresh=fresh)
            entrants = self._take_together(group, fresh, until_s)
            # A served rate rests on the times of the smaller batches, so those are recorded first.
            entrants.sort(key=lambda each: each.setting.batch)
            done |= {each.setting for each in entrants if self._record(each, fresh)}
            too_slow |= {each.setting for each in entrants if each.too_slow}
        failed = [setting for setting in asked if self._has_failed(setting)]
        self.drop([*failed, *too_slow])
        return {s: self._log[s].figures for s in asked if s in done} | dict.fromkeys(failed)

    def drop(self, settings: Sequence[Setting]) -> None:
        for setting in settings:
            self._pool.free(setting)

    def sizes(self, setting: Setting) -> dict[int, Item]:
        """The batches whose times gave its `served_per_s`."""
        return {each.batch: self._items[each] for each in self._figure_maker.sizes(setting)}

    def start_s(self, setting: Setting) -> float:
        """About how long `serving` takes, with preparing the calls of all its sizes."""
        preparing = (self._durations.of(Step.PREPARE, i) for i in self.sizes(setting).values())
        starting_s = self._durations.of(Step.START, self._items[setting])
        return starting_s + sum(preparing) + self._switch.cost_s

    @contextmanager
    def serving(self, setting: Setting) -> Iterator[list[CaseWorker]]:
        """A fresh, pinned worker for each instance, and no other. Raises `CaseFailed`."""
        self.close()
        self._apply(setting)
        try:
            instances = self._pool.instances(setting, fresh=True)
            started(instances)
            yield [each.pooled.worker for each in instances]
        finally:
            self.close()

    def close(self) -> None:
        """End every worker. Later trials start others."""
        self._pool.close()
        self._runner.compute_references()

    def _has_failed(self, setting: Setting) -> bool:
        return setting in self._log and self._log[setting].failed

    def _tried(self, setting: Setting) -> Tried:
        if setting not in self._log:
            self._log[setting] = Tried(setting, self._items[setting], self._plan.run)
        return self._log[setting]

    def _apply(self, setting: Setting) -> None:
        self._switch.apply(setting.options)
        self._applied = self._grouping.values(setting)
        if self._applied and self._applied not in self._limits:
            self._limits[self._applied] = read_limits()

    def _coverage(self, setting: Setting) -> Coverage:
        return self._plan.coverage.get(self._items[setting].target.name) or Coverage()

    def _is_metered(self, setting: Setting, fresh: bool) -> bool:
        coverage = self._coverage(setting)
        if coverage.own is None:
            return False
        wanted = (fresh or bool(self._switch.names)) and coverage.seconds <= _QUICK_SENSOR_S
        return wanted or self._figure_maker.needs_power(setting)

    def _lengths(self, setting: Setting, fresh: bool) -> Lengths | None:
        sensor = self._coverage(setting).lengths if self._is_metered(setting, fresh) else None
        return lengths_of(self._items[setting], sensor)

    def _timing_s(self, settings: Sequence[Setting], fresh: bool) -> float:
        calls_s = [self._durations.of(Step.CALL, self._items[s]) for s in settings]
        lengths = [self._lengths(setting, fresh) for setting in settings]
        planned_s = contest_seconds(calls_s, final=fresh) + sum(
            map(finishing_seconds, calls_s, lengths)
        )
        return planned_s + len(settings) * self._durations.beside_turns_s

    def _take_together(
        self, group: Sequence[Setting], fresh: bool, until_s: float
    ) -> list[Entrant]:
        """One that has no outcome, and was not too slow, is to go again."""
        self._apply(group[0])
        if group[0] in self._grouping.apart:
            self.close()
        self._pool.make_room(group, fresh=fresh)
        entrants = [
            Entrant(
                setting,
                self._items[setting],
                self._pool.instances(setting, fresh=fresh),
                self._lengths(setting, fresh),
                has_sensor=self._coverage(setting).own is not None,
                metered=self._is_metered(setting, fresh),
            )
            for setting in group
        ]
        for each in entrants:
            each.crowded = not self._pool.is_alone(each.instances)
        try:
            self._prepare_all(entrants, fresh, until_s)
            self._pool.end_unstarted()
            ready = [each for each in entrants if each.ready]
            # If a crash took a rival's worker, all go again, so that they still take turns.
            if ready and all(each.outcome or each.ready or each.too_slow for each in entrants):
                self._time(ready, fresh, until_s)
        finally:
            for each in entrants if fresh else ():
                self._pool.end(each.instances)
        return entrants

    def _prepare_all(self, entrants: Sequence[Entrant], fresh: bool, until_s: float) -> None:
        """The quickest first. None may take the time that those before it need for their turns."""
        costs_s = {each: self.cost_s([each.setting], fresh=fresh) for each in entrants}
        if fresh and len(entrants) > 1 and all(map(_prepares_beside_others, entrants)):
            until_s = self._deadline_s(entrants, sum(costs_s.values()), fresh, until_s)
            self._preparer.prepare_together(sorted(entrants, key=costs_s.__getitem__), until_s)
            return
        for entrant in sorted(entrants, key=costs_s.__getitem__):
            if entrant.ready:
                entrant.call_s = self._durations.of(Step.CALL, entrant.item)
            elif all(each.pooled.worker.alive for each in entrant.instances):
                ready = [each for each in entrants if each.ready]
                deadline_s = self._deadline_s(ready, costs_s[entrant], fresh, until_s)
                self._preparer.prepare(entrant, deadline_s)

    def _deadline_s(
        self, to_time: Sequence[Entrant], expected_s: float, fresh: bool, until_s: float
    ) -> float:
        """When a preparation is given up, so that those entrants still get their turns."""
        timing_s = self._timing_s([each.setting for each in to_time], fresh) if to_time else 0.0
        left_s = until_s - self.now() - timing_s
        # It may have hung. The first is waited for, since the rest may need its conversion.
        if any(tried.figures for tried in self._log.values()):
            left_s = min(left_s, max(left_s / 2, _PATIENCE * expected_s))
        return self.now() + left_s

    def _time(self, entrants: Sequence[Entrant], fresh: bool, until_s: float) -> None:
        hosts = any(e.metered and self._coverage(e.setting).counts_host for e in entrants)
        busy = (
            e.item.threads * len(e.instances) if e.setting.device == "cpu" else 1 for e in entrants
        )
        look_back = watch_surroundings(None if hosts else max(busy), in_worker=False)
        due_s = self.now() + self._timing_s([each.setting for each in entrants], fresh)
        with self._runner.until(until_s):
            last_s = until_s - len(entrants) * self._durations.beside_turns_s
            contest(entrants, self._runner.metering, last_s, final=fresh)
        if due_s < until_s and all(each.outcome and each.outcome.round for each in entrants):
            self._durations.learn_lateness((self.now() - due_s) / len(entrants))
        cautions = look_back()
        for each in entrants:
            if each.outcome and each.outcome.round:
                each.outcome = replace(each.outcome, warnings=(*each.outcome.warnings, *cautions))
            elif each.outcome and each.outcome.status != Status.WRONG and self._runner.out_of_time:
                each.outcome = None

    def _record(self, entrant: Entrant, fresh: bool) -> bool:
        """Whether it got figures."""
        setting, outcome = entrant.setting, entrant.outcome
        if outcome is None:
            return False
        if setting not in self._grouping.apart and _may_be_blameless(
            entrant.item, outcome, entrant.crowded
        ):
            self._grouping.apart.add(setting)
            return False
        tried = self._tried(setting)
        tried.add(outcome, fresh=fresh)
        if outcome.round is None:
            tried.excluded = UNCHECKED if outcome.reason == UNCHECKED else None
            return False
        self._durations.learn(Step.CALL, entrant.item, outcome.round.median_s)
        tried.service_s = entrant.service_s
        tried.limits = self._limits.get(self._grouping.values(setting))
        tried.snippet = replace(
            self._preparer.snippet(entrant.item),
            cores=tuple(filter(None, (each.pooled.cores for each in entrant.instances))),
            machine={name: setting.options[name] for name in sorted(self._switch.names)},
        )
        tried.figures = self._figure_maker.figures(setting, outcome)
        return True


def _prepares_beside_others(entrant: Entrant) -> bool:
    """An accelerator tunes its kernels by timing them, and users' set-ups may share a file."""
    return entrant.setting.device == "cpu" and not entrant.item.case.own_code


def _may_be_blameless(item: Item, outcome: Outcome, crowded: bool) -> bool:
    """Others may have held the memory that it lacked, or a port that the user's set-up opens."""
    if outcome.status == Status.OUT_OF_MEMORY:
        return crowded
    return outcome.killed or (crowded and item.case.own_code and outcome.status == Status.ERROR)
