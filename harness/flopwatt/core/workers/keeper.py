"""Starts a worker and, on Linux, stays behind as its parent to end whatever it leaves running.

A process that detaches with `setsid` escapes a signal to the worker's group. But the kernel gives
every orphan below the keeper to the keeper, which therefore signals only its own children.
"""

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    if sys.platform == "linux":
        lifeline = int(sys.argv.pop())
        _adopt_orphans()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if worker := os.fork():
            _keep(worker, lifeline)
        os.setsid()
        _tie_to_parent(lifeline)
    # Only now, since an import may start threads, which a fork would lose.
    from flopwatt.core.workers.child import serve

    serve()


def _adopt_orphans() -> None:
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _tie_to_parent(lifeline: int) -> None:
    """Have Linux kill this process group when the parent's end of the pipe closes.

    Unlike a watching thread, this works while native code hangs with the interpreter's lock held.
    """
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        # When memory runs out, the kernel should pick this process and no other.
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:  # noqa: PTH123
            score.write("1000")


def _keep(worker: int, lifeline: int) -> NoReturn:
    """Wait for the worker, end its orphans, and then end as it did."""
    import resource

    # A scheduler sends these to every process of a job.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.SIG_IGN)
    os.close(lifeline)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for pipe in (0, 1, 2):
        os.dup2(nowhere, pipe)
    while (ended := os.wait())[0] != worker:
        pass
    _end_orphans()
    code = os.waitstatus_to_exitcode(ended[1])
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # or ours would replace the worker's
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def _end_orphans() -> None:
    """Each child that ends hands its own children over, until there are none."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            if not _kill_children():
                return
            os.wait()


def _kill_children() -> bool:
    """Whether any could be killed. One that runs under sudo cannot."""
    import psutil

    killed = False
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            child.kill()
            killed = True
    return killed


if __name__ == "__main__":
    main()
