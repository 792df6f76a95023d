"""The program that a worker process runs. It performs tasks until its input ends."""

import faulthandler
import os
import queue
import signal
import sys
import threading
import traceback
from typing import BinaryIO

import msgspec

from flopwatt.backends.quiet import silence_telemetry
from flopwatt.core.measure.outcome import from_exception
from flopwatt.core.workers.protocol import (
    GREETING,
    WorkerReply,
    bounded,
    decode_task,
    encode_answer,
)
from flopwatt.schema.errors import UserError


def _take_channel() -> tuple[BinaryIO, BinaryIO]:
    """Move the pipes off stdin and stdout, where code that prints or prompts would reach them."""
    tasks, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return tasks, answers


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
        return WorkerReply(value=encode_answer(value))
    except UserError as error:
        return WorkerReply(user_error=(bounded(error.cause), bounded(error.remedy)))
    except Exception as error:
        traceback.print_exc()
        outcome = from_exception(error)
        return WorkerReply(failure=(outcome.status, bounded(outcome.reason or "")))


def serve() -> None:
    tasks, answers = _take_channel()
    faulthandler.enable()
    silence_telemetry()
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(tasks, inbox), daemon=True).start()
    answers.write(b"%b%d\n" % (GREETING, os.getpid()))
    try:
        while True:
            answers.flush()
            answers.write(msgspec.json.encode(_answer(inbox)) + b"\n")
    except SystemExit as stop:
        # A normal exit would wait for any thread that a plugin left running.
        print(f"the code called sys.exit({stop.code!r})", file=sys.stderr, flush=True)
        os._exit(1)
