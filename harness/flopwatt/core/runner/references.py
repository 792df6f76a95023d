"""References and converted models: made once, between measurements, and kept on disk."""

import os
import tempfile

from msgspec import Struct

from flopwatt.core.plan.records import Case, Item
from flopwatt.core.plan.workloads import load_form
from flopwatt.core.workers.worker import HERE, Launcher, Worker, WorkerFailed
from flopwatt.schema.result import Status


class Evaluate(Struct, frozen=True):
    case: Case
    threads: int

    def perform(self) -> bytes:
        from flopwatt.core.runner.setup import evaluate

        return evaluate(self.case, self.threads)


class Convert(Struct, frozen=True):
    item: Item
    threads: int

    def perform(self) -> bytes:
        return load_form(self.item.case.form).convert(self.item, self.threads)


class References:
    def __init__(self, threads: int, timeout_s: float, launcher: Launcher = HERE) -> None:
        self._launcher = launcher
        self._threads = threads
        self._timeout_s = timeout_s
        self._worker: Worker | None = None
        # Another thread may end the worker on purpose.
        self._resting = False
        # A file with no name leaves nothing behind, however the parent ends.
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._known: dict[tuple[str, str], tuple[int, int] | WorkerFailed] = {}

    def get(self, item: Item) -> bytes:
        """Raises `WorkerFailed` if the reference cannot be had."""
        case, form = item.case, load_form(item.case.form)
        version = form.version(item) if hasattr(form, "version") else ""
        if not (case.has_reference or version):
            return b""
        key = case.one_device or case.id, version
        if key not in self._known:
            task = Convert(item, self._threads) if version else Evaluate(case, self._threads)
            self._known[key] = self._compute(task)
        place = self._known[key]
        if isinstance(place, WorkerFailed):
            raise place
        self._spool.seek(place[0])
        return self._spool.read(place[1])

    def _compute(
        self, task: Evaluate | Convert, *, retry: bool = True
    ) -> tuple[int, int] | WorkerFailed:
        if self._worker is None or self._worker.closed:
            # Its BLAS threads must sleep at once, not spin into the next measurement.
            asleep = {"OPENBLAS_THREAD_TIMEOUT": "4", "KMP_BLOCKTIME": "0"}
            self._worker = self._launcher.start(self._threads, asleep)
            self._resting = False
        try:
            data = self._worker.ask(task, self._timeout_s)
        except WorkerFailed as failure:
            if self._resting:
                raise  # cut short, so it may still be had later
            if retry and failure.killed:
                return self._compute(task, retry=False)
            if isinstance(task, Evaluate):
                reason = f"no reference to check against: {failure.reason}"
            elif failure.status == Status.UNSUPPORTED:
                reason = failure.reason
            else:
                reason = f"the model could not be converted: {failure.reason}"
            return WorkerFailed(failure.status, reason)
        return self._spool.seek(0, os.SEEK_END), self._spool.write(data)

    def rest(self) -> None:
        """End the worker; the next case without a reference starts another."""
        self._resting = True
        if self._worker is not None:
            self._worker.close()

    def close(self) -> None:
        self.rest()
        self._spool.close()
