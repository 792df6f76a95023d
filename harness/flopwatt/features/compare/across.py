"""`compare --relative-to`: each cell against its counterpart, in place of a baseline column."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from flopwatt.analysis.counterparts import (
    NO_COUNTERPART,
    Relative,
    RelativeRow,
    axis_of,
    setting_of,
    standings_of,
    with_standing,
)
from flopwatt.analysis.families import Axis
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.ranking import Rank
from flopwatt.features.compare.cells import MatrixCell, against
from flopwatt.features.compare.columns import TargetColumn
from flopwatt.features.compare.one_run import shared_run
from flopwatt.features.compare.rows import RowResults
from flopwatt.output.caveats import caveats
from flopwatt.output.labels import named
from flopwatt.schema.metric import Metric
from flopwatt.schema.result import THREADS
from flopwatt.schema.run import Run
from flopwatt.series.current import Current

_REFERENCE = "the reference"


class _Place(NamedTuple):
    row: int
    column: int
    state: Current


class Across(NamedTuple):
    relative: Relative
    grid: list[list[MatrixCell]]
    geometric_means: tuple[float | None, ...]


def across(
    reference: str,
    metric: Metric,
    columns: Sequence[TargetColumn],
    cases: Sequence[RowResults],
    grid: Sequence[Sequence[MatrixCell]],
) -> Across:
    places = [
        _Place(row, column, state)
        for row, case in enumerate(cases)
        for column, state in sorted(case.states.items())
        if state.latest.result.is_bench
    ]
    runs = list({id(place.state.latest.run): place.state.latest.run for place in places}.values())
    axis = axis_of(_together(runs or [cases[0].example.run], places), reference)
    axis.check()
    counterparts = dict(_counterparts(axis, places, columns))
    used = {(place.row, place.column) for place in counterparts.values()}
    ranked = runs if metric is Metric.LATENCY else []
    standings = {id(each.result): each for run in ranked for each in standings_of(run, reference)}
    cells, rows = [list(own) for own in grid], []
    for index, place in enumerate(places):
        result, cell = place.state.latest.result, grid[place.row][place.column]
        if (place.row, place.column) in used:
            cells[place.row][place.column] = replace(cell, reason=_REFERENCE)
            continue
        if not (result.ok or result.failed):
            continue
        row = RelativeRow(
            case=named(result.case, cases[place.row].work),
            target=columns[place.column].label,
            setting=setting_of(axis, result),
            reason=cell.reason or NO_COUNTERPART,
            value=cell.value,
            caveats=(*caveats(result), *cell.warnings),
        )
        if (other := counterparts.get(index)) and cell.value is not None:
            row = _compared(row, cell, grid[other.row][other.column], other.state, metric)
            if shared_run(place.state, other.state) and id(result) in standings:
                row = with_standing(row, standings[id(result)])
        rows.append(row)
        sure = None if row.margin is None else row.verdict != Rank.TIED
        cells[place.row][place.column] = replace(
            cell, ratio=row.ratio, distinct=sure, reason=row.reason
        )
    ratios = ([own.ratio for own in column if own.ratio] for column in zip(*cells, strict=True))
    means = tuple(statistics.geometric_mean(own) if own else None for own in ratios)
    return Across(Relative(reference=reference, metric=metric, rows=tuple(rows)), cells, means)


def _together(runs: Sequence[Run], places: Sequence[_Place]) -> Run:
    """All the results as one run, whose sweeps tell what an omitted parameter's value is."""
    results = tuple(place.state.latest.result for place in places)
    return replace(max(runs, key=lambda run: len(run.results)), results=results)


def _counterparts(
    axis: Axis, places: Sequence[_Place], columns: Sequence[TargetColumn]
) -> Iterator[tuple[int, _Place]]:
    """On the same machine and device. One of the same run is best, then one of the same RUN."""

    def family(index: int) -> tuple[object, ...]:
        machine, _, (target, _, result), *_ = places[index].state
        if axis.name == THREADS and result.swept_threads:
            target = target._replace(threads=None)
        # The target has the thread count, whether or not it was swept.
        rest = axis.rest(replace(result, options=result.unswept_options))
        return machine, target._replace(name="", options=()), rest

    def nearness(place: _Place, other: _Place) -> tuple[bool, ...]:
        sources = set(columns[place.column].sources) & set(columns[other.column].sources)
        one_run = place.state.latest.run is other.state.latest.run
        return one_run, place.column == other.column, bool(sources)

    for members in grouped(range(len(places)), family).values():
        own = [places[n] for n in members if axis.is_reference(places[n].state.latest.result)]
        for index in members:
            if own and not axis.is_reference(places[index].state.latest.result):
                yield index, max(own, key=lambda other: nearness(places[index], other))


def _compared(
    row: RelativeRow, cell: MatrixCell, base: MatrixCell, state: Current, metric: Metric
) -> RelativeRow:
    """From the two figures' own intervals, as for any two cells."""
    # The two differ in their work by design.
    found = against(replace(cell, fingerprint=base.fingerprint), base, metric)
    if found.ratio is None:
        return replace(row, reason=found.reason or f"{NO_COUNTERPART} ({base.reason})")
    row = replace(
        row,
        reason=None,
        verdict=Rank.UNRANKED,
        ratio=found.ratio,
        reference_value=base.value,
        reference_caveats=(*caveats(state.latest.result), *base.warnings),
    )
    if not (cell.low and cell.high and base.low and base.high):
        return row
    low, high = cell.low / base.high, cell.high / base.low
    if metric is Metric.THROUGHPUT:
        low, high = 1 / high, 1 / low
    verdict = Rank.SLOWER if low > 1 else Rank.FASTER if high < 1 else Rank.TIED
    return replace(row, verdict=verdict, low=low, high=high, margin=math.sqrt(high / low) - 1)
