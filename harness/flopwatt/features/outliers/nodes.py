"""Joins each node's runs into its present state, and groups its devices with their peers."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.features.outliers.digest import CPU, FleetDevice, RunDigest
from flopwatt.features.outliers.records import Omission, Subject
from flopwatt.schema.accelerator import Accelerator
from flopwatt.schema.result import Status


class Omissions:
    """What was left out. One line stands for all the nodes that it concerns."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[str, str], dict[str, None]] = {}

    def add(self, what: str, reason: str, *nodes: str) -> None:
        self._nodes.setdefault((what, reason), {}).update(dict.fromkeys(nodes))

    def omissions(self) -> tuple[Omission, ...]:
        return tuple(
            Omission(what=what, reason=reason, nodes=tuple(nodes))
            for (what, reason), nodes in self._nodes.items()
        )


class NodeHistory(Struct, kw_only=True):
    name: str
    # The oldest first.
    runs: list[RunDigest]
    devices: list[FleetDevice]

    @property
    def newest(self) -> RunDigest:
        return self.runs[-1]


class PeerGroup(Struct, kw_only=True):
    """The devices of one model in nodes of one CPU model."""

    name: str
    model: str
    model_name: str
    cpu: str
    members: list[tuple[NodeHistory, FleetDevice]]

    @property
    def subject(self) -> Subject:
        return self.members[0][1].subject


def natural_order(text: str) -> list[str | tuple[int, str]]:
    """A key that puts `node9` before `node10`."""
    parts = re.split(r"([0-9]+)", text)
    return [(len(part), part) if index % 2 else part for index, part in enumerate(parts)]


def join_nodes(digests: Iterable[RunDigest], notes: Omissions) -> list[NodeHistory]:
    by_node: dict[tuple[str, str | None], list[RunDigest]] = {}
    for run in (run for run in digests if run.devices or not run.across):
        by_node.setdefault((run.host, run.tag), []).append(run)
    # An untagged run joins the `fleet` node with the same host name, if there is exactly one.
    tagged = Counter(host for host, tag in by_node if tag)
    for host, tag in list(by_node):
        if tag and tagged[host] == 1:
            by_node[host, tag] += by_node.pop((host, None), [])
    uses = Counter(tag or host for host, tag in by_node)
    named: dict[str, list[RunDigest]] = {}
    for (host, tag), runs in by_node.items():
        named |= _split_shared_name(
            f"{tag} ({host})" if tag and uses[tag] > 1 else tag or host, runs
        )
    nodes = (history(name, runs, notes) for name, runs in named.items())
    return sorted(nodes, key=lambda node: natural_order(node.name))


def history(name: str, runs: list[RunDigest], notes: Omissions) -> NodeHistory:
    runs = sorted(runs, key=lambda run: (run.started, run.id, run.complete))
    if any(run.cpu != runs[-1].cpu for run in runs):
        notes.add("earlier runs", "the node had another CPU then", name)
        runs = [run for run in runs if run.cpu == runs[-1].cpu]
    if not runs[-1].complete:
        notes.add("the rest of an unfinished run", "it was interrupted", name)
    return NodeHistory(name=name, runs=runs, devices=_devices(name, runs, notes))


def _split_shared_name(name: str, runs: list[RunDigest]) -> dict[str, list[RunDigest]]:
    """Split the runs of nodes that share a host name, as containers may.

    Two runs are from different nodes if they overlap in time with different cards in the same
    slots.
    """
    with_cards = sorted((run for run in runs if run.uuids), key=lambda run: run.started)
    if not any(
        b.started <= a.finished
        and a.uuids.isdisjoint(b.uuids)
        and {d.pci or d.slot for d in a.devices if d.uuid and not d.sliced}
        & {d.pci or d.slot for d in b.devices if d.uuid}
        for a, b in pairwise(with_cards)
    ):
        return {name: runs}
    names: dict[str, str] = {}
    nodes: dict[str, list[RunDigest]] = {}
    for run in runs:
        uuids = sorted(run.uuids)
        first = f"{name} ({uuids[0]})" if uuids else name
        own = next((names[uuid] for uuid in uuids if uuid in names), first)
        names |= dict.fromkeys(uuids, own)
        nodes.setdefault(own, []).append(run)
    return nodes


