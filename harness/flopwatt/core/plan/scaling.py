"""What a plan needs so that several ranks can be held against one device."""

from collections.abc import Sequence

from flopwatt.core.plan.groups import Placement
from flopwatt.core.plan.records import Item
from flopwatt.output.units import count


def without_spare_baselines(items: Sequence[Item]) -> list[Item]:
    """Where a group takes several cards, their case for one device runs only on its first."""
    firsts = {
        (item.case.one_device, item.target.backend, item.target.device.kind): members[0].slot
        for item in _scaled(items)
        if (members := item.target.device.members)
    }

    def is_spare(item: Item) -> bool:
        device = item.target.device
        first = firsts.get((item.case.id, item.target.backend, device.kind), device.slot)
        return first != device.slot

    return [item for item in items if not is_spare(item)]


def cpu_ranks(items: Sequence[Item], placement: Placement) -> int:
    """The most processes of one case that share this CPU, each with the run's threads."""
    groups = (item.target.device for item in _scaled(items))
    on_cpu = (group for group in groups if group.kind == "cpu" and not group.ranks_share_process)
    return max(map(placement.ranks_here, on_cpu), default=1)


def thread_notes(ranks: int, threads: int, cores: int, chosen: bool) -> list[str]:
    """`ranks` is from `cpu_ranks`, and `chosen` says that the user set the threads."""
    # More ranks than cores have a note of their own.
    if not 1 < ranks <= cores:
        return []
    if ranks * threads > cores:
        return [
            f"--threads is for each rank, so {ranks} ranks need {ranks * threads} cores, and will "
            f"get no efficiency on {cores}. Use `--threads {cores // ranks}`."
        ]
    each = count(threads, "thread")
    return [] if chosen else [f"Every case gets {each}, so that {ranks} ranks fit {cores} cores."]


def _scaled(items: Sequence[Item]) -> list[Item]:
    return [item for item in items if item.case.one_device and item.skip is None]
