"""The processes of a case's ranks, which a `CaseWorker` drives as if they were one."""

import operator
import queue
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar, cast

from msgspec.structs import replace

from flopwatt.backends.ranks import Peers
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.ranks import blame
from flopwatt.core.ranks.member import Gathering, Join, Measure, Pulse, State, Step, Verify
from flopwatt.core.ranks.merging import merged
from flopwatt.core.runner.case_worker import CaseFailed
from flopwatt.core.runner.held import LoadRuntime, Prepare
from flopwatt.core.runner.measure_round import MeasureRound
from flopwatt.core.workers.protocol import WorkerTask
from flopwatt.schema.result import Status

T = TypeVar("T")

# After one rank has failed: how long to listen to the others, which may wait for it for ever.
GRACE_S = 1.0
# How long a rank has to show that it is alive.
PULSE_S = 1.0
# How long a process that has ended may take to give its exit status.
_EXIT_S = 6.0
_POLL_S = 1.0
# Covers what a power sensor's window adds to a case's time-out.
_METERING_S = 600.0


class RankGroup:
    """Each task goes to every rank, and their answers make one. Any failure ends them all."""

    # There is no one process to freeze.
    performer = None

    def __init__(self, item: Item, gathering: Gathering, timeout_s: float) -> None:
        self._gathering, self._members = gathering, gathering.members
        self._ranks = tuple(member.rank for member in self._members)
        self._slot, self._timeout_s = item.target.device.slot, timeout_s
        self._pids: dict[int, int | None] = {}
        self._arrivals: queue.SimpleQueue[tuple[int, Outcome]] = queue.SimpleQueue()
        # To the latest task, by rank, in the order that they came.
        self._answers: dict[int, Outcome] = {}
        self.closed = False
        self.waited_s = 0.0

    def send(self, task: WorkerTask[object]) -> None:
        steps = [self._step(task, number) for number in range(len(self._members))]
        self._answers = {}
        for each in enumerate(steps):
            threading.Thread(target=self._perform, args=each, daemon=True).start()

    def receive(
        self,
        task: WorkerTask[T],
        timeout_s: float,
        meanwhile: Callable[[], None] = lambda: None,
        spent_s: float = 0.0,
    ) -> T:
        """As `Worker.receive`, but it raises `CaseFailed`."""
        outcome = replace(self._outcome(timeout_s, spent_s), ranks=self._ranks)
        if outcome.status != Status.OK:
            # Only a refusal by all leaves every rank at the same exchange.
            refused = outcome.status == Status.UNSUPPORTED and isinstance(task, Prepare)
            if not (refused and blame.failed_alike(self._answers, len(self._members))):
                self.close()
        if not isinstance(task, LoadRuntime):
            return cast(T, outcome)
        if outcome.status == Status.UNSUPPORTED:
            raise CaseFailed(outcome)
        if outcome.status != Status.OK:
            raise CaseFailed(replace(outcome, reason=f"while joining, {outcome.reason}"))
        self._pids = {n: pulse.pid for n, pulse in self._pulses(self._answers, 0.0).items()}
        return cast(T, time.monotonic())

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            try:
                _at_once([member.close for member in self._members])
            finally:
                self._gathering.clean_up()

    def _step(self, task: WorkerTask[object], number: int) -> Step:
        if isinstance(task, LoadRuntime):
            peers = Peers(
                rank=number,
                count=len(self._members),
                address=self._gathering.address,
                across_nodes=self._gathering.across_nodes,
                timeout_s=self._timeout_s + _METERING_S,
            )
            return Join(task.item.identity, peers)
        if isinstance(task, Prepare):
            return Verify(task.item.identity, task.key)
        assert isinstance(task, MeasureRound), "only `run` takes a case of several ranks"
        node = self._ranks[number].node
        beside = (p for n, p in self._pids.items() if n != number and self._ranks[n].node == node)
        return Measure(replace(task, fellows=tuple(filter(None, beside))))

    def _perform(self, number: int, step: Step) -> None:
        self._arrivals.put((number, self._members[number].perform(step)))

    def _outcome(self, timeout_s: float, spent_s: float) -> Outcome:
        deadline = self.waited_s + timeout_s - spent_s
        # Two pulses tell a stall from slow work, and both are taken before the time is up.
        pulse_s = min(PULSE_S, timeout_s / 4)
        pulses: list[dict[int, Pulse]] = []
        for left_s in (2 * pulse_s, pulse_s, 0.0):
            if self._listen(deadline - left_s, lambda: self._failed or not self._waiting):
                break
            if left_s:
                pulses.append(self._pulses(self._waiting, pulse_s))
        else:
            before, after = ({n: each[n] for n in self._waiting} for each in pulses)
            return blame.stall(before, after, self._ranks, timeout_s)
        if self._failed:
            self._hear_the_others()
            return blame.failure(self._answers, self._ranks)
        return merged([self._answers[n] for n in sorted(self._answers)], self._ranks, self._slot)

    def _hear_the_others(self) -> None:
        """The first failure to arrive may be only the effect of a death."""
        self._listen(self.waited_s + GRACE_S, lambda: not self._waiting)
        pulses = self._pulses(self._waiting, 0.0)
        ended = {number for number, pulse in pulses.items() if pulse.state == State.ENDED}
        self._listen(self.waited_s + _EXIT_S, lambda: ended <= self._answers.keys())

    @property
    def _waiting(self) -> list[int]:
        return [number for number in range(len(self._members)) if number not in self._answers]

    @property
    def _failed(self) -> bool:
        return any(answer.status != Status.OK for answer in self._answers.values())

    def _listen(self, deadline: float, enough: Callable[[], bool]) -> bool:
        """Take answers until there are enough. False if `waited_s` reaches the deadline first."""
        while not enough():
            seconds, began = min(_POLL_S, max(deadline - self.waited_s, 0.0)), time.monotonic()
            try:
                number, answer = self._arrivals.get(timeout=seconds)
                self._answers[number] = answer
            except queue.Empty:
                if not seconds:
                    return False
            # Any longer, and this process was suspended, which is no fault of the ranks'.
            self.waited_s += min(time.monotonic() - began, seconds + _POLL_S)
        return True

    def _pulses(self, numbers: Iterable[int], wait_s: float) -> dict[int, Pulse]:
        asked, began = list(numbers), time.monotonic()
        pulses = _at_once([partial(self._members[number].pulse, wait_s) for number in asked])
        self.waited_s += min(time.monotonic() - began, wait_s)
        return dict(zip(asked, pulses, strict=True))


def _at_once(calls: Sequence[Callable[[], T]]) -> list[T]:
    with ThreadPoolExecutor(max(1, len(calls))) as pool:
        return list(pool.map(operator.call, calls))