def same_card(a: Accelerator | FleetDevice, b: Accelerator | FleetDevice) -> bool:
    return a.uuid == b.uuid if a.uuid and b.uuid else a.pci == b.pci


def _devices(node: str, runs: list[RunDigest], notes: Omissions) -> list[FleetDevice]:
    """The newest result of each task, on the devices that are still there."""
    devices: dict[str, FleetDevice] = {}
    for run in reversed(runs):
        for device in run.devices:
            later = devices.get(device.place) or next(
                (d for d in devices.values() if device.uuid and d.uuid == device.uuid), None
            )
            replaced = later is not None and not same_card(later, device)
            if replaced or _has_left(device, run, runs[-1]):
                notes.add("results of a card", "it has since left the node", node)
            elif later is None:
                devices[device.place] = device
            else:
                _add_earlier(later, device, node, notes)
    return sorted(devices.values(), key=lambda device: natural_order(device.slot))


def _has_left(device: FleetDevice, run: RunDigest, newest: RunDigest) -> bool:
    if device.card:
        return not any(same_card(device.card, card) for card in newest.machine.accelerators)
    # Without a list of cards, a card has left only if a later run of the same selection did not use
    # it.
    again = (
        run is not newest
        and run.selection_key is not None
        and run.selection_key == newest.selection_key
    )
    return again and device.uuid is not None and device.uuid not in newest.uuids


def _add_earlier(device: FleetDevice, earlier: FleetDevice, node: str, notes: Omissions) -> None:
    for task, reading in earlier.readings.items():
        kept = device.readings.setdefault(task, reading)
        if reading.status == Status.WRONG and device.software == earlier.software:
            # Corruption is intermittent, so a later good run does not cancel a wrong output.
            if kept.status != Status.WRONG:
                reason = f"{reading.reason or 'no reason recorded'} (in an earlier run)"
                device.readings[task] = replace(reading, reason=reason)
        elif kept.status == Status.OK and reading.status != Status.OK:
            what = f"an earlier {reading.status} result of {task.case} on {device.slot}"
            notes.add(what, "a later run of it was ok", node)
        elif kept.status == Status.OK and not kept.calls_per_s:
            device.readings[task] = reading
        elif kept is not reading:
            notes.add("earlier results", "a device's newest result of each case counts", node)


def peer_groups(nodes: list[NodeHistory]) -> list[PeerGroup]:
    """Group the devices by model and CPU. A missing model is taken from a card of the same name."""
    single = (d for node in nodes for d in node.devices if d.subject is Subject.DEVICE)
    models = {d.name: d.model for d in single if d.model}
    for node in nodes:
        for device in (d for run in node.runs for d in run.devices):
            device.model = device.model or models.get(device.name, device.name)
    groups: dict[tuple[str, str], PeerGroup] = {}
    names: set[str] = set()
    for node in nodes:
        cpu = node.newest.cpu
        for device in node.devices:
            model = device.model or device.name
            if (model, cpu) not in groups:
                name = cpu if model == CPU else f"{device.name} with {cpu}"
                if device.subject is Subject.RANKS:
                    name = f"Ranks on {cpu if device.name == 'CPU' else name}"
                name = f"{name} ({model})" if name in names else name
                names.add(name)
                shown = cpu if model == CPU else device.name
                groups[model, cpu] = PeerGroup(
                    name=name, model=model, model_name=shown, cpu=cpu, members=[]
                )
            groups[model, cpu].members.append((node, device))
    return sorted(
        groups.values(),
        key=lambda g: (g.subject is Subject.RANKS, g.model == CPU, -len(g.members), g.name),
    )
