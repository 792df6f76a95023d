"""Devices whose outputs are wrong, or that fail where their peers do not."""

from collections import Counter
from collections.abc import Iterator

from flopwatt.analysis.outliers.digest import Reading, Task
from flopwatt.analysis.outliers.nodes import Notes, Peers
from flopwatt.analysis.outliers.records import LEAST_PEERS, Finding, Kind
from flopwatt.schema.result import Status


def failures(peers: Peers, notes: Notes) -> Iterator[tuple[int, Finding]]:
    """One finding for each device, with its place in `Peers.members`."""
    statuses: dict[Task, Counter[str]] = {}
    for _, device in peers.members:
        for task, reading in device.readings.items():
            if task not in statuses:
                statuses[task] = Counter()
            statuses[task][reading.status] += 1
    for row, (node, device) in enumerate(peers.members):
        own = []
        for task, reading in device.readings.items():
            if reading.status == Status.OK:
                continue
            seen = statuses[task]
            if _is_its_own(reading, seen):
                own.append(reading)
                continue
            what = f"{reading.status} results of {task.case} with {task.backend} on {peers.name}"
            why = f"{seen.total() - seen[Status.OK]} of {seen.total()} devices fail it"
            notes.add(what, f"{why}, so no one device is to blame", node.name)
        if not own:
            continue
        first = min(own, key=lambda reading: reading.status != Status.WRONG)
        seen = statuses[first.task]
        detail = "wrong outputs" if first.status == Status.WRONG else f"status {first.status}"
        if seen[Status.OK]:
            detail += f" where {seen[Status.OK]} of its peers are ok"
        if len(own) > 1:
            detail += f" (it fails {len(own)} of {len(device.readings)} cases)"
        yield (
            row,
            Finding(
                kind=Kind.WRONG,
                node=node.name,
                device=device.slot,
                uuid=device.uuid,
                pci=device.pci,
                group=peers.name,
                case=first.task.case,
                target=f"{first.task.backend}:{first.slot}",
                peers=seen.total(),
                detail=f"{detail}: {first.reason}" if first.reason else detail,
            ),
        )


def _is_its_own(reading: Reading, seen: Counter[str]) -> bool:
    """Wrong outputs are excused only where enough devices all give them: that is software."""
    if reading.status == Status.WRONG:
        return seen[Status.WRONG] < max(seen.total(), LEAST_PEERS)
    return 2 * seen[Status.OK] >= seen.total()
