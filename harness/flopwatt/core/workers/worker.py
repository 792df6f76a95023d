"""The parent's handle on one worker process."""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol, Self, TypeVar

import msgspec
import psutil

from flopwatt.backends import quiet
from flopwatt.core.workers.log import WorkerLog
from flopwatt.core.workers.notes import tell
from flopwatt.core.workers.protocol import (
    ASIDE,
    GREETING,
    LINE_LIMIT_BYTES,
    WorkerReply,
    WorkerTask,
    decode_answer,
    encode_task,
)
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Status

T = TypeVar("T")

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "PJRT_NPROC",  # JAX reads only this one
)
# glibc hands large blocks back to the system, so a runtime that allocates its outputs pays for
# fresh pages on every call: a 51 MB output doubled a convolution's time.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
# How often to look for a worker that died while a child of its own keeps the pipes open.
_POLL_S = 1.0
# SIGHUP, SIGINT, SIGQUIT, SIGKILL and SIGTERM. A fault in the worker's own code raises none.
_SENT_BY_OTHERS = (1, 2, 3, 9, 15)
# How long a keeper may take to end what its worker left running, and report the exit status.
_EXIT_S = 5.0


def environment(threads: int) -> dict[str, str]:
    """What every worker has set before it imports anything."""
    return {
        **quiet.ENVIRONMENT,
        **{name: os.environ.get(name, value) for name, value in KEEP_MEMORY.items()},
        **dict.fromkeys(THREAD_VARIABLES, str(threads)),
        "JAX_PLATFORMS": "cpu",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }


class WorkerFailed(Exception):
    """A task gave no answer: the worker raised, died or hung. `log` is what it last printed."""

    def __init__(self, status: Status, reason: str, log: str = "", killed: bool = False) -> None:
        super().__init__(f"{reason}\n{log}".strip())
        self.status = status
        self.reason = reason
        # It was ended from outside, as far as its signal can tell.
        self.killed = killed


