"""A task other than rank 0. It plans for itself, and then runs its rank when it is told to."""

import dataclasses
import os
import signal
import threading
import time
from contextlib import closing, suppress

import msgspec

import flopwatt
from flopwatt.core.job.address import address_of
from flopwatt.core.job.channel import Channel, Lost
from flopwatt.core.job.handshake import JobError, reach_leader
from flopwatt.core.job.launch import Launch
from flopwatt.core.job.orders import Orders
from flopwatt.core.job.placement import TaskPlacement, is_joint
from flopwatt.core.job.records import (
    Call,
    FromLeader,
    Hello,
    Refusal,
    Reply,
    RunEnd,
    Start,
)
from flopwatt.core.plan.records import CaseSet
from flopwatt.core.runner.planning import Plan, make_plan
from flopwatt.core.runner.request import DEFAULT_TIMEOUT_S, Request
from flopwatt.core.runner.runner import Runner
from flopwatt.core.runner.signals import stops_as_interrupts
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import decode_run
from flopwatt.schema.run import Run

# A launcher signals every task. One that left at once would fail the case that rank 0 is saving.
_AFTER_SIGNAL_S = 10.0


@dataclasses.dataclass(frozen=True)
class FinishedFollower:
    """What is left for a follower to do once the leader has finished."""

    launch: Launch
    end: RunEnd

    def run(self) -> Run:
        """Return or raise what the leader does."""
        if (refusal := self.end.refusal) is not None:
            raise UserError(refusal.cause, refusal.remedy)
        if self.end.run is None:
            raise JobError("Rank 0 stopped before the run was finished.", "Its output says why.")
        return decode_run(self.end.run.encode(), "Rank 0's run")

    def exit_status(self) -> int:
        """The status that leaves the launcher with the leader's."""
        # Rank 0's failure may make the launcher signal the tasks that are left.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        # Each node has a torchrun, which after a success waits five minutes for all the others'.
        first_of_node = self.launch.launcher == "torchrun" and self.launch.local_rank == 0
        return int(self.end.failed and first_of_node)


class Follower:
    def __init__(self, launch: Launch, request: Request, cases: CaseSet | None) -> None:
        self._launch, self._cases, self._placement = launch, cases, TaskPlacement(launch)
        # A meter reads a whole node, and its port may admit one reader.
        meter = request.meter if launch.local_rank == 0 else None
        self._request = dataclasses.replace(
            request, output=None, resume=None, keep=None, relative_to=None, meter=meter
        )
        # Set by a stop signal.
        self._deadline: float | None = None
        self._end: RunEnd | None = None

    def follow(self) -> RunEnd:
        """Serve until the leader has finished. Raises `JobError` if that cannot be reached."""
        launch, timeout_s = self._launch, self._request.timeout_s or DEFAULT_TIMEOUT_S
        with stops_as_interrupts():
            connection = reach_leader(launch, address_of(launch, os.environ), timeout_s)
            self._channel: Channel[FromLeader] = Channel(connection, FromLeader, timeout_s)
            with closing(self._channel):
                self._channel.send(Hello(launch.node, flopwatt.__version__))
                try:
                    self._take_part()
                except KeyboardInterrupt:
                    # A launcher also signals the tasks that are left once rank 0 has failed.
                    self._deadline = self._deadline or time.monotonic() + _AFTER_SIGNAL_S
                while self._end is None:
                    self._next_call()
        return self._end

    def _take_part(self) -> None:
        try:
            plan = self._plan()
        except UserError as error:
            self._channel.send(Refusal(error.cause, error.remedy))
            return
        self._channel.send(self._placement.summary(plan))
        with (
            Runner(plan, tuple) as runner,
            closing(Orders(plan, runner, self._placement)) as orders,
        ):
            while call := self._next_call():
                if isinstance(call.order, Start):  # the steps that follow need its worker
                    self._answer(orders, call)
                else:
                    threading.Thread(target=self._answer, args=(orders, call), daemon=True).start()

    def _plan(self) -> Plan:
        plan = make_plan(self._request, placement=self._placement, expanded=self._cases)
        items = tuple(filter(is_joint, plan.items))
        names = {item.target.name for item in items}
        coverage = {name: each for name, each in plan.coverage.items() if name in names}
        return dataclasses.replace(plan, items=items, coverage=coverage)

    def _answer(self, orders: Orders, call: Call) -> None:
        try:
            value = orders.carry_out(call.order)
        except Exception:
            # The leader would otherwise wait for ever.
            self._channel.close()
            raise
        self._channel.send(Reply(call.number, msgspec.Raw(msgspec.json.encode(value))))

    def _next_call(self) -> Call | None:
        """None once the run has ended."""
        if isinstance(record := self._next(), Call):
            return record
        self._end = record
        return None

    def _next(self) -> FromLeader:
        if self._deadline is None:
            try:
                record = self._channel.receive()
                assert record is not None
                return record
            except Lost as lost:
                raise JobError(
                    f"Rank {self._launch.rank} on {self._launch.node} stops, since rank 0 {lost}.",
                    "Its run file holds the results so far, and --resume finishes it.",
                ) from None
            except KeyboardInterrupt:
                self._deadline = time.monotonic() + _AFTER_SIGNAL_S
        with suppress(Lost):
            if record := self._channel.receive(max(self._deadline - time.monotonic(), 0.0)):
                return record
        raise KeyboardInterrupt
