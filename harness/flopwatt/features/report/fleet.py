"""The fleet: its findings, and a heat map of each group's nodes and devices.

The map is plain HTML, since a browser lays out 8,000 cells at any width without a script.
"""

from collections.abc import Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.commands.fleet_folder import nodes_of
from flopwatt.features.outliers import view as words
from flopwatt.features.outliers.nodes import natural_order
from flopwatt.features.outliers.records import DeviceRow, Finding, FleetVerdict, GroupVerdict, Kind
from flopwatt.features.outliers.verdict import find_outliers
from flopwatt.features.report.content import (
    Content,
    HeatCell,
    HeatMap,
    ReportRow,
    ReportTable,
    shade_of,
)
from flopwatt.features.report.runs import ReportRuns
from flopwatt.output.escape import plain

# With more devices than this, cells are too small for their figures.
_MOST_WITH_FIGURES = 256
SIGNS = {
    Kind.WRONG: "!",
    Kind.ABSENT: "×",
    Kind.SLOW: "S",
    Kind.FADING: "F",
    Kind.POWER_HUNGRY: "P",
}


def fleet(view: ReportRuns) -> Content:
    lacking, attempts = view.facts
    faulty = bool(lacking) or any(attempts.values())
    paired = any(result.nodes == 2 for run in view.runs for result in run.results)
    if not (faulty or paired) and len(view.machine_names) < 2:
        return Content()
    names = dict.fromkeys([*view.given, *attempts])
    verdict = find_outliers(
        {name: [*view.given.get(name, ()), *attempts.get(name, ())] for name in names}
    )
    if not (faulty or paired) and all(group.nodes < 2 for group in verdict.groups):
        return Content()
    headline = words.headline(words.FleetOutcome(verdict, lacking, ()))
    findings = [_finding(each) for each in words.worst_first(verdict.findings)]
    findings += [
        ReportRow((e.node, f"no result: {e.state}", "", "", "", ""), machines=nodes_of(e.node))
        for e in lacking
    ]
    header = ("Device", "Finding", "UUID or PCI address", "Case", "Gap there", "Differs in")
    shared = [
        ReportRow([words.shared_failure(e)], machines=e.nodes) for e in verdict.shared_failures
    ]
    doubts = [ReportRow((case, ", ".join(labels))) for case, labels in verdict.caveats.items()]
    left_out = [
        ReportRow([line]) for line in (*verdict.notes, *map(words.omission, verdict.left_out))
    ]
    return Content(
        tables=[
            ReportTable(findings, header, headline)
            if findings
            else ReportTable([ReportRow([headline])]),
            ReportTable(shared, ("Case",), words.SHARED),
            ReportTable(doubts, ("Case", "Caveats"), "Caveats"),
            ReportTable(left_out, ("Not judged",), "Left out", folded=True),
        ],
        maps=[_map(group, verdict) for group in verdict.groups],
    )


def _finding(finding: Finding) -> ReportRow:
    return ReportRow(
        (
            words.place(finding),
            f"{finding.kind}: {finding.detail}",
            finding.uuid or finding.pci or "",
            finding.case or "",
            words.gap_of(finding),
            words.contrasts(finding),
        ),
        machines=finding.pair or [finding.node],
    )


def _map(group: GroupVerdict, verdict: FleetVerdict) -> HeatMap:
    rows = grouped(group.rows, lambda row: row.node)
    lost = (f for f in verdict.findings if f.group == group.name and f.kind is Kind.ABSENT)
    absent = grouped(lost, lambda finding: finding.node)
    nodes = {}
    for node in sorted(rows.keys() | absent.keys(), key=natural_order):
        own = sorted(rows.get(node, []), key=lambda row: natural_order(row.device))
        nodes[node] = [_cell(row, group) for row in own] + _absent_cells(absent.get(node, []))
    checks = "; ".join(f"{kind}: {outcome}" for kind, outcome in words.outcomes(group, verdict))
    return HeatMap(
        words.group_title(group), checks, nodes, dense=group.devices > _MOST_WITH_FIGURES
    )


def _cell(row: DeviceRow, group: GroupVerdict) -> HeatCell:
    lines = [f"{row.node} {row.device}", row.uuid, ", ".join(row.kinds)]
    if row.gap is None:
        lines.append("No figure to compare")
    else:
        lines.append(f"{words.percent(row.gap)} against its peers")
    pairs = zip(row.gaps, group.columns, strict=False)
    if gaps := [(gap, column.case) for gap, column in pairs if gap is not None]:
        gap, case = min(gaps)
        lines.append(f"Worst: {words.percent(gap)} in {case}")
    if row.drop is not None:
        lines.append(f"Drop under soak: {max(row.drop, 0):z.1%}")
    sign = next((sign for kind, sign in SIGNS.items() if kind in row.kinds), "")
    figure = "n/a" if row.gap is None else f"{100 * row.gap:+z.1f}"
    return HeatCell(shade_of(row.gap), figure, sign, [plain(line) for line in lines if line])


def _absent_cells(findings: Sequence[Finding]) -> list[HeatCell]:
    """Cells for absent cards. They go last, since the node's other cards were renumbered."""
    cells = [
        HeatCell("absent", "", SIGNS[Kind.ABSENT], [plain(line) for line in lines if line])
        for finding in findings
        for lines in [(finding.node, finding.uuid, finding.pci, f"absent: {finding.detail}")]
    ]
    # One finding may stand for several cards.
    counts = [round(f.peers_value - (f.value or 0)) for f in findings if f.peers_value]
    return cells + cells[-1:] * (max(counts, default=0) - len(counts))
