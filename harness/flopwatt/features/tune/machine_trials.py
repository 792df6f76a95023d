"""Trials on this machine: which settings can take turns, preparing them, and their failures."""

import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.surroundings import watch_surroundings
from flopwatt.core.measure.sustain import Lengths
from flopwatt.core.plan.memory import bytes_together
from flopwatt.core.plan.records import Item
from flopwatt.core.power.coverage import Coverage
from flopwatt.core.runner.case_worker import CaseFailed, CaseWorker
from flopwatt.core.runner.machine import available_memory
from flopwatt.core.runner.planning import Plan
from flopwatt.core.runner.runner import Runner
from flopwatt.features.run import apart
from flopwatt.features.tune.contest import (
    Entrant,
    contest,
    contest_seconds,
    finishing_seconds,
    lengths_of,
)
from flopwatt.features.tune.cores import Pin
from flopwatt.features.tune.durations import Durations, Step
from flopwatt.features.tune.figures import Reckoner
from flopwatt.features.tune.instance_tasks import Resume, WarmUp
from flopwatt.features.tune.pool import Pool, ask_all, awake, excludes
from flopwatt.features.tune.read_back import Limits, read_limits
from flopwatt.features.tune.search_goal import Goal
from flopwatt.features.tune.snippets_task import Describe
from flopwatt.features.tune.switching import Switch
from flopwatt.features.tune.tried import Tried
from flopwatt.schema.costs import Costs
from flopwatt.schema.result import Identity, Status
from flopwatt.schema.tune import Figures, Setting, Snippet

