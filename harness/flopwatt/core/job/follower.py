"""A task other than rank 0. It plans for itself, and then runs its rank when it is told to."""

import dataclasses
import os
import threading
import time
from contextlib import closing, suppress

import msgspec
from msgspec.structs import replace

import flopwatt
from flopwatt.core.job.address import address_of
from flopwatt.core.job.channel import Channel, Lost
from flopwatt.core.job.launch import Launch
from flopwatt.core.job.meeting import JobError, reach_leader
from flopwatt.core.job.own_rank import OwnRank
from flopwatt.core.job.records import (
    Arrival,
    Call,
    Dismissal,
    Feel,
    FromLeader,
    Look,
    Order,
    Refusal,
    Reply,
    Rest,
    Start,
    Stop,
    shared,
)
from flopwatt.core.job.seating import OwnSeat, is_joint
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import CaseSet
from flopwatt.core.ranks.local import is_meeting_place
from flopwatt.core.ranks.member import Join, Measure, Pulse, State, Verify
from flopwatt.core.runner.planning import Plan, make_plan
from flopwatt.core.runner.request import DEFAULT_TIMEOUT_S, Request
from flopwatt.core.runner.runner import Runner
from flopwatt.core.runner.signals import stops_as_interrupts
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import decode_run
from flopwatt.schema.result import Status
from flopwatt.schema.run import Run

# A launcher signals every task. One that left at once would fail the case that rank 0 is saving.
_AFTER_SIGNAL_S = 10.0


class Follower:
    def __init__(self, launch: Launch, request: Request, cases: CaseSet | None) -> None:
        self._launch, self._cases, self._seat = launch, cases, OwnSeat(launch)
        # A meter reads a whole node, and its port may admit one reader.
        meter = request.meter if launch.local_rank == 0 else None
        self._request = dataclasses.replace(
            request, output=None, resume=None, keep=None, relative_to=None, meter=meter
        )
        self._deadline: float | None = None

    def run(self) -> Run:
        """Follow, and then return or raise what the leader does."""
        end = self.follow()
        if end.refusal is not None:
            raise UserError(end.refusal.cause, end.refusal.remedy)
        if end.run is None:
            raise JobError("Rank 0 stopped before the run was finished.", "Its output says why.")
        return decode_run(end.run.encode(), "Rank 0's run")

    def follow(self) -> Dismissal:
        """Serve until the leader has finished. Raises `JobError` if that cannot be reached."""
        launch, timeout_s = self._launch, self._request.timeout_s or DEFAULT_TIMEOUT_S
        with stops_as_interrupts():
            connection = reach_leader(launch, address_of(launch, os.environ), timeout_s)
            self._channel: Channel[FromLeader] = Channel(connection, FromLeader, timeout_s)
            with closing(self._channel):
                self._channel.send(Arrival(launch.node, flopwatt.__version__))
                try:
                    plan = self._plan()
                except UserError as error:
                    self._channel.send(Refusal(error.cause, error.remedy))
                    return self._serve(None)
                self._channel.send(self._seat.offer(plan))
                with (
                    Runner(plan, tuple) as runner,
                    closing(_Orders(plan, runner, self._seat)) as own,
                ):
                    return self._serve(own)

    def _plan(self) -> Plan:
        plan = make_plan(self._request, placement=self._seat, expanded=self._cases)
        items = tuple(filter(is_joint, plan.items))
        names = {item.target.name for item in items}
        coverage = {name: each for name, each in plan.coverage.items() if name in names}
        return dataclasses.replace(plan, items=items, coverage=coverage)

    def _serve(self, orders: "_Orders | None") -> Dismissal:
        while isinstance(record := self._next(), Call):
            assert orders is not None
            if isinstance(record.order, Start):  # the steps that follow need its worker
                self._answer(orders, record)
            else:
                threading.Thread(target=self._answer, args=(orders, record), daemon=True).start()
        return record

    def _answer(self, orders: "_Orders", call: Call) -> None:
        try:
            value = orders.carry_out(call.order)
        except Exception:
            # The leader would otherwise wait for ever.
            self._channel.close()
            raise
        self._channel.send(Reply(call.number, msgspec.Raw(msgspec.json.encode(value))))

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


class _Orders:
    """Carries out the leader's orders, on the task's own items and device."""

    def __init__(self, plan: Plan, runner: Runner, seat: OwnSeat) -> None:
        self._runner, self._seat = runner, seat
        self._items = {shared(item.identity): item for item in plan.items}
        self._devices = {item.target.device.kind: item.target.device for item in plan.items}
        self._rank: OwnRank | None = None

    def carry_out(self, order: Order) -> object:
        rank = self._rank
        match order:
            case Rest():
                self._runner.metering.measure_idle()
                self._runner.metering.watch([])
            case Look(kind):
                return self._runner.in_use(self._devices[kind])
            case Start(identity, sharing, threads):
                item = self._items[shared(identity)]
                item = replace(item, threads=threads) if item.case.one_device else item
                self._rank = OwnRank(self._runner, self._seat, item, sharing)
            case Join(_, peers) if not (peers.across_nodes or is_meeting_place(peers.address)):
                reason = (
                    "it does not see rank 0's temporary folder; set TMPDIR to one that they share"
                )
                return Outcome(status=Status.ERROR, reason=reason)
            case Join() | Verify():
                assert rank is not None
                own = self._items[shared(order.identity)]
                return rank.perform(replace(order, identity=own.identity))
            case Measure():
                assert rank is not None
                return rank.perform(order)
            case Feel(wait_s):
                return Pulse(State.ENDED) if rank is None else rank.pulse(wait_s)
            case Stop():
                self.close()
        return None

    def close(self) -> None:
        """The ended rank stays, to fail any step that is still on its way."""
        self._runner.compute_references()
        if self._rank is not None:
            self._rank.close()
