"""The leader's runner, whose groups have a rank in each of the job's tasks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass

from msgspec.structs import replace

from flopwatt.backends.base import Device
from flopwatt.core.job.address import Address
from flopwatt.core.job.agreement import unlike
from flopwatt.core.job.own_rank import OwnRank
from flopwatt.core.job.placement import JobPlacement
from flopwatt.core.job.records import CheckInUse, MeasureIdle, Start
from flopwatt.core.job.remote import RemoteRank, RemoteTask, UnstartedRank
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.sustain import Lengths
from flopwatt.core.plan.records import Item
from flopwatt.core.ranks.local import on_this_machine
from flopwatt.core.ranks.member import Gathering, Measure, Pulse, RankProcess, Step
from flopwatt.core.runner.case_worker import CaseWorker
from flopwatt.core.runner.planning import Plan
from flopwatt.core.runner.runner import Runner
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Rank, Result


class LeadingRunner(Runner):
    def __init__(
        self,
        plan: Plan,
        results: Callable[[], Iterable[Result]],
        roof_results: Callable[[], Iterable[Result]],
        placement: JobPlacement,
        tasks: Mapping[int, RemoteTask],
        address: Address,
    ) -> None:
        """`tasks` are the followers, by rank."""
        super().__init__(plan, results, roof_results)
        self._job, self._tasks, self._address = placement, tasks, address
        self._summaries = [
            placement.summary(plan),
            *(follower.summary for follower in placement.followers()),
        ]
        self._idle_measured = False

    def open(self, items: Sequence[Item], *, watch: bool = True) -> list[CaseWorker]:
        """Every task measures idle power at the same time, before any of them has a worker."""
        if not self._idle_measured:
            self._idle_measured = True
            measuring = [task.ask(MeasureIdle(), type(None)) for task in self._tasks.values()]
            self.metering.measure_idle()
            wait(measuring)
        return super().open(items, watch=watch)

    def in_use(self, device: Device) -> bool:
        """Each task checks at its own card, while the job has no worker on any."""
        if device.task is None or device.kind == "cpu":
            return super().in_use(device)
        checks = [
            self._tasks[m.task].ask(CheckInUse(m.kind), bool) for m in device.members if m.task
        ]
        own = any(map(super().in_use, [m for m in device.members if m.task == 0]))
        return any([own, *(check.exception() is None and check.result() for check in checks)])

    def gather(self, item: Item) -> Gathering:
        group = item.target.device
        if group.task is None:
            return super().gather(item)
        summaries = [self._summaries[member.task or 0] for member in group.members]
        needs = [
            (device.lengths.ramp_s, device.lengths.window_s)
            for summary in summaries
            for device in summary.devices
            if device.lengths and (device.backend, device.kind) == (item.target.backend, group.kind)
        ]
        lengths = Lengths(*map(max, zip(*needs, strict=True))) if needs else None
        mixed = any(unlike(self._summaries[0], summary) for summary in summaries)
        members = [
            _JobMember(rank, process, lengths, (Caution.UNLIKE_NODES,) * mixed)
            for rank, process in zip(self._job.ranks(group), self._processes(item), strict=True)
        ]
        if len(self._job.nodes_of(group.members)) == 1:
            return on_this_machine(members)
        return Gathering(members=members, address=self._address.spare(), across_nodes=True)

    def _processes(self, item: Item) -> list[RankProcess]:
        members = item.target.device.members
        tasks = [self._tasks.get(member.task or 0) for member in members]
        if any(task and task.lost for task in tasks):
            return list(map(UnstartedRank, tasks))
        cpus = [(self._job.node_of(m), self._summaries[m.task or 0].cpus) for m in members]
        processes: list[RankProcess] = []
        for task, sharing in zip(tasks, map(cpus.count, cpus), strict=True):
            if task is None:
                processes.append(OwnRank(self, self._job, item, sharing))
            else:
                task.ask(Start(item.identity, sharing, item.threads), type(None))
                processes.append(RemoteRank(task))
        return processes


@dataclass(frozen=True)
class _JobMember:
    rank: Rank
    process: RankProcess
    # The longest that any rank's sensors need. Ranks whose loops differed would hang.
    lengths: Lengths | None
    warnings: tuple[str, ...]

    def perform(self, step: Step) -> Outcome:
        if not isinstance(step, Measure):
            return self.process.perform(step)
        outcome = self.process.perform(Measure(replace(step.task, lengths=self.lengths)))
        return replace(outcome, warnings=(*outcome.warnings, *self.warnings))

    def pulse(self, wait_s: float) -> Pulse:
        return self.process.pulse(wait_s)

    def close(self) -> None:
        self.process.close()
