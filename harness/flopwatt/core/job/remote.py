"""The leader's handles on another task, and on the rank that it runs."""

import itertools
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from flopwatt.core.job.channel import Channel, Lost
from flopwatt.core.job.records import (
    Call,
    FromFollower,
    Hello,
    Order,
    PlanSummary,
    ReadPulse,
    Refusal,
    Reply,
    RunEnd,
    Stop,
)
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.ranks.member import Pulse, State, Step
from flopwatt.schema.result import Status

T = TypeVar("T")

# For an answer to cross the network, on top of what the task takes to find it.
_TRANSIT_S = 0.5


class RemoteTask:
    """Each of its futures fails with `Lost` once the task has ended or gone silent."""

    def __init__(self, connection: socket.socket, silence_s: float) -> None:
        self._channel: Channel[FromFollower] = Channel(connection, FromFollower, silence_s)
        self.hello: Future[Hello] = Future()
        self.plan: Future[PlanSummary | Refusal] = Future()
        self.lost: Lost | None = None
        self._numbers = itertools.count()
        self._calls: dict[int, tuple[Future[Any], Any]] = {}
        self._lock = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def ask(self, order: Order, answer: type[T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self.lost is not None:
                future.set_exception(self.lost)
                return future
            self._calls[number := next(self._numbers)] = future, answer
        self._channel.send(Call(number, order))
        return future

    def end_run(self, end: RunEnd) -> None:
        self._channel.send(end)
        self._channel.close()

    def _listen(self) -> None:
        try:
            while True:
                self._take(self._channel.receive())
        except Lost as error:
            lost = error
        except msgspec.DecodeError:
            lost = Lost("gave an answer that this version of flopwatt cannot read")
        with self._lock:
            self.lost = lost
        waiting: list[Future[Any]] = [self.hello, self.plan]
        for future in waiting + [future for future, _ in self._calls.values()]:
            if not future.done():
                future.set_exception(lost)

    def _take(self, record: FromFollower | None) -> None:
        if isinstance(record, Reply):
            future, answer = self._calls[record.number]
            future.set_result(msgspec.json.decode(record.value, type=answer))
            del self._calls[record.number]
        elif isinstance(record, Hello):
            self.hello.set_result(record)
        elif record is not None:
            self.plan.set_result(record)


class RemoteRank:
    def __init__(self, task: RemoteTask) -> None:
        self._task = task

    def perform(self, step: Step) -> Outcome:
        try:
            # The paths of its files may mean nothing here. The plans' digests have matched.
            return replace(self._task.ask(step, Outcome).result(), modules=())
        except Lost as lost:
            return _without_task(lost)

    def pulse(self, wait_s: float) -> Pulse:
        try:
            return self._task.ask(ReadPulse(wait_s), Pulse).result(wait_s + _TRANSIT_S)
        except TimeoutError:
            return Pulse(State.SILENT)
        except Lost as lost:
            return Pulse(State.SILENT if lost.silent else State.ENDED)

    def close(self) -> None:
        with suppress(Lost):
            self._task.ask(Stop(), type(None)).result()


class UnstartedRank:
    """A rank of a group that cannot form, since one of its tasks is gone."""

    def __init__(self, task: RemoteTask | None) -> None:
        self._task = task

    def perform(self, step: Step) -> Outcome:
        lost = self._task and self._task.lost
        return _without_task(lost) if lost else Outcome(status=Status.OK)

    def pulse(self, wait_s: float) -> Pulse:
        return Pulse(State.ENDED)

    def close(self) -> None:
        """It has no process."""


def _without_task(lost: Lost) -> Outcome:
    status = Status.TIMEOUT if lost.silent else Status.CRASHED
    return Outcome(status=status, reason=f"its task {lost}")
