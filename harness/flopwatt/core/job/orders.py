"""Carries out the leader's orders in a follower, on its own items and device."""

from msgspec.structs import replace

from flopwatt.core.job.own_rank import OwnRank
from flopwatt.core.job.placement import TaskPlacement
from flopwatt.core.job.records import (
    CheckInUse,
    MeasureIdle,
    Order,
    ReadPulse,
    Start,
    Stop,
    shared,
)
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.ranks.local import is_meeting_place
from flopwatt.core.ranks.member import Join, Measure, Pulse, State, Verify
from flopwatt.core.runner.planning import Plan
from flopwatt.core.runner.runner import Runner
from flopwatt.schema.result import Status


class Orders:
    def __init__(self, plan: Plan, runner: Runner, placement: TaskPlacement) -> None:
        self._runner, self._placement = runner, placement
        self._items = {shared(item.identity): item for item in plan.items}
        self._devices = {item.target.device.kind: item.target.device for item in plan.items}
        self._rank: OwnRank | None = None

    def carry_out(self, order: Order) -> object:
        rank = self._rank
        match order:
            case MeasureIdle():
                self._runner.metering.measure_idle()
                self._runner.metering.watch([])
            case CheckInUse(kind):
                return self._runner.in_use(self._devices[kind])
            case Start(identity, sharing, threads):
                item = self._items[shared(identity)]
                item = replace(item, threads=threads) if item.case.one_device else item
                self._rank = OwnRank(self._runner, self._placement, item, sharing)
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
            case ReadPulse(wait_s):
                return Pulse(State.ENDED) if rank is None else rank.pulse(wait_s)
            case Stop():
                self.close()
        return None

    def close(self) -> None:
        """The ended rank stays, to fail any step that is still on its way."""
        self._runner.compute_references()
        if self._rank is not None:
            self._rank.close()
