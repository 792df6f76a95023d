"""Each case's latency over all the runs, and what changed between them."""

from datetime import UTC
from itertools import pairwise

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.verdicts import Difference
from flopwatt.features.report.comparisons import scaled
from flopwatt.features.report.curves import is_wide
from flopwatt.features.report.figures import latency
from flopwatt.features.report.model import (
    Chart,
    ChartSeries,
    Content,
    ReportRow,
    ReportRuns,
    ReportTable,
    marks,
)
from flopwatt.output.escape import plain
from flopwatt.output.units import SECONDS, common_unit
from flopwatt.schema.folders import started_utc
from flopwatt.schema.run import NODE_TAG, Run
from flopwatt.series.differences import differences
from flopwatt.series.entries import ResultEntry


def when(run: Run) -> str:
    return f"{started_utc(run).astimezone(UTC):%Y-%m-%d %H:%M:%S}"


class _Changes:
    """The differences between runs. Cached, since every case asks about the same pairs of runs."""

    def __init__(self) -> None:
        self.found: dict[tuple[int, int], tuple[Run, tuple[Difference, ...]]] = {}

    def between(self, before: ResultEntry, after: ResultEntry) -> str:
        """What changed between two runs, in words, leaving out the packages of other backends."""
        key = id(before.run), id(after.run)
        if key not in self.found:
            self.found[key] = after.run, differences(before.run, after.run)
        changes = self.found[key][1]
        if not changes:
            return ""
        own = after.result.backend
        others = tuple({result.backend for result in after.run.results})
        return _words(
            [c for c in changes if c.name.startswith(own) or not c.name.startswith(others)]
        )

    def rows(self) -> list[ReportRow]:
        cells = {(when(run), run.machine.hardware, _words(c)) for run, c in self.found.values()}
        return [ReportRow(row) for row in sorted(cells, reverse=True) if row[2]]


def history(view: ReportRuns) -> Content:
    charts, changes = [], _Changes()
    for title, found in view.cases(_of_one_node(view.entries)):
        points = [(entry, figure) for entry in found if (figure := latency(entry.result))]
        lines = grouped(points, lambda point: point[0].target)
        if len(lines) == len(points):
            continue
        values = [figure.value for _, figure in points]
        unit = common_unit(values, SECONDS)
        series = []
        for target, line in lines.items():
            steps = [entry for entry, _ in line]
            changed = ["", *(changes.between(*pair) for pair in pairwise(steps))]
            series.append(
                ChartSeries(
                    target=view.index[target],
                    x=[when(entry.run) for entry in steps],
                    y=[scaled(figure.value, unit) for _, figure in line],
                    low=[scaled(figure.low, unit) for _, figure in line],
                    high=[scaled(figure.high, unit) for _, figure in line],
                    caveats=marks(steps),
                    hints=[
                        plain("; ".join(filter(None, [entry.run.machine.host, change])))
                        for entry, change in zip(steps, changed, strict=True)
                    ],
                    marked=[bool(change) for change in changed],
                )
            )
        series.sort(key=lambda line: line.y[-1] or 0.0)
        chart = Chart(
            kind="points",
            title=title,
            workload=found[0].result.workload,
            precision=found[0].result.precision,
            series=series,
            unit=unit.name,
            x_title="UTC",
            x_scale="date",
            y_scale="log" if is_wide(values) else "linear",
        )
        charts.append(chart)
    header = ("First seen (UTC)", "Hardware", "Change")
    return Content(charts, [ReportTable(changes.rows(), header, "What changed", folded=True)])


def _of_one_node(found: list[ResultEntry]) -> list[ResultEntry]:
    """Keep only each target's latest node.

    A fleet's nodes run at the same time, so they are not a history.
    """
    nodes = [entry.run.tags.get(NODE_TAG) for entry in found]
    last = {entry.target: node for entry, node in zip(found, nodes, strict=True) if node}
    return [e for e, node in zip(found, nodes, strict=True) if not node or node == last[e.target]]


def _words(changes: tuple[Difference, ...] | list[Difference]) -> str:
    return "; ".join(f"{c.name} {c.base or 'none'} → {c.new or 'none'}" for c in changes)
