"""The nodes that fail with every partner, and the failures of pairs that they do not explain."""

import numpy as np
from msgspec.structs import replace

from flopwatt.features.outliers.digest import DeviceTask
from flopwatt.features.outliers.failures import Failures, status_words
from flopwatt.features.outliers.nodes import Omissions
from flopwatt.features.outliers.pairs import PairGroup
from flopwatt.features.outliers.records import Finding, Kind, SharedFailure
from flopwatt.schema.result import Status


def network_failures(
    pairs: PairGroup, notes: Omissions
) -> tuple[list[Finding], list[SharedFailure]]:
    readings = pairs.readings
    own: dict[int, list[DeviceTask]] = {}
    unexplained = [dict(each) for each in readings]
    for task in dict.fromkeys(t for each in readings for t, r in each.items() if r.failed):
        failed = np.array([task in each and each[task].failed for each in readings])
        passed = np.array([task in each and each[task].status == Status.OK for each in readings])
        named = pairs.pairing.failing(failed, passed)
        for node in np.flatnonzero(named).tolist():
            own.setdefault(node, []).append(task)
        for row in np.flatnonzero(pairs.pairing.touching(named)).tolist():
            unexplained[row].pop(task, None)
    members = [
        (pair, replace(device, readings=rest))
        for (pair, device), rest in zip(pairs.peers.members, unexplained, strict=True)
    ]
    failures = Failures(replace(pairs.peers, members=members), notes)
    sound = {}
    for row, _ in failures.own:
        tasks = [task for task, each in unexplained[row].items() if each.status != Status.OK]
        ends = pairs.pairing.ends[row]
        sound[row] = all(_passes(pairs, node, task) for node in ends for task in tasks)
    findings = [_failing_node(pairs, node, tasks) for node, tasks in own.items()]
    findings += pairs.of_pairs(dict(failures.own), sound)
    ends_by_name = {pair.name: pairs.names(row) for row, (pair, _) in enumerate(members)}
    return findings, [
        replace(each, nodes=tuple(dict.fromkeys(n for p in each.nodes for n in ends_by_name[p])))
        for each in failures.shared
    ]


def _passes(pairs: PairGroup, node: int, task: DeviceTask) -> bool:
    found = (pairs.readings[row].get(task) for row in pairs.rows[node])
    return any(each and each.status == Status.OK for each in found)


def _failing_node(pairs: PairGroup, node: int, tasks: list[DeviceTask]) -> Finding:
    own = [(row, pairs.readings[row].get(task)) for task in tasks for row in pairs.rows[node]]
    failed = [(row, each) for row, each in own if each and each.failed]
    first = min((each for _, each in failed), key=lambda each: each.status != Status.WRONG)
    statuses = {row: each.status for row, each in failed if each.task == first.task}
    detail = " or ".join(map(status_words, dict.fromkeys(statuses.values())))
    detail += f" with each of its {len(statuses)} partners"
    detail += f" (it fails {len(tasks)} cases)" * (len(tasks) > 1)
    detail += f": {first.reason}" if first.reason else ""
    finding = pairs.finding(Kind.WRONG, pairs.nodes[node], first, detail)
    return replace(finding, partners=pairs.partners(node, list(statuses)))
