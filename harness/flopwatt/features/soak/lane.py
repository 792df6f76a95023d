"""The parent's handle on one device's worker. A thread waits for it, so none waits for another."""

import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.workers.messages import BeginSoak, NextStep, PrepareSoak
from flopwatt.core.workers.worker import HERE, Worker, WorkerFailed
from flopwatt.features.soak.choice import Seat
from flopwatt.features.soak.loop import LONGEST_STRETCH_S, Entry, Step
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Status

# The worker has this many questions in hand, so its load goes on through minutes of the
# parent's silence. Its answers to them fit in a pipe.
_AHEAD = 300


@dataclass(frozen=True)
class Prepared:
    """`item` is ready, or else this is the lane's last word."""

    item: Item
    entry: Entry


@dataclass(frozen=True)
class Refused:
    """The next candidate is tried."""

    item: Item
    reason: str | None


# An `Outcome` is the failure of a worker under load. An exception is a bug of ours.
News = Prepared | Refused | Step | Outcome | Exception


class Lane:
    def __init__(
        self,
        seat: Seat,
        reference: Callable[[Case], bytes],
        timeout_s: float,
        news: "queue.SimpleQueue[tuple[Lane, News]]",
    ) -> None:
        self._seat, self._reference, self._timeout_s, self._news = seat, reference, timeout_s, news
        self._worker: Worker | None = None
        self._closed = False
        self._lock = threading.Lock()

    def prepare(self) -> None:
        self._in_thread(self._prepare)

    def begin(self, start_s: float, duration_s: float) -> None:
        assert self._worker is not None
        self._worker.send(BeginSoak(start_s, duration_s))
        for _ in range(_AHEAD):
            self._worker.send(NextStep())
        self._in_thread(self._follow)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._worker is not None:
            self._worker.close()

    def _in_thread(self, work: Callable[[], News]) -> None:
        def until_done() -> None:
            try:
                self._news.put((self, work()))
            except Exception as error:
                self._news.put((self, error))

        threading.Thread(target=until_done, daemon=True).start()

    def _prepare(self) -> News:
        *earlier, final = self._seat.candidates
        for item in earlier:
            entry = self._try(item)
            if entry.outcome.status != Status.UNSUPPORTED:
                return Prepared(item, entry)
            self._news.put((self, Refused(item, entry.outcome.reason)))
        return Prepared(final, self._try(final))

    def _try(self, item: Item) -> Entry:
        try:
            reference = self._reference(item.case)
            with self._lock:
                if self._closed:
                    raise WorkerFailed(Status.ERROR, "the soak has ended")
                # Each backend and device needs an environment of its own.
                worker = HERE.start(self._seat.threads, item.target.device.environment)
                self._worker = worker
            question = PrepareSoak(item, self._seat.threads, reference)
            entry = worker.ask(question, Entry, self._timeout_s)
        except (WorkerFailed, UserError) as failure:
            entry = Entry(_outcome(failure))
        if entry.outcome.status != Status.OK and self._worker is not None:
            self._worker.close()
        return entry

    def _follow(self) -> News:
        worker, timeout_s = self._worker, self._timeout_s + 2 * LONGEST_STRETCH_S
        assert worker is not None
        try:
            worker.receive(bool, timeout_s)
            while not (step := worker.receive(Step, timeout_s)).last:
                worker.send(NextStep())
                self._news.put((self, step))
        except (WorkerFailed, UserError) as failure:
            return _outcome(failure)
        return step


def _outcome(failure: WorkerFailed | UserError) -> Outcome:
    if isinstance(failure, UserError):  # a workload's file was removed or broken meanwhile
        return Outcome(status=Status.ERROR, reason=failure.cause)
    return Outcome(status=failure.status, reason=failure.reason)
