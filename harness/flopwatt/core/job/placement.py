"""Which device each task of a job takes, and which tasks make a case's group."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.backends.base import Device
from flopwatt.core.job.launch import Launch
from flopwatt.core.job.records import JointItem, PlanSummary, TaskDevice
from flopwatt.core.plan.groups import Placement, group_of
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.core.runner.planning import Plan
from flopwatt.output.units import count
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import NODES, Rank

# One calls the card, and a library such as NCCL keeps another busy with the network.
_CPUS_PER_CARD = 2


class Task(NamedTuple):
    """What the leader knows of a follower."""

    node: str
    summary: PlanSummary


def is_joint(item: Item) -> bool:
    return (item.case.ranks or 0) > 1


class TaskPlacement(Placement):
    """A follower's placement: each group is the one device that the task takes."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        # The devices that the task sees, by backend and kind.
        self._visible: dict[tuple[str, str], Sequence[Device]] = {}

    def check(self, cases: Sequence[Case]) -> None:
        """A job has no limit but its size."""

    def default_ranks(self, devices: Sequence[Device]) -> int:
        return self._launch.size

    def groups(self, case: Case, backend: str, devices: Sequence[Device]) -> list[Device]:
        if case.ranks == 1:
            return super().groups(case, backend, devices)
        self._visible.setdefault((backend, devices[0].kind), devices)
        return [self._group(backend, [self._own(backend, devices[0].kind)])]

    def shortfall(self, case: Case, group: Device) -> str | None:
        if (case.ranks or 0) <= self._launch.size:
            return None
        return f"needs {case.ranks} ranks, and the job has {self._launch.size} tasks"

    def metered(self, target: Target) -> Device:
        return target.device if target.device.task is None else self.own(target).device

    def own(self, target: Target) -> Target:
        """This task's device, under the name of the group's target."""
        return replace(target, device=self._own(target.backend, target.device.kind))

    def summary(self, plan: Plan) -> PlanSummary:
        joint = list(filter(is_joint, plan.items))
        lengths = {
            (item.target.backend, item.target.device.kind): coverage.lengths
            for item in joint
            if (coverage := plan.coverage.get(item.target.name))
        }
        return PlanSummary(
            items=frozenset(map(JointItem.of, joint)),
            devices=tuple(
                replace(self._described(*k), lengths=lengths.get(k)) for k in self._visible
            ),
            hardware=plan.run.machine.hardware,
            software=plan.run.software,
            cpus=_cpus(),
        )

    def _own(self, backend: str, kind: str) -> Device:
        """With --gpus-per-task or --gpu-bind, it sees only devices of its own."""
        devices = self._visible[backend, kind]
        own = devices[self._launch.local_rank % len(devices)]
        return replace(own, task=self._launch.rank, ranks_share_process=False)

    def _described(self, backend: str, kind: str) -> TaskDevice:
        own = self._own(backend, kind)
        return TaskDevice(backend=backend, slot=own.slot, name=own.name, uuid=own.uuid, pci=own.pci)

    def _group(self, backend: str, members: Sequence[Device]) -> Device:
        """Its worker sees every card that the task does, or it could not reach their memory."""
        visible = self._visible[backend, members[0].kind]
        whole = group_of([replace(device, ranks_share_process=False) for device in visible])
        in_order = sorted(members, key=lambda member: (len(member.slot), member.slot))
        return replace(group_of(in_order), members=tuple(members), environment=whole.environment)


