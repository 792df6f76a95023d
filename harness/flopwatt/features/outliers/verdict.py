"""Judges a fleet: each group of like devices, for each kind of finding."""

from collections.abc import Iterable

from msgspec.structs import replace

from flopwatt.features.outliers.absent import CardCounts
from flopwatt.features.outliers.contrasts import UsualValues
from flopwatt.features.outliers.failures import Failures
from flopwatt.features.outliers.network_failures import network_failures
from flopwatt.features.outliers.network_speed import NetworkSpeed
from flopwatt.features.outliers.nodes import (
    Omissions,
    PeerGroup,
    join_nodes,
    natural_order,
    peer_groups,
)
from flopwatt.features.outliers.pairs import pair_groups
from flopwatt.features.outliers.records import (
    LEAST_PEERS,
    Check,
    DeviceRow,
    Finding,
    FleetVerdict,
    GroupVerdict,
    Kind,
    SharedFailure,
    Subject,
)
from flopwatt.features.outliers.selecting import selected_digests
from flopwatt.features.outliers.statistical_tests import StatisticalTests
from flopwatt.features.outliers.table import gap_from, gaps, note_unjudged
from flopwatt.series.selection import GivenRuns


def find_outliers(given: GivenRuns) -> FleetVerdict:
    """Takes the runs one at a time, in any order, and reads neither samples nor traces."""
    notes = Omissions()
    digests, selection_notes = selected_digests(given, notes)
    nodes = join_nodes(digests, notes)
    groups = peer_groups(nodes)
    card_counts = CardCounts(nodes, groups, notes)
    judged = sum(len(peers.members) for peers in groups if len(peers.members) >= LEAST_PEERS)
    paired = pair_groups(digests, notes)
    judged += sum(len(pairs.nodes) for pairs in paired)
    findings: list[Finding] = []
    shared: list[SharedFailure] = []
    summaries = []
    for peers in groups:
        figures, failures = StatisticalTests(peers), Failures(peers, notes)
        shared += failures.shared
        note_unjudged(peers, figures.rates, notes)
        # Every device of the fleet gets an equal part of the false-alarm budget.
        found = [*failures.own, *figures.findings(len(peers.members) / max(judged, 1))]
        if found:
            usual = UsualValues(peers)
            findings += [replace(f, differences=usual.contrasts(row)) for row, f in found]
        findings += card_counts.findings(peers)
        checks = [Check(kind=Kind.WRONG, judged=True, peers=len(peers.members))]
        checks += [card_counts.check(peers)] if card_counts.covers(peers) else []
        summaries.append(_summary(peers, figures, (*checks, *figures.checks()), found))
    for pairs in paired:
        failing, common = network_failures(pairs, notes)
        speed = NetworkSpeed(pairs, len(pairs.nodes) / judged, notes)
        findings += [*failing, *speed.findings]
        shared += common
        summaries.append(speed.summary(failing))
    kinds = list(Kind)
    findings.sort(
        key=lambda f: (natural_order(f.node), natural_order(f.device or ""), kinds.index(f.kind))
    )
    return FleetVerdict(
        runs=len({(run.id, run.host, run.tag, run.uuids) for run in digests}),
        nodes=len({node.name for node in nodes}.union(*(pairs.nodes for pairs in paired))),
        devices=sum(len(peers.members) for peers in groups if peers.subject is Subject.DEVICE),
        findings=tuple(findings),
        shared_failures=tuple(shared),
        groups=tuple(summaries),
        left_out=notes.omissions(),
        caveats=_caveats([*groups, *(pairs.peers for pairs in paired)]),
        notes=tuple(selection_notes),
    )


def _caveats(groups: Iterable[PeerGroup]) -> dict[str, tuple[str, ...]]:
    found: dict[str, set[str]] = {}
    for _, device in (member for peers in groups for member in peers.members):
        for task, reading in device.readings.items():
            if labels := (*reading.caveats, *reading.warnings):
                found.setdefault(task.case, set()).update(labels)
    return {case: tuple(sorted(found[case])) for case in sorted(found)}


def _summary(
    peers: PeerGroup,
    figures: StatisticalTests,
    checks: tuple[Check, ...],
    found: list[tuple[int, Finding]],
) -> GroupVerdict:
    count = len(peers.members)
    table, logs, pooled = gaps(figures.rates, count)
    kinds: dict[int, tuple[Kind, ...]] = {}
    for row, finding in found:
        kinds[row] = (*kinds.get(row, ()), finding.kind)
    rows = []
    for row, (node, device) in enumerate(peers.members):
        fades = (reading.fade for reading in device.readings.values())
        drops = (fade.drop for fade in fades if fade and fade.drop is not None)
        rows.append(
            DeviceRow(
                node=node.name,
                device=device.slot,
                uuid=device.uuid,
                gap=gap_from(pooled[row]),
                gaps=tuple(map(gap_from, logs[row].tolist())),
                drop=max(drops, default=None),
                kinds=kinds.get(row, ()),
            )
        )
    return GroupVerdict(
        name=peers.name,
        model=peers.model_name,
        cpu=peers.cpu,
        nodes=len({node.name for node, _ in peers.members}),
        devices=count,
        checks=checks,
        columns=tuple(series.summary() for series in table),
        rows=tuple(rows),
        subject=peers.subject,
    )
