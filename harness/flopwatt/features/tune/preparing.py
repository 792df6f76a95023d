"""Makes a setting ready to be timed: its reference, its workers, its first check and warm-up."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from flopwatt.core.plan.records import Item
from flopwatt.core.runner.case_worker import CaseFailed
from flopwatt.core.runner.runner import Runner
from flopwatt.features.tune.contest import Entrant
from flopwatt.features.tune.cores import Pin
from flopwatt.features.tune.durations import Durations, Step
from flopwatt.features.tune.instance_tasks import Resume, WarmUp
from flopwatt.features.tune.pool import ask_all, awake, started
from flopwatt.features.tune.snippets_task import Describe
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
        with self._runner.until(until_s):
            try:
                self._prepare(entrant)
            except CaseFailed as failure:
                entrant.too_slow = self._runner.out_of_time
                entrant.outcome = None if entrant.too_slow else failure.outcome

    def _prepare(self, entrant: Entrant) -> None:
        item, first = entrant.item, entrant.instances[0].pooled.worker
        lacking = [each for each in entrant.instances if not each.ready]
        with self._step(Step.REFERENCE, item):
            task = first.preparation(item, serve=self._serve)
        if start_s := started(entrant.instances):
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
        began = time.monotonic()
        try:
            yield
        except CaseFailed:
            if self._runner.out_of_time:
                self._durations.cut_short(step, item, time.monotonic() - began)
            raise
        self._durations.learn(step, item, time.monotonic() - began)
