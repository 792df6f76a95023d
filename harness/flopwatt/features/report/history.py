"""Each case's latency over all the runs: its steps, its failures, and what else changed."""

import sys
from collections.abc import Iterator, Sequence
from datetime import UTC
from itertools import pairwise
from typing import NamedTuple

from flopwatt.analysis.gate import Gate
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.steps import FEWEST_RUNS
from flopwatt.analysis.verdicts import Difference, Metric
from flopwatt.features.diff.history import RunMark, SeriesHistory, reader, series_history
from flopwatt.features.diff.history_view import (
    change,
    commits,
    failure_notes,
    in_words,
    series_remarks,
    step_notes,
)
from flopwatt.features.report.comparisons import scaled
from flopwatt.features.report.content import (
    Chart,
    ChartSeries,
    Content,
    ReportRow,
    ReportTable,
    Tally,
)
from flopwatt.features.report.curves import is_wide
from flopwatt.features.report.figures import latency
from flopwatt.features.report.runs import ReportRuns, marks, median_machine
from flopwatt.features.report.standings import MOST_LIKE_MACHINES
from flopwatt.output import metrics
from flopwatt.output.escape import plain
from flopwatt.output.labels import outcome
from flopwatt.output.units import SECONDS, Unit, common_unit
from flopwatt.schema.folders import started_utc
from flopwatt.schema.run import Run
from flopwatt.series.differences import differences, link_differences
from flopwatt.series.entries import ResultEntry
from flopwatt.series.history import Line, lines, own_differences, reordered
from flopwatt.series.revisions import branch_of, revision_of

_METRIC = Metric.LATENCY
# Other branches are grey, so that a pull request's point is not read as the main branch's.
_OFF_MAIN = "#8a94a6"
_CROWDED = (
    f"Of more than {MOST_LIKE_MACHINES} like machines, a chart draws the one with the median "
    f"latest figure, and up to {MOST_LIKE_MACHINES - 1} with a step or a failure. The tables "
    "cover them all."
)
_WHERE = ("Case", "Target", "Branch", "First run (UTC)", "Commits")
_STEPS = (*_WHERE, "Before", "After", "Change", "Notes")
_FAILURES = (*_WHERE, "Runs", "Status", "Notes")
_CHANGES = ("First seen (UTC)", "Hardware", "Branch", "Commit", "Change")


def when(run: Run) -> str:
    return f"{started_utc(run).astimezone(UTC):%Y-%m-%d %H:%M:%S}"


