"""The table of `compare`: each figure, its ratio to a baseline, and a mean of the ratios."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.analysis.verdicts import Metric
from flopwatt.features.compare.columns import TargetColumn, columns_of, find_column
from flopwatt.features.compare.rows import RowResults, rows_of
from flopwatt.features.load.comparing import without_loads
from flopwatt.features.soak.comparing import length_notes, metric_for
from flopwatt.output.caveats import caveats_of
from flopwatt.output.labels import incomplete_notes
from flopwatt.output.units import count
from flopwatt.schema.cautions import disturbances
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Result
from flopwatt.series.current import superseded_notes
from flopwatt.series.selection import GivenRuns, select

MISSING = "missing"
NO_FIGURE = "no figure"
OTHER_WORK = "another fingerprint"


class MatrixCell(Struct, frozen=True, kw_only=True):
    # The latest result's status, or `missing`.
    status: str
    # In SI units, with its 95% interval. For repeated runs, their median and the widest bounds.
    value: float | None = None
    low: float | None = None
    high: float | None = None
    runs: int = 0
    # Above 1 is worse than the baseline, whatever the metric.
    ratio: float | None = None
    # Whether the interval does not overlap the baseline's. Null if either has none.
    distinct: bool | None = None
    # Why this cell has no ratio. Null if the cause is in the baseline's cell.
    reason: str | None = None
    fingerprint: str | None = None
    # What the figure covers: an energy scope, a method of device time, or whose memory.
    basis: str | None = None
    # Such as `other-load` and `noisy`, from any of the results behind the figure.
    warnings: tuple[str, ...] = ()
    # One for each caveat that has a `field`.
    emulated: bool = False
    unchecked: bool = False
    copies: bool = False
    placement_unproved: bool = False
    integers_unproved: bool = False
    decomposed: bool = False
    changes_data: bool = False
    made_up: bool = False


class MatrixRow(Struct, frozen=True, kw_only=True):
    case: str
    kind: str
    workload: str
    # Where one id names different work, what tells this row from the others.
    work: str | None = None
    # One for each column.
    cells: tuple[MatrixCell, ...]
    # Whether the case counts in the geometric mean.
    shared: bool = False


class Matrix(Struct, frozen=True, kw_only=True):
    metric: Metric
    columns: tuple[TargetColumn, ...]
    # An index into `columns`.
    baseline: int
    rows: tuple[MatrixRow, ...]
    # The mean of each column's ratios over the shared cases. Null for a column with no ratio at
    # all.
    geometric_means: tuple[float | None, ...]
    notes: tuple[str, ...]


class _Figure(NamedTuple):
    value: float | None = None
    low: float | None = None
    high: float | None = None
    basis: str | None = None


def compare(given: GivenRuns, metric: Metric, baseline: str | None = None) -> Matrix:
    selected = select(given, keep_files_apart=True)
    runs, left_out = without_loads(selected.runs)
    gathered = columns_of(selected)
    if not gathered:
        raise UserError("These runs have no results.", "Name a run that measured something.")
    metric, notes = metric_for(runs, metric)
    notes += [*left_out, *selected.notes, *length_notes(runs)]
    notes += superseded_notes(sum(s.superseded for _, states in gathered for s in states))
    columns = tuple(column for column, _ in gathered)
    cases = rows_of([states for _, states in gathered], runs)
    grid = [[_cell(row, index, metric) for index in range(len(columns))] for row in cases]
    notes += _unmerged_notes(cases, grid, metric)
    base = _baseline(columns, grid, metric, baseline)
    grid = [[_against(cell, cells[base], metric) for cell in cells] for cells in grid]
    # A soak repeats a case under other conditions, so soaks and benchmarks never share a mean.
    kinds = [row.example.result.kind for row in cases]
    figured = {kind for kind, cells in zip(kinds, grid, strict=True) if cells[base].ratio}
    apart = {"soak"} if figured > {"soak"} else set()
    pooled = [cells for kind, cells in zip(kinds, grid, strict=True) if kind not in apart]
    # Ignore targets with no ratio at all, or no case would count as shared.
    counted = [i for i in range(len(columns)) if any(cells[i].ratio for cells in pooled)]
    rows = tuple(
        MatrixRow(
            case=row.example.result.case,
            kind=kind,
            workload=row.example.result.workload,
            work=row.work,
            cells=tuple(cells),
            shared=kind not in apart and all(cells[i].ratio for i in [base, *counted]),
        )
        for row, kind, cells in zip(cases, kinds, grid, strict=True)
    )
    ratios = [
        [ratio for row in rows if row.shared and (ratio := row.cells[i].ratio)]
        for i in range(len(columns))
    ]
    notes += incomplete_notes(runs)
    return Matrix(
        metric=metric,
        columns=columns,
        baseline=base,
        rows=rows,
        geometric_means=tuple(statistics.geometric_mean(r) if r else None for r in ratios),
        notes=tuple(notes),
    )


def _unmerged_notes(
    rows: Sequence[RowResults], grid: Sequence[Sequence[MatrixCell]], metric: Metric
) -> list[str]:
    unmerged = sum(
        max(len(state.repeats), 1) - max(cells[index].runs, 1)
        for row, cells in zip(rows, grid, strict=True)
        for index, state in row.states.items()
    )
    why = f"the {metric} is missing, or was not measured as in the newest"
    return [f"Left out {count(unmerged, 'earlier result')}: {why}."] if unmerged else []


def _baseline(
    columns: Sequence[TargetColumn],
    grid: Sequence[Sequence[MatrixCell]],
    metric: Metric,
    name: str | None,
) -> int:
    figures = [sum(bool(cells[i].value) for cells in grid) for i in range(len(columns))]
    if not any(figures):
        raise UserError(
            f"No result has a figure for {metric}.",
            "Choose another --metric; `flopwatt show` says what a run lacks, and why.",
        )
    index = figures.index(max(figures)) if name is None else find_column(columns, name)
    if not figures[index]:
        raise UserError(
            f"The baseline {columns[index].label} has no figure for {metric}.",
            "Choose another --baseline or --metric.",
        )
    return index


def _figure(result: Result, metric: Metric) -> _Figure:
    if metric is Metric.LATENCY and (latency := result.latency_s):
        return _Figure(latency.median, latency.low, latency.high)
    if metric is Metric.DEVICE_TIME and (busy := result.device_time_s):
        return _Figure(busy.median, busy.low, busy.high, busy.method)
    if metric is Metric.THROUGHPUT and (rate := result.throughput):
        calls = rate.calls_per_s
        if calls is None and rate.items_per_s and result.work.items:
            calls = rate.items_per_s / result.work.items
        return _Figure(calls, rate.calls_per_s_low, rate.calls_per_s_high)
    if metric is Metric.ENERGY and (energy := result.energy):
        return _Figure(energy.joules_per_call, energy.low, energy.high, energy.scope)
    if metric is Metric.MEMORY and (memory := result.memory):
        if memory.device_bytes is not None:
            return _Figure(memory.device_bytes, basis="device")
        return _Figure(memory.host_bytes, basis="host")
    return _Figure()


def _cell(row: RowResults, column: int, metric: Metric) -> MatrixCell:
    """The median of the latest result and its repeats."""
    if (state := row.states.get(column)) is None:
        return MatrixCell(status=MISSING, reason=OTHER_WORK if column in row.with_case else MISSING)
    last = state.latest.result
    if not last.ok:
        return MatrixCell(status=last.status, reason=last.status)
    newest = _figure(last, metric)
    if newest.value is None:
        return MatrixCell(status=last.status, reason=NO_FIGURE)
    merged = [
        (entry.result, figure)
        for entry in state.repeats
        if (figure := _figure(entry.result, metric)).value is not None
        and figure.basis == newest.basis
    ]
    results, figures = zip(*merged, strict=True)
    lows = [figure.low for figure in figures if figure.low is not None]
    highs = [figure.high for figure in figures if figure.high is not None]
    bounded = len(lows) == len(highs) == len(figures)
    cell = MatrixCell(
        status=last.status,
        value=statistics.median(figure.value or 0.0 for figure in figures),
        low=min(lows) if bounded else None,
        high=max(highs) if bounded else None,
        runs=len(figures),
        fingerprint=last.fingerprint,
        basis=newest.basis,
        warnings=disturbances(warning for result in results for warning in result.warnings),
        unchecked=any(result.relative_error is None for result in results),
    )
    flags = {c.field: True for result in results for c in caveats_of(result) if c.field}
    return replace(cell, **flags)


def _against(cell: MatrixCell, base: MatrixCell, metric: Metric) -> MatrixCell:
    if cell.value is not None and cell.value <= 0:
        return replace(cell, reason="a figure of zero")
    if cell.value is None or base.value is None or base.value <= 0:
        return cell
    if cell.fingerprint != base.fingerprint:
        return replace(cell, reason=OTHER_WORK)
    # Device times from different profilers are comparable: each is the time that the device is
    # busy.
    if cell.basis != base.basis and metric is not Metric.DEVICE_TIME:
        return replace(cell, reason=f"another {metric} scope")
    ratio = base.value / cell.value if metric is Metric.THROUGHPUT else cell.value / base.value
    if not 0 < ratio < math.inf:
        return replace(cell, reason="a figure out of range")
    if cell is base or not (cell.low and cell.high and base.low and base.high):
        return replace(cell, ratio=ratio)
    return replace(cell, ratio=ratio, distinct=cell.low > base.high or cell.high < base.low)
