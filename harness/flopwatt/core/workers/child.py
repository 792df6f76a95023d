"""The program that a worker process runs. It performs tasks until its input ends."""

import faulthandler
import os
import queue
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from flopwatt.backends.quiet import silence_telemetry
from flopwatt.core.measure.outcome import from_exception
from flopwatt.core.workers.protocol import GREETING, WorkerReply, decode_task
from flopwatt.schema.errors import UserError


def _take_channel() -> tuple[BinaryIO, BinaryIO]:
    """Move the pipes off stdin and stdout, where code that prints or prompts would reach them."""
    tasks, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return tasks, answers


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
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def _listen(tasks: BinaryIO, inbox: "queue.SimpleQueue[bytes]") -> None:
    for line in tasks:
        inbox.put(line)
        del line
    # The parent has gone, perhaps in the middle of a measurement.
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _answer(inbox: "queue.SimpleQueue[bytes]") -> WorkerReply:
    try:
        # Nothing keeps the line: freed later, it would be taken off a case's peak of memory.
        value = decode_task(inbox.get()).perform()
        return WorkerReply(value=msgspec.Raw(msgspec.json.encode(value)))
    except UserError as error:
        return WorkerReply(user_error=(_text(error.cause), _text(error.remedy)))
    except Exception as error:
        traceback.print_exc()
        outcome = from_exception(error)
        return WorkerReply(failure=(outcome.status, _text(outcome.reason or "")))


def _text(message: str) -> str:
    """Replace the surrogates that Python uses for undecodable bytes: JSON cannot carry them."""
    return message.encode(errors="replace").decode()


def main() -> None:
    tasks, answers = _take_channel()
    if len(sys.argv) > 1:
        _tie_to_parent(int(sys.argv.pop()))
    faulthandler.enable()
    silence_telemetry()
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(tasks, inbox), daemon=True).start()
    answers.write(GREETING)
    try:
        while True:
            answers.flush()
            answers.write(msgspec.json.encode(_answer(inbox)) + b"\n")
    except SystemExit as stop:
        # A normal exit would wait for any thread that a plugin left running.
        print(f"the code called sys.exit({stop.code!r})", file=sys.stderr, flush=True)
        os._exit(1)


if __name__ == "__main__":
    main()
