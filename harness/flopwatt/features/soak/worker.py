"""One device's worker in a soak. Each is waited for in its own thread, so none delays another."""

import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.case_worker import CaseFailed, CaseWorker
from flopwatt.features.soak.loop import LONGEST_STRETCH_S, NextStep, SoakStep, WarmedUp, WarmUpSoak
from flopwatt.schema.result import Status

# The worker is sent this many tasks in advance, so its load continues even if the parent stalls
# for minutes. Its answers to them fit in a pipe.
_AHEAD = 300


@dataclass(frozen=True)
class Chosen:
    """The result of preparing `item`. After a failure, no more messages follow."""

    item: Item
    warmed_up: WarmedUp


@dataclass(frozen=True)
class Refused:
    """The device does not support `item`, so its next candidate is tried."""

    item: Item
    reason: str | None


# An `Outcome` is the failure of a worker under load. An exception is a bug in flopwatt.
Message = Chosen | Refused | SoakStep | Outcome | Exception


class SoakWorker:
    def __init__(
        self, worker: CaseWorker, messages: "queue.SimpleQueue[tuple[SoakWorker, Message]]"
    ) -> None:
        self.worker, self._messages = worker, messages

    def prepare(self, candidates: Sequence[Item]) -> None:
        """Prepare the first that is supported. The worker was started for the first of them."""
        self._in_thread(lambda: self._choose(candidates))

    def begin(self, start_s: float, duration_s: float) -> None:
        task = NextStep(start_s, duration_s)
        for _ in range(_AHEAD):
            self.worker.send(task)
        self._in_thread(lambda: self._follow(task))

    def _in_thread(self, work: Callable[[], Message]) -> None:
        def until_done() -> None:
            try:
                self._messages.put((self, work()))
            except Exception as error:
                self._messages.put((self, error))

        threading.Thread(target=until_done, daemon=True).start()

    def _choose(self, candidates: Sequence[Item]) -> Chosen:
        for item in candidates:
            try:
                if item is not candidates[0]:
                    # Each backend needs an environment of its own.
                    self.worker.restart(item)
                warmed_up = self.worker.ask_after(self.worker.preparation(item), WarmUpSoak())
            except CaseFailed as failure:
                warmed_up = WarmedUp(failure.outcome)
            if warmed_up.outcome.status != Status.UNSUPPORTED or item is candidates[-1]:
                break
            self._messages.put((self, Refused(item, warmed_up.outcome.reason)))
        if warmed_up.outcome.status != Status.OK:
            self.worker.close()
        return Chosen(item, warmed_up)

    def _follow(self, task: NextStep) -> SoakStep | Outcome:
        try:
            while True:
                step = self.worker.receive(task, 2 * LONGEST_STRETCH_S)
                assert step is not None
                if step.last:
                    return step
                self.worker.send(task)
                self._messages.put((self, step))
        except CaseFailed as failure:
            return failure.outcome
