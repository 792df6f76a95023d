"""The table of `compare`: each figure, its ratio to a baseline, and a mean of the ratios."""

import statistics
from collections.abc import Sequence
from itertools import compress

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.analysis.counterparts import Relative
from flopwatt.analysis.tokens import language_answers
from flopwatt.analysis.verdicts import Metric
from flopwatt.features.compare.across import across
from flopwatt.features.compare.cells import MatrixCell, against, cell_of
from flopwatt.features.compare.columns import TargetColumn, columns_of, find_column
from flopwatt.features.compare.groups import (
    ColumnCollectives,
    collectives_in,
    group_notes,
    one_group_a_case,
)
from flopwatt.features.compare.models import models_in
from flopwatt.features.compare.one_run import RunRatios
from flopwatt.features.compare.rows import RowResults, rows_of
from flopwatt.features.soak.comparing import length_notes, metric_for
from flopwatt.output.labels import incomplete_notes
from flopwatt.output.units import count
from flopwatt.schema.errors import UserError
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.summary import LanguageAnswer, ModelAnswer
from flopwatt.series.comparable import comparable_runs
from flopwatt.series.current import superseded_notes
from flopwatt.series.selection import GivenRuns, select

_ONE_COLUMN = "There is one target. To compare across a parameter, add --relative-to NAME=VALUE."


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
    # With `--relative-to`. A cell's ratio is then to its counterpart, and `baseline` plays no part.
    relative: Relative | None = None
    # What to ship, for each of a user's models that has several versions or a limit on fidelity.
    models: tuple[ModelAnswer, ...] = ()
    language_models: tuple[LanguageAnswer, ...] = ()
    collectives: tuple[ColumnCollectives, ...] = ()


def compare(
    given: GivenRuns,
    metric: Metric,
    baseline: str | None = None,
    relative_to: str | None = None,
    limits: FidelityLimits | None = None,
) -> Matrix:
    selected = select(given, keep_files_apart=True)
    runs, left_out = comparable_runs(selected.runs)
    every = columns_of(selected)
    gathered = [(column, one_group_a_case(states)) for column, states in every]
    if not gathered:
        raise UserError("These runs have no results.", "Name a run that measured something.")
    metric, notes = metric_for(runs, metric)
    notes += [*left_out, *selected.notes, *length_notes(runs)]
    notes += superseded_notes(sum(s.superseded for _, states in gathered for s in states))
    notes += group_notes(sum(len(s) for _, s in every) - sum(len(s) for _, s in gathered))
    columns = tuple(column for column, _ in gathered)
    cases = rows_of([states for _, states in gathered], runs)
    grid = [[cell_of(row, index, metric) for index in range(len(columns))] for row in cases]
    notes += _unmerged_notes(cases, grid, metric)
    base = _baseline(columns, grid, metric, baseline)
    notes += incomplete_notes(runs)
    models, unlike = models_in(gathered, limits)
    notes += unlike
    if relative_to:
        relative, grid, means = across(relative_to, metric, columns, cases, grid)
        shared = [any(cell.ratio for cell in cells) for cells in grid]
    else:
        ratios = RunRatios(metric)
        grid = [
            _against_baseline(*row, base, metric, ratios) for row in zip(cases, grid, strict=True)
        ]
        relative, (shared, means) = None, _means(cases, grid, base)
        notes += [_ONE_COLUMN] if len(columns) == 1 and not models else []
    rows = tuple(
        MatrixRow(
            case=row.example.result.case,
            kind=row.example.result.kind,
            workload=row.example.result.workload,
            work=row.work,
            cells=tuple(cells),
            shared=counts,
        )
        for row, cells, counts in zip(cases, grid, shared, strict=True)
    )
    return Matrix(
        metric=metric,
        columns=columns,
        baseline=base,
        rows=rows,
        geometric_means=means,
        notes=tuple(notes),
        relative=relative,
        models=tuple(models),
        language_models=language_answers(models),
        collectives=collectives_in(states for _, states in every),
    )


def _against_baseline(
    row: RowResults, cells: Sequence[MatrixCell], base: int, metric: Metric, ratios: RunRatios
) -> list[MatrixCell]:
    """Two results of one run get that run's ratio, so that its table is never contradicted."""
    found = [against(cell, cells[base], metric) for cell in cells]
    for index, cell in enumerate(found):
        if cell.ratio and (own := ratios.of(row.states[index], row.states[base], cell.basis)):
            sure = None if own.low is None or own.high is None else not own.low <= 1 <= own.high
            found[index] = replace(cell, ratio=own.ratio, distinct=sure)
    return found


def _means(
    cases: Sequence[RowResults], grid: Sequence[Sequence[MatrixCell]], base: int
) -> tuple[list[bool], tuple[float | None, ...]]:
    """Which rows count in the geometric mean, and each column's mean."""
    columns = range(len(grid[0]))
    # A soak repeats a case under other conditions, so soaks and benchmarks never share a mean.
    kinds = [row.example.result.kind for row in cases]
    figured = {kind for kind, cells in zip(kinds, grid, strict=True) if cells[base].ratio}
    apart = {"soak"} if figured > {"soak"} else set()
    pooled = [cells for kind, cells in zip(kinds, grid, strict=True) if kind not in apart]
    # Ignore targets with no ratio at all, or no case would count as shared.
    counted = [i for i in columns if any(cells[i].ratio for cells in pooled)]
    shared = [
        kind not in apart and all(cells[i].ratio for i in [base, *counted])
        for kind, cells in zip(kinds, grid, strict=True)
    ]
    ratios = ([r for cells in compress(grid, shared) if (r := cells[i].ratio)] for i in columns)
    return shared, tuple(statistics.geometric_mean(own) if own else None for own in ratios)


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
    # A figure with no link gives no ratio to those that have one.
    linked = [
        sum(bool(cells[i].value) and not cells[i].no_link for cells in grid)
        for i in range(len(columns))
    ]
    usable = linked if any(linked) else figures
    index = usable.index(max(usable)) if name is None else find_column(columns, name)
    if not figures[index]:
        raise UserError(
            f"The baseline {columns[index].label} has no figure for {metric}.",
            "Choose another --baseline or --metric.",
        )
    return index
