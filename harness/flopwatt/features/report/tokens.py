"""A language model's decoding: its rate against the depth, and per user against in all."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.tokens import token_case
from flopwatt.analysis.versions import is_variant
from flopwatt.features.report import figures
from flopwatt.features.report.comparisons import provenance, scaled
from flopwatt.features.report.content import Chart, ChartSeries, Content
from flopwatt.features.report.curves import is_wide
from flopwatt.features.report.runs import ReportRuns, marks
from flopwatt.features.report.standings import Standing, drawn
from flopwatt.output.escape import plain
from flopwatt.output.labels import named, with_caches
from flopwatt.output.tokens import IN_ALL, PER_USER
from flopwatt.output.units import Unit
from flopwatt.schema.result import DECODE

_RATE = Unit(1, IN_ALL)


class _Point(NamedTuple):
    model: str
    depth: int
    batch: int
    standing: Standing


def decoding(view: ReportRuns) -> Content:
    points = [
        _Point(
            with_caches(named(case.model, result.label), result.cache),
            case.depth or 0,
            case.batch or 1,
            each,
        )
        for each in drawn(view.newest, figures.item_rate)
        if (result := each.entry.result).is_bench
        and (case := token_case(result))
        and case.phase == DECODE
    ]
    points.sort(key=lambda point: (point.depth, point.batch))
    charts: list[Chart] = []
    for model, own in grouped(points, lambda point: point.model).items():
        for batch, alike in grouped(own, lambda point: point.batch).items():
            charts += _chart(view, f"{model}, decode by depth, batch={batch}", alike, by_depth=True)
        for depth, alike in grouped(own, lambda point: point.depth).items():
            title = f"{model}, decode by batch, depth={depth}"
            charts += _chart(view, title, alike, by_depth=False)
    return Content(charts)


def _chart(
    view: ReportRuns, title: str, points: Sequence[_Point], *, by_depth: bool
) -> Iterator[Chart]:
    """A line for each version and target, if one of them has two points."""

    def line_of(point: _Point) -> tuple[object, ...]:
        result = point.standing.entry.result
        return result.workload, result.precision, *view.origin(point.standing).values()

    lines = grouped(points, line_of).values()
    if all(len(line) < 2 for line in lines):
        return
    series = [_series(view, line, by_depth=by_depth) for line in lines]
    series.sort(key=lambda each: max(y or 0.0 for y in each.y), reverse=True)
    yield Chart(
        kind="depths" if by_depth else "batches",
        title=plain(title),
        workload=points[0].standing.entry.result.workload,
        precision="",
        series=series,
        unit=f"{IN_ALL} in all" if by_depth else f"{IN_ALL} {PER_USER}",
        x_title="depth, tokens in the cache" if by_depth else f"{IN_ALL} in all",
        x_scale="log" if by_depth and all(point.depth for point in points) else "linear",
        y_scale="log" if is_wide([y for each in series for y in each.y if y]) else "linear",
    )


def _series(view: ReportRuns, line: Sequence[_Point], *, by_depth: bool) -> ChartSeries:
    first = line[0].standing
    result, origin = first.entry.result, view.origin(first)
    version = result.workload if is_variant(result) else result.precision
    machine = "median" if first.peers else None
    origin["name"] = plain(f"{version} on {view.label(first.entry, machine, unconverted=True)}")
    rates = [point.standing.figure for point in line]
    y, low, high = zip(
        *(
            [scaled(value, _RATE if by_depth else Unit(point.batch, PER_USER)) for value in rate]
            for point, rate in zip(line, rates, strict=True)
        ),
        strict=True,
    )
    return ChartSeries(
        **origin,
        x=[p.depth for p in line] if by_depth else [scaled(r.value, _RATE) or 0.0 for r in rates],
        y=y,
        low=low,
        high=high,
        caveats=marks(entry for point in line for entry in point.standing.entries),
        hints=[f"batch {point.batch}; {provenance(point.standing)}" for point in line],
    )
