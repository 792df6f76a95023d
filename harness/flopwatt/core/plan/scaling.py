"""What a plan needs so that several ranks can be held against one device."""

from collections.abc import Sequence
from typing import NamedTuple

from flopwatt.core.plan.groups import Placement
from flopwatt.core.plan.records import Case, Item
from flopwatt.output.units import count


class CpuShare(NamedTuple):
    """The most processes of one case that share this CPU, and the cores that they have."""

    ranks: int
    cores: int

    @property
    def threads(self) -> int:
        """The most that each can have. One device alone must be given no more."""
        return max(1, self.cores // self.ranks)

    def notes(self, threads: int, chosen: bool) -> list[str]:
        """`chosen` says that the user set the threads."""
        ranks, cores = self
        # More ranks than cores have a note of their own.
        if not 1 < ranks <= cores:
            return []
        if threads > self.threads:
            return [
                f"--threads is for each rank, so {ranks} ranks need {ranks * threads} cores, and "
                f"will get no efficiency on {cores}. Use `--threads {self.threads}`."
            ]
        fit = (
            f"Every case gets {count(threads, 'thread')}, so that {ranks} ranks fit {cores} cores."
        )
        return [] if chosen else [fit]


def cpu_share(items: Sequence[Item], cores: int, placement: Placement) -> CpuShare | None:
    """`cores` are this process's. None where no such case has a process for each rank on a CPU."""
    groups = (item.target.device for item in _scaled(items))
    on_cpu = [group for group in groups if group.kind == "cpu" and not group.ranks_share_process]
    if not on_cpu:
        return None
    return CpuShare(max(map(placement.ranks_here, on_cpu)), placement.cores_here(cores))


def without_weightless(cases: Sequence[Case]) -> tuple[Sequence[Case], list[str]]:
    """Those with no gradients to share give way to a note, if others have some."""
    idle = {
        case.id: case.workload for case in cases if case.one_device and case.work.parameters == 0
    }
    if not idle or not any(case.one_device and case.work.parameters for case in cases):
        return cases, []
    names = ", ".join(dict.fromkeys(idle.values()))
    note = f"Left out on several ranks, for lack of weights whose gradients they share: {names}."
    return [case for case in cases if case.id not in idle], [note]


def without_spare_baselines(items: Sequence[Item]) -> list[Item]:
    """Where a group takes several cards, their case for one device runs only on its first."""
    planned = {(item.case.id, item.target.name) for item in items}
    firsts = {}
    for item in _scaled(items):
        backend, first = item.target.backend, item.target.device.members[0]
        # A launcher's task that sees only its own card calls it by another slot.
        if (item.case.one_device, f"{backend}:{first.slot}") in planned:
            firsts[item.case.one_device, backend, first.kind] = first.slot

    def is_spare(item: Item) -> bool:
        device = item.target.device
        first = firsts.get((item.case.id, item.target.backend, device.kind), device.slot)
        return first != device.slot

    return [item for item in items if not is_spare(item)]


def _scaled(items: Sequence[Item]) -> list[Item]:
    return [item for item in items if item.case.one_device and item.skip is None]