class _RunTexts:
    """What is said of runs and of pairs of them. Cached, since every case asks about the same."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.when = {id(run): when(run) for run in runs}
        self.origin = {id(run): _origin(run) for run in runs}
        self._changes: dict[tuple[int, int], tuple[Run, tuple[Difference, ...]]] = {}

    def between(self, before: ResultEntry, after: ResultEntry) -> list[str]:
        key = id(before.run), id(after.run)
        if key not in self._changes:
            self._changes[key] = after.run, differences(before.run, after.run)
        own = own_differences(self._changes[key][1], after)
        return in_words([*link_differences(before.result, after.result), *own])

    def rows(self, view: ReportRuns) -> list[ReportRow]:
        rows: dict[tuple[str, ...], list[Run]] = {}
        for run, changes in self._changes.values():
            if changes:
                where = run.machine.hardware, branch_of(run) or "", revision_of(run) or ""
                rows.setdefault((when(run), *where, "; ".join(in_words(changes))), []).append(run)
        return [
            ReportRow(cells, run=rows[cells][0], machines=[*map(view.machine, rows[cells])])
            for cells in sorted(rows, reverse=True)
        ]


def history(view: ReportRuns) -> Content:
    # A single result is no history, though a pull request's is worth seeing beside the main line.
    found = [
        line
        for line in lines(view.entries, view.machines, reader(_METRIC))
        if len(line.entries) > 1 or not view.on_main(line.entries[0].run)
    ]
    judged = {
        id(line): series_history(line, Gate(), view.on_main(line.entries[-1].run)) for line in found
    }
    texts = _RunTexts(view.runs)
    by_work = grouped(found, lambda line: line.series[1:])
    charts, crowded = [], False
    for title, newest in view.cases(line.points[-1].entry for line in found if line.points):
        drawn = [
            _Drawn(line, judged[id(line)])
            for line in by_work[newest[0].work]
            if view.branch(line.entries[-1].run) in view.branch_names
        ]
        if any(each.line.points and len(each.line.entries) > 1 for each in drawn):
            few = _few_machines(drawn)
            charts.append((title, few))
            crowded |= len(few) < len(drawn)
    # Cases with a step come first, since a long section is cut short.
    charts.sort(key=lambda chart: not any(each.series.steps for each in chart[1]))
    steps = [row for line in found for row in _step_rows(view, line, judged[id(line)])]
    failures = [
        row
        for line in found
        if len(line.entries) > 1
        for row in _failure_rows(view, line, judged[id(line)])
    ]
    drawings = [_chart(view, title, drawn, texts) for title, drawn in charts]
    notes = [*reordered(found), *[_CROWDED] * crowded]
    tables = [
        ReportTable([ReportRow([note]) for note in notes] if charts else []),
        ReportTable(_newest_first(steps), _STEPS, "Steps"),
        ReportTable(_newest_first(failures), _FAILURES, "Failed runs"),
        ReportTable(texts.rows(view), _CHANGES, "What changed", folded=True),
    ]
    searched = [(_latest(line), judged[id(line)]) for line in found]
    return Content(drawings, tables, tallies=_tallies(searched) if charts else [])


class _Drawn(NamedTuple):
    line: Line
    series: SeriesHistory
    # Whether it stands for many like machines.
    median: bool = False


def _few_machines(drawn: list[_Drawn]) -> list[_Drawn]:
    kept = []
    for alike in grouped(drawn, lambda each: (each.line.series, each.line.branch)).values():
        if len(alike) <= MOST_LIKE_MACHINES:
            kept += alike
            continue
        ordered = sorted((e for e in alike if e.line.points), key=_latest_value) or alike
        middle = ordered[(len(ordered) - 1) // 2]
        eventful = [e for e in alike if (e.series.steps or e.series.failures) and e is not middle]
        eventful.sort(key=lambda each: -(each.series.overall_ratio or 1))
        kept += [middle._replace(median=True), *eventful[: MOST_LIKE_MACHINES - 1]]
    return kept


def _latest_value(drawn: _Drawn) -> list[float]:
    return [point.value for point in drawn.line.points[-1:]]


def _tallies(found: Sequence[tuple[ResultEntry, SeriesHistory]]) -> list[Tally]:
    stepped = [(entry, bool(series.steps)) for entry, series in found if not series.too_short]
    short = [(entry, series.too_short) for entry, series in found]
    tallies = [Tally("Series with a step", stepped)]
    if len(stepped) < len(found):
        tallies.append(Tally(f"Too short to tell, with under {FEWEST_RUNS} runs", short))
    return tallies


def _chart(view: ReportRuns, title: str, drawn: list[_Drawn], texts: _RunTexts) -> Chart:
    values = [point.value for each in drawn for point in each.line.points]
    unit, result = common_unit(values, SECONDS), drawn[0].line.entries[-1].result
    drawn.sort(key=lambda each: (not each.series.on_main_branch, _latest_value(each)))
    return Chart(
        kind="history",
        title=title,
        workload=result.workload,
        precision=result.precision,
        series=[_series(view, each, unit, texts) for each in drawn],
        unit=unit.name,
        x_title="UTC",
        x_scale="date",
        y_scale="log" if is_wide(values) else "linear",
    )


def _series(view: ReportRuns, drawn: _Drawn, unit: Unit, texts: _RunTexts) -> ChartSeries:
    line, series, median = drawn
    # The axis is the time of the run.
    found = sorted(line.entries, key=lambda entry: texts.when[id(entry.run)])
    origin = view.origin(_latest(line))
    if median:
        origin["machine"] = median_machine(series.hardware)
        origin["name"] = view.label(_latest(line), f"median ({line.machine})")
    steps = {
        id(line.around(step)[1]): f"step: {change(step.factor, _METRIC)}"
        for step in line.steps(series.threshold)
    }
    changes = [[], *(texts.between(*pair) for pair in pairwise(found))]
    figures = [latency(entry.result) for entry in found]
    # The legend has the newest figure's warnings, and a point's hover has its own.
    caveats = marks(point.entry for point in line.points[-1:])

    def hint(entry: ResultEntry, changed: list[str]) -> str:
        said = marks([entry]) if entry.result.ok else outcome(entry.result)
        parts = [steps.get(id(entry)), said, texts.origin[id(entry.run)], *changed]
        # Every case of a run has much the same hint.
        return sys.intern(plain("; ".join(filter(None, parts))))

    return ChartSeries(
        **origin,
        colour="" if series.on_main_branch else _OFF_MAIN,
        x=[texts.when[id(entry.run)] for entry in found],
        y=[figure and scaled(figure.value, unit) for figure in figures],
        low=[figure and scaled(figure.low, unit) for figure in figures],
        high=[figure and scaled(figure.high, unit) for figure in figures],
        caveats=caveats,
        hints=list(map(hint, found, changes)),
        marked=[id(entry) in steps for entry in found],
        failed=[entry.result.failed for entry in found] if series.failures else (),
    )


def _latest(line: Line) -> ResultEntry:
    """With the line's own target, since a failed result may not know its device."""
    return line.entries[-1]._replace(target=line.series.target)


def _origin(run: Run) -> str:
    revision, branch = revision_of(run), branch_of(run)
    parts = [revision and f"commit {revision}", branch and f"branch {branch}", run.machine.host]
    return "; ".join(filter(None, parts))


def _row(view: ReportRuns, line: Line, first: RunMark | None, *cells: str) -> ReportRow:
    entry = _latest(line)
    where = entry.result.case, view.label(entry), line.branch or ""
    return ReportRow((*where, f"{first.started:%Y-%m-%d %H:%M:%S}" if first else "", *cells), entry)


def _step_rows(view: ReportRuns, line: Line, series: SeriesHistory) -> Iterator[ReportRow]:
    for step in series.steps:
        span = commits(step.last_before, step.first_after)
        levels = metrics.figures([step.before, step.after], _METRIC)
        size, notes = change(step.ratio, _METRIC), "; ".join(step_notes(step))
        yield _row(view, line, step.first_after, span, *levels, size, notes)
    for remark in series_remarks(series, _METRIC):
        yield _row(view, line, None, "", "", "", "", remark)


def _failure_rows(view: ReportRuns, line: Line, series: SeriesHistory) -> Iterator[ReportRow]:
    for failure in series.failures:
        span, notes = commits(failure.last_ok, failure.first), "; ".join(failure_notes(failure))
        yield _row(view, line, failure.first, span, f"{failure.runs:,}", failure.status, notes)


def _newest_first(rows: list[ReportRow]) -> list[ReportRow]:
    return sorted(rows, key=lambda row: row.cells[_WHERE.index("First run (UTC)")], reverse=True)
