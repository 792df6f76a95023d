"""Stops and resumes a worker, since the threads of an idle runtime spin and take cores."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from flopwatt.core.workers.worker import TaskPerformer

# A thread that is in a driver call stops only when that call returns.
_STOPPING_S = 1.0
# A frozen worker cannot see its input close, so something else must end it if the parent dies.
_GUARD = 'read line; kill -s KILL -- "-$0"'


class Freezer:
    def __init__(self, worker: TaskPerformer) -> None:
        self._worker = worker
        self.frozen = False
        self._guard: subprocess.Popen[bytes] | None = None

    def freeze(self) -> bool:
        """Returns once the worker has stopped. False if it cannot be stopped."""
        if self.frozen or (process := self._living()) is None:
            return self.frozen
        self.frozen = True
        if sys.platform != "win32" and self._guard is None:
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, str(process.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        with suppress(ProcessLookupError, PermissionError, psutil.Error):
            if sys.platform == "win32":
                process.suspend()
            else:
                os.killpg(process.pid, signal.SIGSTOP)
            deadline = time.monotonic() + _STOPPING_S
            still = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
            while process.status() not in still and time.monotonic() < deadline:
                time.sleep(0.0002)
            return process.status() in still
        return False

    def thaw(self) -> None:
        if not self.frozen or (process := self._living()) is None:
            return
        self.frozen = False
        with suppress(ProcessLookupError, PermissionError, psutil.Error):
            if sys.platform == "win32":
                process.resume()
            else:
                os.killpg(process.pid, signal.SIGCONT)

    def _living(self) -> psutil.Process | None:
        """The id of a process that has ended may be another's by now."""
        process = None if self._worker.closed else self._worker.performer
        return process if process is not None and process.is_running() else None

    def close(self) -> None:
        """Call this once the worker has been closed."""
        if self._guard is not None:
            with self._guard as guard:
                guard.kill()
            self._guard = None
