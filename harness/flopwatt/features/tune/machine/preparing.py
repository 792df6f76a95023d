"""Makes a setting ready to be timed: its reference, its workers, its first check and warm-up."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.case_worker import CaseFailed
from flopwatt.core.runner.held import Prepare
from flopwatt.core.runner.runner import Runner
from flopwatt.features.tune.machine.contest import Entrant
from flopwatt.features.tune.machine.cores import Pin
from flopwatt.features.tune.machine.durations import Durations, Step
from flopwatt.features.tune.machine.instance_tasks import Resume, WarmUp
from flopwatt.features.tune.machine.pool import (
    Instance,
    ask_all,
    awake,
    receive_all,
    send_all,
    started,
)
from flopwatt.features.tune.machine.snippets_task import Describe
from flopwatt.schema.result import Identity, Status
from flopwatt.schema.tune import Snippet

UNCHECKED = "its outputs cannot be checked, since it has no reference"


class Preparer:
    def __init__(self, runner: Runner, durations: Durations, *, serve: bool) -> None:
        """With `serve`, each call is a whole request."""
        self._runner, self._durations, self._serve = runner, durations, serve
        # By the item and its threads, since settings that differ in no more share a call.
        self._snippets: dict[tuple[Identity, int], Snippet] = {}

    def snippet(self, item: Item) -> Snippet:
        return self._snippets.get((item.identity, item.threads), Snippet())

    def prepare(self, entrant: Entrant, until_s: float) -> None:
        """Afterwards it is ready, or has failed, or is `too_slow`."""
        if time.monotonic() >= until_s:
            entrant.too_slow = True
            return
        lacking = [each for each in entrant.instances if not each.ready]
        with self._runner.until(until_s), self._failing(entrant):
            task = self._start(entrant)
            with self._step(Step.PREPARE, entrant.item), awake(lacking):
                # On an accelerator a runtime tunes its kernels, which another would disturb.
                on_cpu = entrant.setting.device == "cpu"
                for some in [lacking] if on_cpu else [[each] for each in lacking]:
                    _require_check(ask_all(some, task))
                self._warm_up(entrant, lacking)

    def prepare_together(self, entrants: Sequence[Entrant], until_s: float) -> None:
        """For those on a CPU with new workers of their own. Only the warm-ups go one by one."""
        with self._runner.until(until_s):
            tasks, checked = {}, []
            for entrant in entrants:
                with self._failing(entrant):
                    tasks[entrant] = self._start(entrant)
            sent = {entrant: send_all(entrant.instances, task) for entrant, task in tasks.items()}
            for entrant, waiting in sent.items():
                with self._failing(entrant), awake(entrant.instances):
                    _require_check(receive_all(waiting))
                    checked.append(entrant)
            for entrant in checked:
                with self._failing(entrant), awake(entrant.instances):
                    self._warm_up(entrant, entrant.instances)

    def _start(self, entrant: Entrant) -> Callable[[Instance], Prepare]:
        """Wait for its reference and its workers. Gives the task that prepares an instance."""
        item, first = entrant.item, entrant.instances[0].pooled.worker
        with self._step(Step.REFERENCE, item):
            task = first.preparation(item, serve=self._serve)
        if start_s := started(entrant.instances):
            self._durations.learn(Step.START, item, start_s)
        return lambda each: replace(task, key=each.key)

    def _warm_up(self, entrant: Entrant, instances: Sequence[Instance]) -> None:
        item = entrant.item
        if (call := (item.identity, item.threads)) not in self._snippets:
            (self._snippets[call],) = ask_all(instances[:1], lambda each: Describe(each.key))
        ask_all(instances, lambda each: Resume(each.key))
        entrant.call_s = max(ask_all(instances, lambda each: WarmUp(each.key)))
        # By now a runtime has started its threads, and may have placed them elsewhere.
        ask_all([e for e in instances if e.pooled.cores], lambda each: Pin(each.pooled.cores))
        for each in instances:
            each.pooled.warm.add(each.key)
        self._durations.learn(Step.CALL, item, entrant.call_s)

    @contextmanager
    def _failing(self, entrant: Entrant) -> Iterator[None]:
        try:
            yield
        except CaseFailed as failure:
            entrant.too_slow = self._runner.out_of_time
            entrant.outcome = None if entrant.too_slow else failure.outcome

    @contextmanager
    def _step(self, step: Step, item: Item) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except CaseFailed:
            if self._runner.out_of_time:
                self._durations.cut_short(step, item, time.monotonic() - began)
            raise
        self._durations.learn(step, item, time.monotonic() - began)


def _require_check(checks: Sequence[Outcome]) -> None:
    if checks[0].ran and checks[0].ran.unchecked:
        raise CaseFailed(replace(checks[0], status=Status.SKIPPED, reason=UNCHECKED))
