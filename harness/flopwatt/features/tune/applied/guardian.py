"""The process that runs every --apply and --undo, and outlives the search if that is killed.

It undoes when its standard input ends, which happens however the search ends. Since it also runs
the --apply commands, one that is under way cannot take effect after the --undo.
"""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import FileIO

import msgspec
import psutil

# A vendor's tool takes a few seconds at most, even when it must first wake the driver.
TIMEOUT_S = 30.0
_POLL_S = 0.005
_OUTPUT_BYTES = 2000


class Order(msgspec.Struct, frozen=True, kw_only=True):
    """Run `apply`, if it has words, and `undo` at the end."""

    apply: tuple[str, ...] = ()
    undo: tuple[str, ...]


class Reply(msgspec.Struct, frozen=True, kw_only=True):
    # Whether it answers the end of the input, rather than an order.
    undone: bool = False
    failure: str | None = None


def main() -> None:
    # A scheduler sends these to every process of a job. The commands inherit this.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.SIG_IGN)
    # A pipe would stay open for as long as any daemon that a command starts. The file is made
    # first, since a job's temporary folder may be gone by the time of --undo.
    with tempfile.TemporaryFile(buffering=0) as output:
        _serve(partial(_run, output=output, timeout_s=float(sys.argv[1])))


def _serve(run: Callable[[tuple[str, ...]], str | None]) -> None:
    owed: dict[tuple[str, ...], None] = {}
    try:
        for line in sys.stdin.buffer:
            order = msgspec.json.decode(line, type=Order)
            # Even a command that fails may have changed something.
            owed[order.undo] = None
            if order.apply:
                _send(Reply(failure=run(order.apply)))
    finally:
        failures = [not_undone(undo, failure) for undo in reversed(owed) if (failure := run(undo))]
        text = "\n".join(failures)
        if not _send(Reply(undone=True, failure=text or None)) and text:
            print(f"\nflopwatt: {text}", file=sys.stderr)


def not_undone(undo: tuple[str, ...], failure: str) -> str:
    return (
        f"THE MACHINE MAY STILL BE CHANGED: --undo {failure}\nRun this yourself: {shlex.join(undo)}"
    )


def _send(reply: Reply) -> bool:
    """Whether the search is still there to read it."""
    try:
        os.write(sys.stdout.fileno(), msgspec.json.encode(reply) + b"\n")
    except OSError:
        return False
    return True


def _run(words: tuple[str, ...], output: FileIO, timeout_s: float) -> str | None:
    """How the command failed, with the end of its output. None if it did not."""
    start = output.seek(0, os.SEEK_END)
    try:
        process = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
        )
    except OSError as error:
        return f"could not be started: {error.strerror}."
    if (ending := _wait(process, timeout_s)) is None:
        return None
    output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_BYTES, start))
    lines = output.read().decode(errors="replace").strip().splitlines()
    return "\n    ".join([f"{ending}. It printed:", *lines]) if lines else f"{ending}."


def _wait(process: subprocess.Popen[bytes], timeout_s: float) -> str | None:
    deadline = time.monotonic() + timeout_s
    while (code := process.poll()) is None:
        # The kernel stops a background process that turns to the terminal.
        if _is_stopped(process.pid):
            return "asked for the terminal, as sudo does for a password" + _end(process)
        if time.monotonic() > deadline:
            return f"did not end within {timeout_s:g} s" + _end(process)
        time.sleep(_POLL_S)
    if code < 0:
        return f"was ended by signal {-code}"
    return f"exited with status {code}" if code else None


def _is_stopped(pid: int) -> bool:
    with suppress(psutil.Error):
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    return False


def _end(process: subprocess.Popen[bytes]) -> str:
    """Kill it with its children. One that runs as root may refuse, which the words then say."""
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    try:
        process.wait(1)
    except subprocess.TimeoutExpired:
        return f", and still runs as process {process.pid}: end that, and run --undo again"
    return ""


if __name__ == "__main__":
    main()
