"""A worker that measures cases on one target, and the rule that turns a failure into an outcome."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from flopwatt.core.measure.outcome import LoadedModule, Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.held import Prepare
from flopwatt.core.workers.freezer import Freezer
from flopwatt.core.workers.protocol import WorkerTask
from flopwatt.core.workers.worker import TaskPerformer, WorkerFailed
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Status

T = TypeVar("T")


class CaseFailed(Exception):
    """The case has no figures. `outcome` says why."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.reason)
        self.outcome = outcome


@contextmanager
def as_case_failure() -> Iterator[None]:
    """Whatever goes wrong in a worker fails its case, and never the whole run."""
    try:
        yield
    except WorkerFailed as failure:
        outcome = Outcome(status=failure.status, reason=failure.reason, killed=failure.killed)
        raise CaseFailed(outcome) from None
    except UserError as error:  # a file or a library is absent, or broke after planning
        reason = f"{error.cause} {error.remedy}"
        raise CaseFailed(Outcome(status=Status.ERROR, reason=reason)) from None


class CaseWorker:
    """Made by `Runner.open`. When a task fails, its methods raise `CaseFailed`."""

    def __init__(
        self,
        item: Item,
        start: Callable[[Item], TaskPerformer],
        timeout_s: float,
        reference: Callable[[Item], bytes],
        shared: bool,
        on_import: Callable[[Iterable[LoadedModule]], None],
    ) -> None:
        self._on_import = on_import
        self._new_process, self._timeout_s, self._reference = start, timeout_s, reference
        # Whether another process was using the device before this one started.
        self.shared = shared
        self.closed = False
        # One thread may close the worker while another restarts it.
        self._lock = threading.Lock()
        self._start(item)

    @property
    def alive(self) -> bool:
        """False after `close`, a crash, a hang or an error. A refusal leaves it alive."""
        return not self._process.closed

    @property
    def frozen(self) -> bool:
        return self._freezer.frozen

    @property
    def waited_s(self) -> float:
        """How long its tasks have taken. A time-out is counted on this clock."""
        return self._process.waited_s

    def preparation(self, item: Item, key: int = 0, *, serve: bool = False) -> Prepare:
        """The task that prepares `item`. Its reference is computed now, if it is not yet known."""
        with as_case_failure():
            return Prepare(item, self._reference(item), key, serve)

    def ask(self, task: WorkerTask[T], more_s: float = 0.0) -> T:
        self.send(task)
        return self.receive(task, more_s)

    def ask_after(self, preparation: Prepare, task: WorkerTask[T], more_s: float = 0.0) -> T:
        """Prepare a call and perform `task` on it. One time-out covers both."""
        before_s = self.waited_s
        self.ask(preparation, more_s)
        self.send(task)
        return self.receive(task, more_s, spent_s=self.waited_s - before_s)

    def send(self, task: WorkerTask[object]) -> None:
        self._freezer.thaw()
        self._process.send(task)

    def receive(
        self,
        task: WorkerTask[T],
        more_s: float = 0.0,
        meanwhile: Callable[[], None] = lambda: None,
        spent_s: float = 0.0,
    ) -> T:
        """As `Worker.receive`, within the run's time-out plus `more_s`.

        An answer that is an `Outcome` and is not `ok` is raised too.
        """
        with as_case_failure():
            answer = self._process.receive(task, self._timeout_s + more_s, meanwhile, spent_s)
        if isinstance(answer, Outcome):
            self._on_import(answer.modules)
            if answer.status != Status.OK:
                raise CaseFailed(answer)
        return answer

    def freeze(self) -> bool:
        """Stop the process until it is sent its next task. False if that cannot be done."""
        return self._freezer.freeze()

    def restart(self, item: Item) -> None:
        """Replace the process by a fresh one for `item`, which is on the same physical device."""
        with self._lock:
            if self.closed:
                raise CaseFailed(Outcome(status=Status.ERROR, reason="the run has ended"))
            self._stop()
            self._start(item)

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._stop()

    def _start(self, item: Item) -> None:
        self.device = item.target.device
        self._process = self._new_process(item)
        self._freezer = Freezer(self._process)

    def _stop(self) -> None:
        self._process.close()
        self._freezer.close()
