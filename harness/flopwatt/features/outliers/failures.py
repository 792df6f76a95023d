"""Devices whose outputs are wrong, or that fail where their peers do not."""

from collections import Counter, defaultdict

from flopwatt.features.outliers.digest import DeviceReading, DeviceTask, FleetDevice
from flopwatt.features.outliers.nodes import NodeHistory, Omissions, PeerGroup
from flopwatt.features.outliers.records import LEAST_PEERS, Finding, Kind, SharedFailure
from flopwatt.schema.result import Status


class Failures:
    """A group's failed results, split into those of single devices and those that many share."""

    def __init__(self, peers: PeerGroup, notes: Omissions) -> None:
        self._group = peers.name
        self._seen: defaultdict[DeviceTask, Counter[str]] = defaultdict(Counter)
        for _, device in peers.members:
            for task, reading in device.readings.items():
                self._seen[task][reading.status] += 1
        # One finding for each device, with its place in `PeerGroup.members`.
        self.own: list[tuple[int, Finding]] = []
        shared: dict[tuple[DeviceTask, str], list[tuple[str, DeviceReading]]] = {}
        for row, (node, device) in enumerate(peers.members):
            own = []
            for task, reading in device.readings.items():
                if reading.status == Status.OK:
                    continue
                if _is_its_own(reading, self._seen[task]):
                    own.append(reading)
                elif reading.failed:
                    shared.setdefault((task, reading.status), []).append((node.name, reading))
                elif self._seen[task][Status.OK]:
                    notes.add(f"{task.case} with {task.backend}", "it was skipped", node.name)
            if own:
                self.own.append((row, self._finding(node, device, own)))
        self.shared = [
            SharedFailure(
                group=peers.name,
                case=task.case,
                backend=task.backend,
                status=status,
                reason=failed[0][1].reason,
                devices=len(failed),
                peers=self._seen[task].total(),
                nodes=tuple(dict.fromkeys(name for name, _ in failed)),
            )
            for (task, status), failed in shared.items()
        ]

    def _finding(self, node: NodeHistory, device: FleetDevice, own: list[DeviceReading]) -> Finding:
        first = min(own, key=lambda reading: reading.status != Status.WRONG)
        seen = self._seen[first.task]
        detail = status_words(first.status)
        if seen[Status.OK]:
            detail += f" where {seen[Status.OK]} of its peers are ok"
        if len(own) > 1:
            detail += f" (it fails {len(own)} of {len(device.readings)} cases)"
        return Finding(
            kind=Kind.WRONG,
            node=node.name,
            device=device.slot,
            uuid=device.uuid,
            pci=device.pci,
            group=self._group,
            case=first.task.case,
            options=dict(first.task.options),
            target=f"{first.task.backend}:{first.slot}",
            peers=seen.total(),
            detail=f"{detail}: {first.reason}" if first.reason else detail,
        )


def status_words(status: str) -> str:
    return "wrong outputs" if status == Status.WRONG else f"status {status}"


def _is_its_own(reading: DeviceReading, seen: Counter[str]) -> bool:
    if reading.status == Status.WRONG:
        # Where enough devices all give wrong outputs, the software is at fault.
        return seen[Status.WRONG] < max(seen.total(), LEAST_PEERS)
    if reading.status == Status.SKIPPED:
        # A skip counts only if it is rare. Near a time or memory limit, some healthy devices skip
        # too.
        return LEAST_PEERS * (seen.total() - seen[Status.OK]) <= seen.total()
    return 2 * seen[Status.OK] >= seen.total()
