"""Line charts of the latest results: scaling, latency distributions, power and clocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from flopwatt.analysis.grouping import grouped
from flopwatt.features.report.comparisons import LATENCY, rates, scaled
from flopwatt.features.report.figures import scope
from flopwatt.features.report.model import (
    Chart,
    ChartSeries,
    Content,
    ReportRuns,
    marks,
    with_conditions,
)
from flopwatt.output.units import SECONDS, WATTS, Unit, common_unit, for_precision
from flopwatt.schema.precision import UNSTATED
from flopwatt.schema.result import Param
from flopwatt.series.entries import CaseFamily, ResultEntry

_PERCENTS = [*range(0, 98, 2), 98, 99, 100]
_MEGAHERTZ = Unit(1e6, "MHz")
# With a wider span of values, a linear axis would flatten the small ones.
_LOG_FROM = 20


def scaling(view: ReportRuns) -> Content:
    charts = []
    for sweep, points in _sweeps([e for e in view.latest if LATENCY.read(e.result)]).items():
        shared = (m for m in rates(points[0][1].result) if all(m.read(e.result) for _, e in points))
        measure = next(shared, LATENCY)
        drawn = [(x, e, figure) for x, e in points if (figure := measure.read(e.result))]
        values = [figure.value for _, _, figure in drawn]
        unit = common_unit(values, for_precision(measure.units, sweep.family.precision))
        series = [
            ChartSeries(
                target=view.index[target],
                x=[x for x, _, _ in line],
                y=[scaled(figure.value, unit) for _, _, figure in line],
                low=[scaled(figure.low, unit) for _, _, figure in line],
                high=[scaled(figure.high, unit) for _, _, figure in line],
                caveats=marks(entry for _, entry, _ in line),
            )
            for target, line in grouped(drawn, lambda point: point[1].target).items()
        ]
        series.sort(key=lambda line: line.y[-1] or 0.0, reverse=measure.more_is_better)
        family, axis = sweep.family, " = ".join(sweep.swept)
        fixed = "".join(f", {name}={value}" for name, value in sweep.fixed)
        work = f"{family.workload}/{family.precision}".removesuffix(f"/{UNSTATED}")
        chart = Chart(
            kind="points",
            title=with_conditions(f"{work} by {axis}{fixed}", family),
            workload=family.workload,
            precision=family.precision,
            series=series,
            unit=unit.name,
            x_title=axis,
            x_scale="log" if points[0][0] > 0 else "linear",
            y_scale="log" if is_wide(values) else "linear",
        )
        charts.append(chart)
    return Content(charts)


def distributions(view: ReportRuns) -> Content:
    charts = []
    for title, found in view.cases(view.latest):
        curves = [
            (entry, np.percentile(samples, _PERCENTS).tolist())
            for entry in _fastest_first(found)
            if len(samples := [s for each in entry.result.rounds for s in each.samples_s]) > 1
        ]
        if not curves:
            continue
        times = [time for _, curve in curves for time in curve]
        unit = common_unit(times, SECONDS)
        series = [
            ChartSeries(
                target=view.index[entry.target],
                x=[scaled(time, unit) or 0.0 for time in curve],
                y=_PERCENTS,
                caveats=marks([entry]),
            )
            for entry, curve in curves
        ]
        chart = Chart(
            kind="lines",
            title=title,
            workload=found[0].result.workload,
            precision=found[0].result.precision,
            series=series,
            unit="% of calls",
            x_title=f"latency in {unit.name}",
            x_scale="log" if is_wide(times) else "linear",
        )
        charts.append(chart)
    return Content(charts)


def traces(view: ReportRuns) -> Content:
    charts: list[Chart] = []
    for title, found in view.cases(view.latest):
        for name, group in grouped(found, lambda entry: scope(entry.result)).items():
            charts += _trace(view, f"{title}, {name} power", group, "watts", WATTS[0])
        charts += _trace(view, f"{title}, clock", found, "clock_hz", _MEGAHERTZ)
    return Content(charts)


def is_wide(values: Sequence[float]) -> bool:
    return 0 < _LOG_FROM * min(values) < max(values)


def _fastest_first(found: Sequence[ResultEntry]) -> list[ResultEntry]:
    return sorted(found, key=lambda e: e.result.latency_s.median if e.result.latency_s else np.inf)


def _trace(
    view: ReportRuns, title: str, found: Sequence[ResultEntry], column: str, unit: Unit
) -> Iterator[Chart]:
    series = []
    for entry in _fastest_first(found):
        kept = [r.trace for r in entry.result.rounds if r.trace and any(getattr(r.trace, column))]
        if kept:
            trace = kept[-1]
            line = ChartSeries(
                target=view.index[entry.target],
                x=trace.time_s,
                y=[scaled(value, unit) for value in getattr(trace, column)],
                caveats=marks([entry]),
                hints=trace.throttle,
            )
            series.append(line)
    if series:
        yield Chart(
            kind="lines",
            title=title,
            workload=found[0].result.workload,
            precision=found[0].result.precision,
            series=series,
            unit=unit.name,
            x_title="seconds into the sustained window",
        )


class ScalingSweep(NamedTuple):
    family: CaseFamily
    # The swept parameters. There are several if they are equal and grow together, as in `m = n =
    # k`.
    swept: tuple[str, ...]
    fixed: tuple[tuple[str, Param], ...]


def _sweeps(found: Sequence[ResultEntry]) -> dict[ScalingSweep, list[tuple[float, ResultEntry]]]:
    """The cases that differ in one numeric parameter, in rising order.

    If a case has had several fingerprints, only the latest counts.
    """
    by_time = sorted(found, key=lambda entry: entry.run.started.timestamp())
    current = {entry.work[:2]: entry.work for entry in by_time}
    points: dict[ScalingSweep, list[tuple[float, ResultEntry]]] = defaultdict(list)
    for entry in found:
        if current[entry.work[:2]] != entry.work:
            continue
        params = entry.result.params
        for names, value in _axes(params):
            fixed = tuple(sorted(pair for pair in params.items() if pair[0] not in names))
            points[ScalingSweep(entry.family, names, fixed)].append((value, entry))
    return {
        sweep: sorted(group, key=lambda point: point[0])
        for sweep, group in points.items()
        # Some target must have two points.
        if len({(x, e.target) for x, e in group}) > len({e.target for _, e in group})
    }


def _axes(params: dict[str, Param]) -> Iterator[tuple[tuple[str, ...], float]]:
    numbers = {name: v for name, v in params.items() if not isinstance(v, bool | str)}
    for value in dict.fromkeys(numbers.values()):
        names = tuple(name for name, other in numbers.items() if other == value)
        for axis in dict.fromkeys([*((name,) for name in names), names]):
            yield axis, value
