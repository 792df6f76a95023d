"""Workers that are timed in turns, with the others frozen, so that drift affects all alike."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.case_worker import CaseFailed, CaseWorker
from flopwatt.core.runner.held import free_call, held_call
from flopwatt.core.workers.protocol import WorkerTask

T = TypeVar("T")

# One block for two workers is A B B A. Calls longer than a slice get fewer blocks.
_BLOCK_S = 0.1
_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 20


class WarmUp(Struct, frozen=True):
    def perform(self) -> None:
        from flopwatt.core.measure.slices import SliceTimer

        with held_call() as held:
            held.state(SliceTimer).warm_up()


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


@dataclass
class TurnTaker:
    """One item, in a worker of its own."""

    worker: CaseWorker
    item: Item
    # None until it has failed or finished.
    outcome: Outcome | None = None
    # Each slice's median, in seconds.
    slices: list[float] = field(default_factory=list)

    def ask(self, task: WorkerTask[T]) -> T | None:
        """None if the task fails, which sets `outcome`."""
        with self.turn():
            return self.worker.ask(task)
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


def take_turns(takers: Sequence[TurnTaker], seconds: float, *, compared: bool = True) -> None:
    """Time those that were prepared, for about `seconds`, and give each its outcome.

    If they are not `compared`, or failures leave only one, one slice shows that each runs.
    """

    def running() -> list[TurnTaker]:
        return [taker for taker in takers if taker.outcome is None]

    for taker in running():
        taker.ask(WarmUp())
    for taker in turn_order(running(), seconds):
        if taker.outcome is None and (median_s := taker.ask(TimeSlice())) is not None:
            taker.slices.append(median_s)
        left = running()
        no_rival = not compared or len(left) < min(len(takers), 2)
        if no_rival and all(each.slices for each in left):
            break
    for taker in running():
        taker.outcome = taker.ask(FinishSlices()) or taker.outcome


def turn_order(
    takers: Sequence[T], seconds: float, clock: Callable[[], float] = time.monotonic
) -> Iterator[T]:
    """Whole blocks, forwards and then backwards, which cancels a steady drift."""
    seconds = min(max(seconds, _FEWEST_BLOCKS * _BLOCK_S), _MOST_BLOCKS * _BLOCK_S)
    deadline = clock() + seconds
    while takers:
        yield from (*takers, *reversed(takers))
        if clock() >= deadline:
            return
