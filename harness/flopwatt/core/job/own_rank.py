"""The rank that a task runs itself, leader or follower, with the energy of its own device."""

import threading

from msgspec.structs import replace

from flopwatt.core.job.placement import TaskPlacement
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.ranks.member import Measure, Pulse, Step
from flopwatt.core.runner.runner import Runner


class OwnRank:
    def __init__(self, runner: Runner, placement: TaskPlacement, item: Item, sharing: int) -> None:
        self._member = runner.local_ranks.start(item, placement.own(item.target).device, sharing)
        self._metering, self._target = runner.metering, item.target
        # The poller takes one question at a time.
        self._metered = threading.Lock()

    def perform(self, step: Step) -> Outcome:
        if not isinstance(step, Measure):
            return self._member.perform(step)
        with self._metered:
            coverage = self._metering.begin(self._target)
            task = replace(step.task, host_metered=coverage.counts_host)
            outcome = self._metering.finish(self._target, self._member.perform(Measure(task)))
        return replace(outcome, energy_origin=coverage.own.origin if coverage.own else None)

    def pulse(self, wait_s: float) -> Pulse:
        return self._member.pulse(wait_s)

    def close(self) -> None:
        self._member.close()
        with self._metered:
            self._metering.watch([])
