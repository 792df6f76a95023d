"""The program that a worker process runs. It performs tasks until its input ends."""

import faulthandler
import os
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any, BinaryIO, TypeVar

import msgspec

from flopwatt.backends.quiet import silence_telemetry
from flopwatt.core.measure.outcome import from_exception
from flopwatt.core.workers import notes
from flopwatt.core.workers.protocol import (
    ASIDE,
    GREETING,
    WorkerReply,
    bounded,
    decode_task,
    encode_answer,
)
from flopwatt.schema.errors import UserError

T = TypeVar("T")


def _take_channel() -> tuple[BinaryIO, BinaryIO]:
    """Move the pipes off stdin and stdout, where code that prints or prompts would reach them."""
    tasks, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return tasks, answers


def _listen(tasks: BinaryIO, take: Callable[[bytes], None]) -> None:
    for line in tasks:
        take(line)
        del line
    # The parent has gone, perhaps in the middle of a measurement.
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


class _Channel:
    def __init__(self) -> None:
        tasks, self._answers = _take_channel()
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writing = threading.Lock()
        threading.Thread(target=_listen, args=(tasks, self._take), daemon=True).start()

    def _take(self, line: bytes) -> None:
        if not line.startswith(ASIDE):
            self._inbox.put(line)
            return
        try:
            answer = decode_task(line.removeprefix(ASIDE)).perform()
        except Exception:  # this thread must go on listening
            traceback.print_exc()
        else:
            self.write(b"%b%b\n" % (ASIDE, msgspec.json.encode(answer)))

    def perform_next(self) -> Any:
        # Nothing keeps the line: freed later, it would be taken off a case's peak of memory.
        return decode_task(self._inbox.get()).perform()

    def reply(self, reply: WorkerReply) -> None:
        self.write(msgspec.json.encode(reply) + b"\n")

    def write(self, line: bytes) -> None:
        with self._writing:
            self._answers.write(line)
            self._answers.flush()


_channel = cache(_Channel)


def serve_while(answer: T, condition: Callable[[], bool]) -> T:
    """Answer the current task without leaving it, and perform later ones while `condition` holds.

    Returns the last one's answer, which is still to be sent. What the current task goes on to
    return or raise is sent in its place.
    """
    while condition():
        _channel().reply(WorkerReply(value=encode_answer(answer)))
        answer = _channel().perform_next()
    return answer


def _answer(channel: _Channel) -> WorkerReply:
    try:
        return WorkerReply(value=encode_answer(channel.perform_next()))
    except UserError as error:
        return WorkerReply(user_error=(bounded(error.cause), bounded(error.remedy)))
    except Exception as error:
        traceback.print_exc()
        outcome = from_exception(error)
        return WorkerReply(failure=(outcome.status, bounded(outcome.reason or "")))


def serve() -> None:
    channel = _channel()
    faulthandler.enable()
    silence_telemetry()
    notes.send_with(lambda text: channel.reply(WorkerReply(note=bounded(text))))
    channel.write(b"%b%d\n" % (GREETING, os.getpid()))
    try:
        while True:
            channel.reply(_answer(channel))
    except SystemExit as stop:
        # A normal exit would wait for any thread that a plugin left running.
        print(f"the code called sys.exit({stop.code!r})", file=sys.stderr, flush=True)
        os._exit(1)
