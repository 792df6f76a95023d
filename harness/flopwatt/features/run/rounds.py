"""Carries out a run: one worker at a time, and a fresh one for each target and round."""

import time
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.case_worker import CaseFailed, CaseWorker
from flopwatt.core.runner.planning import Plan
from flopwatt.core.runner.results import RoundResults, retried
from flopwatt.core.runner.runner import Runner
from flopwatt.features.run.forecast import Forecast, RunProgress
from flopwatt.features.run.rivals import Rivals
from flopwatt.features.run.schedule import Stage, one_round, schedule
from flopwatt.features.run.tasks import MeasureRound, ProfileRound
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run

# Calls that wait for the profiler keep their data, and must leave room for the next case.
_HELD_CALLS = 32
_HELD_SHARE = 0.1
# For a device that shares the host's memory.
_HELD_BYTES = 2**29


# Asked once the plan's rounds are done, and after each further round: the groups to measure once
# more. The run ends when there are none.
MoreRounds = Callable[[Sequence[Result], Forecast], Sequence[Rivals]]


def execute(
    plan: Plan,
    on_progress: Callable[[RunProgress], None] = lambda _: None,
    more: MoreRounds = lambda *_: (),
) -> Run:
    """The finished run. However this ends, the run file holds all that was measured."""
    if plan.run.complete:
        return plan.run
    results, forecast = RoundResults(plan.run, plan.items, plan.ratings), Forecast(plan)

    def stages() -> Iterator[Stage]:
        yield from schedule(plan)
        number = max([plan.rounds, *(len(result.rounds) for result in plan.run.results)])
        while groups := more(results.all(), forecast):
            number += 1
            further = one_round(number, [tuple(filter(results.is_open, g)) for g in groups])
            forecast.expect(further)
            yield from further

    def report(stage: Stage, item: Item, result: Result | None) -> None:
        on_progress(
            RunProgress(
                done=forecast.done,
                total=forecast.total,
                round=stage.round,
                rounds=max(plan.rounds, stage.round),
                seconds_left=forecast.seconds_left,
                item=item,
                result=result,
            )
        )

    with Runner(plan, results.all) as runner:
        worker = _RoundWorker(runner, results)
        for stage in stages():
            targets = list({item.target.name: item.target for item in stage.items}.values())
            for target in targets[::-1] if stage.backwards else targets:
                forecast.started(target, plan.startup_s.get(target.backend, 0.0))
                for item in filter(results.is_open, stage.items):
                    if item.target.name != target.name:
                        continue
                    report(stage, item, None)
                    outcome, seconds = worker.measure(item)
                    result = results.add(item, outcome)
                    forecast.finished(item, seconds, last=not result.ok)
                    runner.save_if_due()
                    report(stage, item, result)
                runner.compute_references()
                worker.finish()
    return runner.run


class _RoundWorker:
    """The current worker. It is replaced when it fails, or when the next item needs a fresh one."""

    def __init__(self, runner: Runner, results: RoundResults) -> None:
        self._runner, self._results = runner, results
        self._worker: CaseWorker | None = None
        self._last: Item | None = None
        # What the worker has timed, and the items among those that wait for the profiler.
        self._timed: list[Item] = []
        self._held: list[tuple[Item, ProfileRound]] = []

    def measure(self, item: Item) -> tuple[Outcome, float]:
        """The outcome, and the seconds that another round of it would take."""
        outcome, seconds = self._attempt(item)
        if self._results.deserves_retry(item, outcome):
            outcome, seconds = self._attempt(item)
            outcome = retried(outcome)
        self._runner.code.check_round(failed=outcome.round is None)
        return outcome, seconds

    def _attempt(self, item: Item) -> tuple[Outcome, float]:
        if not self._fits(item):
            self.finish()
        coverage = self._runner.metering.begin(item.target)
        worker = self._worker = self._worker or self._runner.open([item])[0]
        self._last, key, lengths = item, len(self._held), coverage.lengths
        try:
            preparation = worker.preparation(item, key)
            began = time.monotonic()
            # The time that a slow sensor needs does not count towards the time-out.
            sensor_s = lengths.ramp_s + lengths.window_s if lengths else 0
            task = MeasureRound(key, lengths, coverage.counts_host)
            outcome = worker.ask_after(preparation, task, sensor_s)
        except CaseFailed as failure:
            return failure.outcome, 0.0
        assert outcome.round is not None
        self._timed.append(item)
        if outcome.held:
            self._held.append((item, ProfileRound(key, outcome.round.median_s)))
        outcome = self._runner.metering.finish(item.target, outcome)
        if worker.shared:
            outcome = replace(outcome, warnings=(*outcome.warnings, Caution.SHARED_DEVICE))
        return outcome, time.monotonic() - began

    def finish(self) -> None:
        """Profile the calls that the worker holds, and end it."""
        worker = self._worker
        if worker is None:
            return
        for item, task in self._held:
            if not worker.alive:
                break
            try:
                profile = worker.ask(task)
            except CaseFailed as failure:
                profile = f"the profiler failed: {failure.outcome.reason}"
            self._results.add_profile(item, profile)
        worker.close()
        if self._timed and self._runner.was_shared(worker):
            for item in self._timed:
                self._results.add_caution(item, Caution.SHARED_DEVICE)
        self._worker, self._timed, self._held = None, [], []

    def _fits(self, item: Item) -> bool:
        """Whether the current worker can measure `item` too."""
        if not (self._worker and self._worker.alive and self._last):
            return False
        if _settings(item) != _settings(self._last):
            return False
        held = [each for each, _ in self._held]
        # How much memory a call of the user's own code holds is not known.
        if any(each.case.own_code for each in held):
            return False
        own = item.target.device.memory_bytes
        room = _HELD_BYTES if own is None else own * _HELD_SHARE
        needed = sum(each.case.memory_bytes * each.copies for each in (*held, item))
        return not held or (len(held) < _HELD_CALLS and needed <= room)


def _settings(item: Item) -> object:
    """Equal for items that may share a process. The user's code may change a runtime's settings."""
    case = item.case
    return item.threads, (case.file, case.workload) if case.own_code else None
