"""Measures a stage of a round: the rivals that can take turns, then the rest, target by target."""

import time
from collections.abc import Callable, Sequence
from itertools import count

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.timing import CPU_SAMPLE_S, RIVAL_SAMPLE_S
from flopwatt.core.plan.memory import bytes_together
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.machine import available_memory
from flopwatt.core.runner.planning import Plan
from flopwatt.core.runner.results import RoundResults, retried
from flopwatt.core.runner.runner import Runner
from flopwatt.features.run import apart
from flopwatt.features.run.forecast import Forecast
from flopwatt.features.run.in_turns import clashing, measure_in_turns, measured_apart, prepare_each
from flopwatt.features.run.rivals import rivals
from flopwatt.features.run.schedule import Stage, shares_cpu
from flopwatt.features.run.workers import StageWorkers, group_key
from flopwatt.schema.result import Identity, Result, Status

Outcomes = dict[Identity, Outcome]


class StageMeasurer:
    def __init__(
        self,
        plan: Plan,
        runner: Runner,
        results: RoundResults,
        forecast: Forecast,
        report: Callable[[int, Item, Result | None], None],
    ) -> None:
        self._runner, self._results = runner, results
        self._forecast, self._report = forecast, report
        on_cpu = [[i for i in group if i.target.device.kind == "cpu"] for group in rivals(plan)]
        self._cpu_rivals = {item.identity: group for group in on_cpu for item in group}
        used = (each.group or 0 for result in plan.run.results for each in result.rounds)
        self._group_numbers = count(max(used, default=0) + 1)
        # Why an item takes no turns. What was found in one round is not tried again in the next.
        self._apart: dict[Identity, str] = {}

    def measure(self, stage: Stage) -> None:
        self._stage = stage
        self._workers = StageWorkers(self._runner, self._results, self._forecast.started)
        # Read while there is no worker.
        self._available_bytes = available_memory()
        alone: dict[str, list[Item]] = {item.target.name: [] for item in stage.items}
        for group in stage.groups:
            items = list(filter(self._results.is_open, group))
            measured = self._take_turns(items[::-1] if stage.backwards else items)
            for item in items:
                if item.identity not in measured:
                    alone[item.target.name].append(item)
        # Each change of the thread count or the group starts a new worker.
        waiting = [
            sorted(items, key=lambda i: (i.threads, group_key(i)), reverse=stage.backwards)
            for items in alone.values()
            if items
        ]
        while waiting:
            self._keep_workers_for(waiting)
            for item in waiting.pop(-1 if stage.backwards else 0):
                self._measure([item], self._attempt_alone)
        self._runner.compute_references()
        self._workers.close()

    def _take_turns(self, items: Sequence[Item]) -> Outcomes:
        """Those that get no outcome are still to be measured."""
        items = [item for item in items if item.identity not in self._apart]
        if len(items) < 2 or not shares_cpu(items[0]):
            return {}
        if reason := apart.why_apart(items, self._available_bytes):
            self._apart |= {item.identity: reason for item in items}
            return {}
        idle = self._workers.idle_beside(items)
        if _uses_own_code(items) or not self._fits(items, idle):
            self._workers.close(but=items)
        return self._measure(items, self._attempt_in_turns)

    def _keep_workers_for(self, waiting: Sequence[Sequence[Item]]) -> None:
        """A frozen worker saves its target a start, if there is surely room for it."""
        if self._workers.idle_beside([]):
            everything = [item for items in waiting for item in items]
            largest = max(everything, key=lambda item: bytes_together([item]))
            short = any(self._apart.get(i.identity) == apart.SHORT_OF_MEMORY for i in everything)
            unknown = short or _uses_own_code(everything)
            roomy = not unknown and self._fits([largest], len(waiting) - 1)
            self._workers.close(but=[items[0] for items in waiting] if roomy else [])

    def _fits(self, items: Sequence[Item], idle_workers: int) -> bool:
        return apart.fits(bytes_together(items, idle_workers), self._available_bytes)

    def _measure(
        self, items: Sequence[Item], attempt: Callable[[Sequence[Item]], Outcomes]
    ) -> Outcomes:
        """Add a round to each item that `attempt` gives an outcome."""
        self._report(self._stage.round, items[0], None)
        began = time.monotonic() - self._workers.setup_s
        outcomes = attempt(items)
        seconds = (time.monotonic() - self._workers.setup_s - began) / len(items)
        outcomes = self._with_retries(items, outcomes, attempt)
        if outcomes:
            self._runner.code.check_round(failed=not all(o.round for o in outcomes.values()))
        added = [
            (item, self._results.add(item, self._explained(item, outcome, outcomes)))
            for item in items
            if (outcome := outcomes.get(item.identity))
        ]
        self._runner.save_if_due()
        for item, result in added:
            self._forecast.finished(item, seconds, last=not result.ok)
            self._report(self._stage.round, item, result)
        return outcomes

    def _with_retries(
        self,
        items: Sequence[Item],
        outcomes: Outcomes,
        attempt: Callable[[Sequence[Item]], Outcomes],
    ) -> Outcomes:
        """A killed worker's rivals go again with it, since ratios are taken within a round."""
        judged = [(item, outcomes[item.identity]) for item in items if item.identity in outcomes]
        killed = {item.identity for item, o in judged if self._results.deserves_retry(item, o)}
        if not killed:
            return outcomes
        again = attempt([item for item, o in judged if o.round or item.identity in killed])
        kept = {key: outcome for key, outcome in outcomes.items() if key not in killed}
        return kept | {key: retried(o) if key in killed else o for key, o in again.items()}

    def _attempt_alone(self, items: Sequence[Item]) -> Outcomes:
        (item,) = items
        # Only its size kept it from turns, so it gets the time that it would have had in them.
        large = self._apart.get(item.identity) == apart.LARGE
        seconds = RIVAL_SAMPLE_S if large else CPU_SAMPLE_S
        return {item.identity: self._workers.measure_alone(item, seconds)}

    def _attempt_in_turns(self, items: Sequence[Item]) -> Outcomes:
        takers = self._workers.start(items)
        reason = prepare_each(takers)
        again = {taker.item.identity: apart.CLASH for taker in clashing(takers)}
        if reason:
            unfit = self._cpu_rivals if reason == apart.NO_FREEZING else [i.identity for i in items]
            self._apart |= dict.fromkeys(unfit, reason)
        else:
            measure_in_turns(takers, self._runner.metering, next(self._group_numbers))
        outcomes = {taker.item.identity: taker.outcome for taker in takers if taker.outcome}
        # Its rivals may have taken the memory that it lacked.
        starved = [key for key, each in outcomes.items() if each.status == Status.OUT_OF_MEMORY]
        again |= dict.fromkeys(starved, apart.SHORT_OF_MEMORY)
        self._apart |= again
        if reason or again:
            self._workers.close()
        return {key: outcome for key, outcome in outcomes.items() if key not in again}

    def _explained(self, item: Item, outcome: Outcome, beside: Outcomes) -> Outcome:
        """With the reason why it took no turns, if it still has a rival on the CPU."""
        others = [
            other
            for other in self._cpu_rivals.get(item.identity, ())
            if other.identity != item.identity
            and self._results.is_open(other)
            and (other.identity not in beside or beside[other.identity].round)
        ]
        if not others:
            return outcome
        if item.case.ranks or all(other.case.ranks for other in others):
            return measured_apart(outcome, apart.RANKS)
        exclusive = item.target.device.exclusive or all(o.target.device.exclusive for o in others)
        otherwise = apart.EXCLUSIVE if exclusive else apart.NO_RIVAL
        return measured_apart(outcome, self._apart.get(item.identity, otherwise))


def _uses_own_code(items: Sequence[Item]) -> bool:
    """If so, how much memory they take is not known."""
    return any(item.case.own_code for item in items)
