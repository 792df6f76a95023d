"""Each case's float64 reference: computed once, between measurements, and kept on disk."""

import os
import tempfile

from msgspec import Struct

from flopwatt.core.plan.records import Case
from flopwatt.core.workers.worker import HERE, Launcher, Worker, WorkerFailed


class Evaluate(Struct, frozen=True):
    case: Case
    threads: int

    def perform(self) -> bytes:
        from flopwatt.core.runner.setup import evaluate

        return evaluate(self.case, self.threads)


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
        self._known: dict[str, tuple[int, int] | WorkerFailed] = {}

    def get(self, case: Case) -> bytes:
        """Raises `WorkerFailed` if the reference cannot be had."""
        if not case.has_reference:
            return b""
        if case.id not in self._known:
            self._known[case.id] = self._compute(case)
        place = self._known[case.id]
        if isinstance(place, WorkerFailed):
            raise place
        self._spool.seek(place[0])
        return self._spool.read(place[1])

    def _compute(self, case: Case, *, retry: bool = True) -> tuple[int, int] | WorkerFailed:
        if self._worker is None or self._worker.closed:
            # Its BLAS threads must sleep at once, not spin into the next measurement.
            asleep = {"OPENBLAS_THREAD_TIMEOUT": "4", "KMP_BLOCKTIME": "0"}
            self._worker = self._launcher.start(self._threads, asleep)
            self._resting = False
        try:
            data = self._worker.ask(Evaluate(case, self._threads), self._timeout_s)
        except WorkerFailed as failure:
            if retry and failure.killed and not self._resting:
                return self._compute(case, retry=False)
            reason = f"no reference to check against: {failure.reason}"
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
