"""Judges a fleet: each group of like devices, for each kind of finding."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from flopwatt.features.outliers.absent import CardCounts
from flopwatt.features.outliers.contrasts import UsualValues
from flopwatt.features.outliers.digest import CPU
from flopwatt.features.outliers.failures import Failures
from flopwatt.features.outliers.nodes import (
    Omissions,
    PeerGroup,
    join_nodes,
    natural_order,
    peer_groups,
)
from flopwatt.features.outliers.records import (
    LEAST_PEERS,
    CaseColumn,
    Check,
    DeviceRow,
    Finding,
    FleetVerdict,
    GroupVerdict,
    Kind,
    SharedFailure,
)
from flopwatt.features.outliers.selecting import selected_digests
from flopwatt.features.outliers.statistical_tests import StatisticalTests
from flopwatt.features.outliers.table import FigureColumn, gaps, note_unjudged
from flopwatt.series.selection import GivenRuns


def find_outliers(given: GivenRuns) -> FleetVerdict:
    """Takes the runs one at a time, in any order, and reads neither samples nor traces."""
    notes = Omissions()
    digests, selection_notes = selected_digests(given, notes)
    nodes = join_nodes(digests, notes)
    groups = peer_groups(nodes)
    card_counts = CardCounts(nodes, groups, notes)
    judged = sum(len(peers.members) for peers in groups if len(peers.members) >= LEAST_PEERS)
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
        checks += [] if peers.model == CPU else [card_counts.check(peers)]
        summaries.append(_summary(peers, figures, (*checks, *figures.checks()), found))
    kinds = list(Kind)
    findings.sort(
        key=lambda f: (natural_order(f.node), natural_order(f.device or ""), kinds.index(f.kind))
    )
    return FleetVerdict(
        runs=len({(run.id, run.host, run.tag, run.uuids) for run in digests}),
        nodes=len(nodes),
        devices=sum(len(peers.members) for peers in groups),
        findings=tuple(findings),
        shared_failures=tuple(shared),
        groups=tuple(summaries),
        left_out=notes.omissions(),
        caveats=_caveats(groups),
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
                gap=_gap(pooled[row]),
                gaps=tuple(map(_gap, logs[row].tolist())),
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
        columns=tuple(map(_column, table)),
        rows=tuple(rows),
    )


def _gap(log: float) -> float | None:
    return None if math.isnan(log) else round(math.expm1(log), 5)


def _column(series: FigureColumn) -> CaseColumn:
    return CaseColumn(
        case=series.task.case,
        kind=series.task.kind,
        backend=series.task.backend,
        options=dict(series.task.options),
        peers=len(series.readings),
        median_calls_per_s=series.median,
    )