def _oom_kills() -> int:
    with suppress(OSError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0


class TaskPerformer(Protocol):
    """A `Worker`, or several that act as one."""

    closed: bool
    waited_s: float

    @property
    def performer(self) -> psutil.Process | None: ...

    def send(self, task: WorkerTask[object]) -> None: ...

    def receive(
        self, task: WorkerTask[T], timeout_s: float, meanwhile: Callable[[], None], spent_s: float
    ) -> T: ...

    def close(self) -> None: ...


class Worker:
    """A spawned process, in a group of its own, that performs one task at a time."""

    def __init__(
        self, variables: Mapping[str, str], python: str = sys.executable, folder: Path | None = None
    ) -> None:
        self._lifeline: int | None = None
        inherited: tuple[int, ...] = ()
        if sys.platform == "linux":
            theirs, self._lifeline = os.pipe()
            inherited = (theirs,)
        # -P: a numpy.py in the user's folder must not stand in for the real one.
        command = [python, "-P", "-m", "flopwatt.core.workers.keeper", *map(str, inherited)]
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, **variables},
                cwd=folder,
                pass_fds=inherited,
                start_new_session=True,
            )
        finally:
            for descriptor in inherited:
                os.close(descriptor)
        self.closed = False
        # How long its answers have been waited for, in all.
        self.waited_s = 0.0
        self._tasks: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._asides: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._closing = threading.Lock()
        self._log = WorkerLog()
        # The process that performs the tasks, once it has greeted. It leads a process group.
        self.performer: psutil.Process | None = None
        self._oom_kills = _oom_kills()
        # Threads own the pipes, so that no full or silent pipe can block the parent.
        self._pump(self._write, self._process.stdin)
        self._pump(self._read, self._process.stdout)
        self._logger = self._pump(self._drain, self._process.stderr)

    @property
    def pid(self) -> int:
        return (self.performer or self._process).pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(self, task: WorkerTask[T], timeout_s: float) -> T:
        self.send(task)
        return self.receive(task, timeout_s)

    def ask_aside(self, task: WorkerTask[T], timeout_s: float) -> T:
        """Have another thread perform a quick task, while one may hang. Raises `TimeoutError`."""
        while not self._asides.empty():  # those that came too late
            self._asides.get()
        self._tasks.put(ASIDE + encode_task(task))
        try:
            return decode_answer(task, msgspec.Raw(self._asides.get(timeout=timeout_s)))
        except queue.Empty:
            raise TimeoutError from None

    def send(self, task: WorkerTask[object]) -> None:
        self._tasks.put(encode_task(task))

    def receive(
        self,
        task: WorkerTask[T],
        timeout_s: float,
        meanwhile: Callable[[], None] = lambda: None,
        spent_s: float = 0.0,
        *,
        spare: bool = False,
    ) -> T:
        """The answer to `task`, the oldest one not yet answered.

        Raises `UserError` or `WorkerFailed`. A `WorkerFailed` other than `unsupported` ends the
        worker, whose state can no longer be trusted. `meanwhile` is called about once a second.
        An earlier task has used `spent_s` of the time-out. With `spare`, a worker that has raised
        an error is left for the caller to end.
        """
        line = self._next_line(timeout_s, meanwhile, spent_s)
        try:
            answer = msgspec.json.decode(line, type=WorkerReply)
            if answer.note is not None:
                tell(answer.note)
                # A note marks a new step, which gets the whole time-out.
                return self.receive(task, timeout_s, meanwhile, spare=spare)
            if answer.user_error is not None:
                raise UserError(*answer.user_error)
            if answer.failure is None:
                return decode_answer(task, answer.value)
        except (msgspec.DecodeError, UnicodeError) as error:
            self.close()
            raise WorkerFailed(
                Status.ERROR, f"the worker's answer is unreadable: {error}"
            ) from None
        status, reason = Status(answer.failure[0]), answer.failure[1]
        if status != Status.UNSUPPORTED and not spare:
            self.close()
        raise WorkerFailed(status, reason, self._log.tail)

    def close(self) -> None:
        """End the worker and everything that it started."""
        with self._closing:
            if not self.closed:
                self.closed = True
                self._end()

    def _end(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            elif self.performer is None:
                os.killpg(self._process.pid, signal.SIGKILL)
            elif sys.platform != "linux" or self.performer.is_running():
                # On Linux the keeper then ends the rest, and itself.
                os.killpg(self.performer.pid, signal.SIGKILL)
        self._tasks.put(None)
        if self._lifeline is not None:
            os.close(self._lifeline)
        # A process stuck inside a driver may never die; the run goes on without it.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(30)
        self._logger.join(1)

    def _next_line(self, timeout_s: float, meanwhile: Callable[[], None], spent_s: float) -> bytes:
        deadline = self.waited_s + timeout_s - spent_s
        while True:
            try:
                line = self._await_line(min(_POLL_S, max(deadline - self.waited_s, 0)))
            except queue.Empty:
                if self._process.poll() is not None:
                    raise self._death() from None
                if self.waited_s >= deadline:
                    self.close()
                    reason = f"no answer within {timeout_s:g} s; --timeout allows longer"
                    raise WorkerFailed(Status.TIMEOUT, reason) from None
                meanwhile()
            else:
                if line is None:
                    raise self._death()
                return line

    def _await_line(self, seconds: float) -> bytes | None:
        began = time.monotonic()
        try:
            return self._answers.get(timeout=seconds)
        finally:
            # Any longer, and this process was suspended, which is no fault of the worker's.
            self.waited_s += min(time.monotonic() - began, seconds + _POLL_S)

    def _death(self) -> WorkerFailed:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_S)
        code = self._process.returncode
        self.close()
        log, last = self._log.tail, self._log.last_line
        if code is not None and code < 0:
            if -code == signal.SIGKILL and _oom_kills() > self._oom_kills:
                reason = "the system ran out of memory and killed the worker"
                return WorkerFailed(Status.OUT_OF_MEMORY, reason, log, killed=True)
            how = f"was ended by signal {-code} ({signal.strsignal(-code)})"
        else:
            how = "closed its channel" if code is None else f"exited with status {code}"
        reason = f"the worker {how}" + (f"; it last printed: {last}" if last else "")
        return WorkerFailed(Status.CRASHED, reason, log, killed=-(code or 0) in _SENT_BY_OTHERS)

    @staticmethod
    def _pump(move: Callable[[IO[bytes]], None], pipe: IO[bytes] | None) -> threading.Thread:
        def until_closed() -> None:
            assert pipe is not None
            with suppress(OSError), pipe:
                move(pipe)

        thread = threading.Thread(target=until_closed, daemon=True)
        thread.start()
        return thread

    def _write(self, pipe: IO[bytes]) -> None:
        while (line := self._tasks.get()) is not None:
            pipe.write(line)
            pipe.flush()

    def _read(self, pipe: IO[bytes]) -> None:
        lines = iter(lambda: pipe.readline(LINE_LIMIT_BYTES), b"")
        if any(line.endswith(GREETING) for line in lines):
            self.performer = self._find(next(lines, b""))
        for line in lines:
            self._log.forget_fault()
            if len(line) == LINE_LIMIT_BYTES:
                reason = f"the worker's answer is over the limit of {len(line):,} bytes"
                self._answers.put(msgspec.json.encode(WorkerReply(failure=(Status.ERROR, reason))))
                return
            if line.startswith(ASIDE):
                self._asides.put(line.removeprefix(ASIDE))
            else:
                self._answers.put(line)
        self._answers.put(None)

    def _find(self, pid: bytes) -> psutil.Process | None:
        """The process of that id, if it is ours: in a container, the id means another process."""
        with suppress(ValueError, psutil.Error):
            process = psutil.Process(int(pid))
            if sys.platform != "linux":
                return psutil.Process(self._process.pid)
            if any(parent.pid == self._process.pid for parent in process.parents()):
                return process
        return None

    def _drain(self, pipe: IO[bytes]) -> None:
        while chunk := os.read(pipe.fileno(), 8192):
            self._log.add(chunk)


@dataclass(frozen=True, kw_only=True)
class Launcher:
    """The interpreter, variables and working folder that workers start with."""

    python: str = sys.executable
    # Set by the user, and so may hold secrets.
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    folder: Path | None = None

    def start(self, threads: int, needed: Mapping[str, str] | None = None) -> Worker:
        variables = {**environment(threads), **self.variables, **(needed or {})}
        return Worker(variables, self.python, self.folder)


HERE = Launcher()
