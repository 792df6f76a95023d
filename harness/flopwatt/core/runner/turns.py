"""Workers that are timed in turns, with the others frozen, so that drift affects all alike."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.timing import turns_seconds
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.case_worker import CaseFailed, CaseWorker
from flopwatt.core.runner.held import free_call, held_call
from flopwatt.core.workers.protocol import WorkerTask

T = TypeVar("T")


class WarmUp(Struct, frozen=True):
    def perform(self) -> float:
        """About how long a call takes."""
        from flopwatt.core.measure.slices import SliceTimer

        with held_call() as held:
            return held.state(SliceTimer).warm_up()


class TimeSlice(Struct, frozen=True):
    def perform(self) -> float:
        from flopwatt.core.measure.slices import SliceTimer

        with held_call() as held:
            return held.state(SliceTimer).time_slice()


class FinishSlices(Struct, frozen=True):
    def perform(self) -> Outcome:
        from flopwatt.core.measure.slices import SliceTimer

        with held_call() as held:
            free_call()
            return held.state(SliceTimer).finish()


@dataclass(eq=False)
class TurnTaker:
    """One item, in a worker of its own."""

    worker: CaseWorker
    item: Item
    # None until it has failed or finished.
    outcome: Outcome | None = None
    # Each slice's median, in seconds.
    slices: list[float] = field(default_factory=list)
    # If set, one time-out covers all its tasks since the worker's `waited_s` had this value.
    since_s: float | None = None

    def ask(self, task: WorkerTask[T], more_s: float = 0.0) -> T | None:
        """None if the task fails, which sets `outcome`."""
        spent_s = 0.0 if self.since_s is None else self.worker.waited_s - self.since_s
        with self.turn():
            self.worker.send(task)
            return self.worker.receive(task, more_s, spent_s=spent_s)
        return None

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Freezes the worker afterwards even if it goes next, so that all slices start alike."""
        try:
            yield
        except CaseFailed as failure:
            self.outcome = failure.outcome
        self.worker.freeze()


def prepare_all(takers: Sequence[TurnTaker], *, keep_outputs: bool = False) -> None:
    """All at once on the CPU. One at a time on an accelerator, where runtimes tune kernels."""
    on_cpu = all(taker.item.target.device.slot == "cpu" for taker in takers)
    for group in [takers] if on_cpu else [[taker] for taker in takers]:
        sent = []
        for taker in group:
            with taker.turn():
                task = taker.worker.preparation(taker.item)
                sent.append((taker, replace(task, keep_outputs=keep_outputs)))
        for taker, task in sent:
            taker.worker.send(task)
        for taker, task in sent:
            with taker.turn():
                taker.worker.receive(task)


def running(takers: Sequence[TurnTaker]) -> list[TurnTaker]:
    return [taker for taker in takers if taker.outcome is None]


def take_turns(takers: Sequence[TurnTaker], seconds: float, *, compared: bool = True) -> None:
    """Time those that were prepared, for about `seconds`, and give each its outcome.

    If they are not `compared`, or failures leave only one, one slice shows that each runs.
    """
    for taker in running(takers):
        taker.ask(WarmUp())
    time_slices(takers, seconds, compared=compared)
    for taker in running(takers):
        taker.outcome = taker.ask(FinishSlices()) or taker.outcome


def time_slices(
    takers: Sequence[TurnTaker], seconds: float = 0.0, *, compared: bool = True, blocks: int = 1
) -> None:
    """The turns themselves, of workers that are warm."""
    for taker in turn_order(running(takers), seconds, blocks=blocks):
        if taker.outcome is None and (median_s := taker.ask(TimeSlice())) is not None:
            taker.slices.append(median_s)
        left = running(takers)
        no_rival = not compared or len(left) < min(len(takers), 2)
        if no_rival and all(each.slices for each in left):
            break


def turn_order(
    takers: Sequence[T],
    seconds: float,
    clock: Callable[[], float] = time.monotonic,
    blocks: int = 1,
) -> Iterator[T]:
    """At least `blocks` whole blocks, such as A B B A, which cancel a steady drift."""
    deadline = clock() + turns_seconds(len(takers), seconds)
    while takers:
        yield from (*takers, *reversed(takers))
        blocks -= 1
        if blocks <= 0 and clock() >= deadline:
            return