class JobPlacement(TaskPlacement):
    """The leader's placement: a group has the devices of the job's first tasks."""

    def __init__(self, launch: Launch, followers: Callable[[], Sequence[Task]]) -> None:
        """`followers` waits for their plans, in order of rank. It is called once, if at all."""
        super().__init__(launch)
        self.followers = cache(followers)
        self._members = cache(self._find_members)

    def groups(self, case: Case, backend: str, devices: Sequence[Device]) -> list[Device]:
        (own,) = super().groups(case, backend, devices)
        if case.ranks == 1:
            return [own]
        members = self._members(backend, own.kind)
        here = [member for member in members if self.node_of(member) == self._launch.node]
        paired = case.every_pair and own.kind != "cpu" and len(here) > 1
        chosen = combinations(here, 2) if paired else [members[: case.ranks]]
        return [
            self._in_one_process(each, devices) or self._across(backend, each) for each in chosen
        ]

    def ranks_here(self, group: Device) -> int:
        return sum(self.node_of(member) == self._launch.node for member in group.members)

    def cores_here(self, usable: int) -> int:
        here = [summary.cpus for node, summary in self.followers() if node == self._launch.node]
        return usable + len(set().union(*here) - set(_cpus()))

    def options(self, group: Device) -> dict[str, str]:
        nodes = len(self.nodes_of(group.members))
        return {NODES: str(nodes)} if nodes > 1 else {}

    def notes(self, items: Sequence[Item]) -> list[str]:
        """Says so where the tasks leave cards unused, or have too few CPUs to drive them."""
        tasks = 1 + sum(node == self._launch.node for node, _ in self.followers())
        used = {(item.target.backend, item.target.device.kind) for item in items if is_joint(item)}
        notes = [
            f"Each task takes one device, so the ranks use {tasks} of the {visible} {kind} devices "
            f"on {self._launch.node}. Start {visible} tasks on each node to use them all."
            for kind, visible in sorted({(key[1], len(self._visible[key])) for key in used})
            if visible > tasks
        ]
        cores = self.cores_here(len(_cpus()))
        if any(kind != "cpu" for _, kind in used) and 0 < cores < _CPUS_PER_CARD * tasks:
            notes.append(
                f"The tasks on {self._launch.node} have {count(cores, 'CPU')} for "
                f"{count(tasks, 'rank')}, which may slow the exchange. "
                "Give each task more, as with --cpus-per-task=4."
            )
        return notes

    def ranks(self, group: Device) -> list[Rank]:
        """A group on one node is recorded as in a run without a launcher."""
        several = len(self.nodes_of(group.members)) > 1
        return [
            Rank(node=self.node_of(m) if several else None, device=m.slot, device_uuid=m.uuid)
            for m in group.members
        ]

    def node_of(self, member: Device) -> str:
        return self.followers()[member.task - 1].node if member.task else self._launch.node

    def nodes_of(self, members: Sequence[Device]) -> set[str]:
        return set(map(self.node_of, members))

    def _in_one_process(
        self, members: Sequence[Device], devices: Sequence[Device]
    ) -> Device | None:
        """Where a run on this machine would have one process for them, so has the job."""
        if not devices[0].ranks_share_process or len(self.nodes_of(members)) > 1:
            return None
        seen = {_card(device): device for device in devices}
        found = [seen[_card(member)] for member in members if _card(member) in seen]
        return group_of(found) if len(found) == len(members) else None

    def _across(self, backend: str, members: Sequence[Device]) -> Device:
        group = self._group(backend, members)
        if group.kind == "cpu" or len(self.nodes_of(members)) == 1:
            return group
        # Cards of different nodes may all have one slot.
        return replace(group, uuid=None, pci=None, locator=None)

    def _find_members(self, backend: str, kind: str) -> list[Device]:
        """Each task's device, by rank. Raises `UserError` if two would share a card."""
        taken = [self._described(backend, kind)]
        for rank, (node, summary) in enumerate(self.followers(), 1):
            if not (
                found := [s for s in summary.devices if (s.backend, s.kind) == (backend, kind)]
            ):
                raise UserError(
                    f"Rank {rank} on {node} planned no case for {backend}:{kind}, as rank 0 did.",
                    "Give every task the same command and devices, or choose with --backend and "
                    "--device. `flopwatt devices` on that node shows what it has.",
                )
            taken += found
        own = self._own(backend, kind)
        members = [
            replace(own, task=rank, slot=each.slot, name=each.name, uuid=each.uuid, pci=each.pci)
            for rank, each in enumerate(taken)
        ]
        if kind == "cpu":
            return members
        for node, ours in grouped(members, self.node_of).items():
            if (cards := len(set(map(_card, ours)))) < len(ours):
                raise UserError(
                    f"{len(ours)} tasks on {node} would share {count(cards, f'{kind} device')}.",
                    "Start one task for each device, as with --ntasks-per-node or "
                    "--nproc-per-node, or measure other devices with --device.",
                )
            # Tasks that see only their own card all call it the first.
            if len({member.slot for member in ours}) < len(ours):
                for number, member in enumerate(sorted(ours, key=_card)):
                    members[member.task or 0] = replace(member, slot=f"{kind}:{number}")
        return members


def _cpus() -> tuple[int, ...]:
    return tuple(sorted(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else ()


def _card(device: Device) -> tuple[str, ...]:
    """Equal for one card of a node, whichever task sees it. Cards sort by it as slots do."""
    known = device.pci or device.uuid
    return (device.pci or "", device.uuid or "") if known else (device.slot,)