UNCHECKED = "its outputs cannot be checked, since it has no reference"
# Where the objective needs no energy, a slower sensor would take too much of the budget.
_QUICK_SENSOR_S = 3.0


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
        self._serve = goal.p99_s is not None
        self._reckoner = Reckoner(plan.run, items, goal, costs, log)
        self._pool, self._durations = Pool(runner, items), Durations(plan.startup_s)
        # Read while there is no worker.
        self._memory_bytes = available_memory()
        self._cores = plan.run.machine.usable_cores or 1
        # Those that take no turns with others, since they failed beside them.
        self._apart: set[Setting] = set()
        # The values of --setting that are in force.
        self._applied: tuple[str, ...] | None = None
        # What the drivers said when each were first in force.
        self._limits: dict[tuple[str, ...], Limits] = {}
        # By the item and its threads, since settings that differ in no more share a call.
        self._snippets: dict[tuple[Identity, int], Snippet] = {}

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
        for values, group in self._by_values(settings).items():
            seconds += self._timing_s(group, fresh) + self._switch.cost_s * (
                values != self._applied
            )
        return seconds

    def take(
        self, settings: Sequence[Setting], *, fresh: bool, until_s: float
    ) -> dict[Setting, Figures | None]:
        asked, done = list(dict.fromkeys(settings)), set()
        for setting in asked:
            if not self._has_failed(setting) and (refusal := self._refusal(setting)):
                self._tried(setting).add(refusal)
        while self.now() < until_s:
            waiting = [s for s in asked if s not in done and not self._has_failed(s)]
            if not waiting:
                break
            entrants, late = self._take_together(self._next_group(waiting, fresh), fresh, until_s)
            done |= {each.setting for each in entrants if self._record(each, fresh)}
            if late:
                break
        failed = [setting for setting in asked if self._has_failed(setting)]
        self.drop(failed)
        return {s: self._log[s].figures for s in asked if s in done} | dict.fromkeys(failed)

    def drop(self, settings: Sequence[Setting]) -> None:
        for setting in settings:
            self._pool.free(setting)

    def sizes(self, setting: Setting) -> dict[int, Item]:
        """The batches whose times gave its `served_per_s`."""
        return {each.batch: self._items[each] for each in self._reckoner.sizes(setting)}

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
            self._pool.started(instances)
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

    def _refusal(self, setting: Setting) -> Outcome | None:
        item = self._items[setting]
        if item.skip is not None:
            return Outcome(status=item.skip_status, reason=item.skip)
        if setting.instances > 1 and item.target.device.exclusive:
            return Outcome(status=Status.UNSUPPORTED, reason=apart.EXCLUSIVE)
        if setting.instances > 1 and not self._fit([setting]):
            reason = f"memory is too short for {setting.instances} instances"
            return Outcome(status=Status.SKIPPED, reason=reason)
        return None

    def _fit(self, settings: Sequence[Setting]) -> bool:
        held = [self._items[s] for s in settings for _ in range(s.instances)]
        return apart.fits(bytes_together(held), self._memory_bytes)

    def _values(self, setting: Setting) -> tuple[str, ...]:
        return tuple(setting.options[name] for name in sorted(self._switch.names))

    def _by_values(self, settings: Sequence[Setting]) -> dict[tuple[str, ...], list[Setting]]:
        groups: dict[tuple[str, ...], list[Setting]] = {}
        for setting in settings:
            groups.setdefault(self._values(setting), []).append(setting)
        return groups

    def _apply(self, setting: Setting) -> None:
        self._switch.apply(setting.options)
        self._applied = self._values(setting)
        if self._applied and self._applied not in self._limits:
            self._limits[self._applied] = read_limits()

    def _next_group(self, waiting: Sequence[Setting], fresh: bool) -> list[Setting]:
        """As many as can take turns. The values in force go first, which saves a change."""
        groups = self._by_values(waiting)
        first, *others = groups.get(self._applied or ()) or next(iter(groups.values()))
        group = [first]
        for setting in () if first in self._apart else others:
            more = [*group, setting]
            if (
                setting not in self._apart
                and not any(self._clash(setting, each, fresh) for each in group)
                and sum(each.instances for each in more) <= apart.MOST_WORKERS
                and self._fit(more)
            ):
                group = more
        return group

    def _clash(self, a: Setting, b: Setting, fresh: bool) -> bool:
        first, second = self._items[a], self._items[b]
        one_worker = self._pool.places(a, fresh=fresh) == self._pool.places(b, fresh=fresh)
        return excludes(first, second) and (first.case.own_code or not one_worker)

    def _coverage(self, setting: Setting) -> Coverage:
        return self._plan.coverage.get(self._items[setting].target.name) or Coverage()

    def _is_metered(self, setting: Setting, fresh: bool) -> bool:
        coverage = self._coverage(setting)
        if coverage.own is None:
            return False
        wanted = (fresh or bool(self._switch.names)) and coverage.seconds <= _QUICK_SENSOR_S
        return wanted or self._reckoner.needs_power(setting)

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
    ) -> tuple[list[Entrant], bool]:
        """One with no outcome is to go again. Also says whether there is no time for that."""
        self._apply(group[0])
        if group[0] in self._apart:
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
            late = self._prepare_all(entrants, fresh, until_s)
            self._pool.end_unstarted()
            ready = [each for each in entrants if each.ready]
            # If a crash took a rival's worker, all go again, so that they still take turns.
            if ready and (late or all(each.outcome or each.ready for each in entrants)):
                self._time(ready, fresh, until_s)
        finally:
            for each in entrants if fresh else ():
                self._pool.end(each.instances)
        return entrants, late

    def _prepare_all(self, entrants: Sequence[Entrant], fresh: bool, until_s: float) -> bool:
        """The quickest first. Says whether it stopped, to leave those the time for their turns."""
        for entrant in sorted(entrants, key=lambda e: self.cost_s([e.setting], fresh=fresh)):
            ready = [each.setting for each in entrants if each.ready and each is not entrant]
            if entrant.ready:
                entrant.call_s = self._durations.of(Step.CALL, entrant.item)
            elif all(each.pooled.worker.alive for each in entrant.instances):
                deadline_s = until_s - (self._timing_s(ready, fresh) if ready else 0.0)
                if self.now() >= deadline_s:
                    return True
                with self._runner.until(deadline_s):
                    try:
                        self._prepare(entrant)
                    except CaseFailed as failure:
                        entrant.outcome = None if self._runner.out_of_time else failure.outcome
                if self._runner.out_of_time:
                    return True
        return False

    def _prepare(self, entrant: Entrant) -> None:
        item, first = entrant.item, entrant.instances[0].pooled.worker
        lacking = [each for each in entrant.instances if not each.ready]
        with self._step(Step.REFERENCE, item):
            task = first.preparation(item, serve=self._serve)
        if start_s := self._pool.started(entrant.instances):
            self._durations.learn(Step.START, item, start_s)
        with self._step(Step.PREPARE, item), awake(lacking):
            # On an accelerator a runtime tunes its kernels, which another instance would disturb.
            for some in [lacking] if entrant.setting.device == "cpu" else [[e] for e in lacking]:
                checks = ask_all(some, lambda each: replace(task, key=each.key))
            if checks[0].ran and checks[0].ran.unchecked:
                raise CaseFailed(replace(checks[0], status=Status.SKIPPED, reason=UNCHECKED))
            if (call := (item.identity, item.threads)) not in self._snippets:
                (self._snippets[call],) = ask_all(lacking[:1], lambda each: Describe(each.key))
            ask_all(lacking, lambda each: Resume(each.key))
            entrant.call_s = max(ask_all(lacking, lambda each: WarmUp(each.key)))
            # By now a runtime has started its threads, and may have placed them elsewhere.
            ask_all([e for e in lacking if e.pooled.cores], lambda each: Pin(each.pooled.cores))
        for each in lacking:
            each.pooled.warm.add(each.key)
        self._durations.learn(Step.CALL, item, entrant.call_s)

    @contextmanager
    def _step(self, step: Step, item: Item) -> Iterator[None]:
        began = self.now()
        try:
            yield
        except CaseFailed:
            if self._runner.out_of_time:
                self._durations.cut_short(step, item, self.now() - began)
            raise
        self._durations.learn(step, item, self.now() - began)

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
        if setting not in self._apart and _may_be_blameless(entrant.item, outcome, entrant.crowded):
            self._apart.add(setting)
            return False
        tried = self._tried(setting)
        tried.add(outcome, fresh=fresh)
        if outcome.round is None:
            tried.excluded = UNCHECKED if outcome.reason == UNCHECKED else None
            return False
        self._durations.learn(Step.CALL, entrant.item, outcome.round.median_s)
        tried.service_s = entrant.service_s
        tried.limits = self._limits.get(self._values(setting))
        tried.snippet = replace(
            self._snippets.get((entrant.item.identity, entrant.item.threads), Snippet()),
            cores=tuple(filter(None, (each.pooled.cores for each in entrant.instances))),
            machine={name: setting.options[name] for name in sorted(self._switch.names)},
        )
        tried.figures = self._reckoner.figures(setting, outcome)
        return True


def _may_be_blameless(item: Item, outcome: Outcome, crowded: bool) -> bool:
    """Others may have held the memory that it lacked, or a port that the user's set-up opens."""
    if outcome.status == Status.OUT_OF_MEMORY:
        return crowded
    return outcome.killed or (crowded and item.case.own_code and outcome.status == Status.ERROR)
