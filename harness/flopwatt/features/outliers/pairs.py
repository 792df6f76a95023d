"""Joins the runs of each pair of nodes, and groups the pairs of like hardware."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.commands.fleet_folder import name_of
from flopwatt.features.outliers.digest import NETWORK, AcrossNodes, DeviceReading, RunDigest
from flopwatt.features.outliers.nodes import (
    NodeHistory,
    Omissions,
    PeerGroup,
    history,
    natural_order,
)
from flopwatt.features.outliers.partners import Pairing
from flopwatt.features.outliers.records import Finding, Kind

_MORE_PARTNERS = "run more pairs, as `flopwatt fleet --resume --partners N` does"


class PairGroup:
    """The pairs of one kind of hardware. A row is a pair, and a node is its place in `nodes`."""

    def __init__(self, hardware: str, pairs: dict[tuple[str, ...], NodeHistory]) -> None:
        # A pair is one member, named `a,b`, whichever of the two led its runs.
        self.peers = PeerGroup(
            name=f"Pairs of {hardware}",
            model=NETWORK,
            model_name=NETWORK,
            cpu=next(iter(pairs.values())).newest.cpu,
            members=[(pair, pair.devices[0]) for pair in pairs.values()],
        )
        self.readings = [device.readings for _, device in self.peers.members]
        self.nodes = sorted({node for pair in pairs for node in pair}, key=natural_order)
        places = {node: place for place, node in enumerate(self.nodes)}
        ends = [[places[node] for node in pair] for pair in pairs]
        self.pairing = Pairing(np.array(ends, dtype=np.intp), len(self.nodes))
        # By node.
        self.rows: list[list[int]] = [[] for _ in self.nodes]
        for row, pair in enumerate(ends):
            for node in pair:
                self.rows[node].append(row)
        self.remedy = _MORE_PARTNERS if len(self.nodes) > 2 else "pair both with a third node"

    def names(self, row: int) -> tuple[str, ...]:
        return tuple(self.nodes[node] for node in self.pairing.ends[row])

    def partners(self, node: int, rows: list[int]) -> tuple[str, ...]:
        return tuple(self.nodes[other] for other in np.setdiff1d(self.pairing.ends[rows], node))

    def finding(self, kind: Kind, name: str, reading: DeviceReading, detail: str) -> Finding:
        return Finding(
            kind=kind,
            node=name,
            device=NETWORK,
            group=self.peers.name,
            case=reading.task.case,
            target=f"{reading.task.backend}:{reading.slot}",
            options=dict(reading.task.options),
            peers=len(self.nodes),
            detail=detail,
        )

    def of_pairs(self, findings: dict[int, Finding], sound: dict[int, bool]) -> Iterator[Finding]:
        """Adds what to do next. `sound` says, by row, whether both nodes do well with others."""
        seen = Counter(node for row in findings for node in self.names(row))
        for row, finding in findings.items():
            if sound[row]:
                advice = "Both nodes do well with others: run the pair again, then check its path"
            else:
                advice = f"Either node may be the cause: {self.remedy}"
            for node in self.names(row):
                advice += f". {node} is in {seen[node]} such pairs" * (seen[node] > 1)
            detail = f"{finding.detail.rstrip('.')}. {advice}"
            yield replace(finding, detail=detail, pair=self.names(row))


def pair_groups(digests: Iterable[RunDigest], notes: Omissions) -> list[PairGroup]:
    runs = [(run, run.across) for run in digests if run.across and run.across.network.readings]
    runs.sort(key=lambda each: each[0].started)
    hardware = {across.nodes[0]: run.machine.hardware for run, across in runs if across.nodes}
    by_pair: dict[tuple[str, ...], list[RunDigest]] = {}
    for run, across in runs:
        if why := _why_no_pair(across, hardware):
            failed = any(reading.failed for reading in across.network.readings.values())
            what = f"{'failed and other ' * failed}results on {across.count} nodes together"
            notes.add(what, why, name_of(across.nodes) or run.host)
        else:
            pair = tuple(sorted(across.nodes, key=natural_order))
            by_pair.setdefault(pair, []).append(replace(run, devices=(across.network,)))
    pairs = sorted(by_pair, key=lambda pair: list(map(natural_order, pair)))
    alike = grouped(pairs, lambda pair: by_pair[pair][-1].machine.hardware)
    return [
        PairGroup(
            name, {pair: history(name_of(pair), by_pair[pair], notes) for pair in alike[name]}
        )
        for name in sorted(alike)
    ]


def _why_no_pair(across: AcrossNodes, hardware: dict[str, str]) -> str | None:
    if across.count > 2:
        return "only runs on two nodes show which is at fault; `flopwatt fleet --pairs` makes them"
    if len(across.nodes) < 2:
        return "their ranks do not name both nodes"
    if not across.alike or len({hardware[node] for node in across.nodes if node in hardware}) > 1:
        return "the two differ in hardware or software; pair nodes of one kind"
    return None
