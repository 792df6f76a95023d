"""Line charts of the latest results: scaling, latency distributions, power and clocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from flopwatt.analysis.grouping import grouped
from flopwatt.features.report.comparisons import LATENCY, rates, scaled
from flopwatt.features.report.content import Chart, ChartSeries, Content
from flopwatt.features.report.figures import UNKNOWN_SCOPE
from flopwatt.features.report.runs import ReportRuns, marks, with_conditions
from flopwatt.features.report.standings import Standing, drawn
from flopwatt.output.units import SECONDS, WATTS, Unit, common_unit, for_precision
from flopwatt.schema.precision import UNSTATED
from flopwatt.schema.result import Param
from flopwatt.series.current import Current
from flopwatt.series.entries import CaseFamily

_PERCENTS = [*range(0, 98, 2), 98, 99, 100]
_MEGAHERTZ = Unit(1e6, "MHz")
# With a wider span of values, a linear axis would flatten the small ones.
_LOG_FROM = 20


def scaling(view: ReportRuns) -> Content:
    charts = []
    timed = [each for each in view.current if LATENCY.read(each.latest.result)]
    timed = [each for each in timed if not each.latest.result.is_collective]
    for sweep, points in _sweeps(timed).items():
        states = [state for _, state in points]
        results = [state.latest.result for state in states]
        measure = next((m for m in rates(results[0]) if all(map(m.read, results))), LATENCY)
        found = drawn(states, measure.read)
        values = [each.figure.value for each in found]
        unit = common_unit(values, for_precision(measure.units, sweep.family.precision))
        series = [
            ChartSeries(
                **origin,
                x=[each.entry.result.params[sweep.swept[0]] for each in line],
                y=[scaled(each.figure.value, unit) for each in line],
                low=[scaled(each.figure.low, unit) for each in line],
                high=[scaled(each.figure.high, unit) for each in line],
                caveats=marks(entry for each in line for entry in each.entries),
            )
            for origin, line in view.lines(found)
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
    for title, found in _fastest_first(view):
        curves = [
            (each, np.percentile(samples, _PERCENTS).tolist())
            for each in found
            if len(samples := [s for r in each.entry.result.rounds for s in r.samples_s]) > 1
        ]
        if not curves:
            continue
        times = [time for _, curve in curves for time in curve]
        unit = common_unit(times, SECONDS)
        series = [
            ChartSeries(
                **view.origin(each),
                x=[scaled(time, unit) or 0.0 for time in curve],
                y=_PERCENTS,
                caveats=marks([each.entry]),
            )
            for each, curve in curves
        ]
        chart = Chart(
            kind="lines",
            title=title,
            workload=found[0].entry.result.workload,
            precision=found[0].entry.result.precision,
            series=series,
            unit="% of calls",
            x_title=f"latency in {unit.name}",
            x_scale="log" if is_wide(times) else "linear",
        )
        charts.append(chart)
    return Content(charts)


def traces(view: ReportRuns) -> Content:
    charts: list[Chart] = []
    for title, found in _fastest_first(view):
        for name, group in grouped(found, _traced_scope).items():
            charts += _trace(view, f"{title}, {name} power", group, "watts", WATTS[0])
        charts += _trace(view, f"{title}, clock", found, "clock_hz", _MEGAHERTZ)
    return Content(charts)


def is_wide(values: Sequence[float]) -> bool:
    return 0 < _LOG_FROM * min(values) < max(values)


def _fastest_first(view: ReportRuns) -> Iterator[tuple[str, list[Standing]]]:
    for title, states in view.states():
        yield title, sorted(drawn(states, LATENCY.read), key=lambda each: each.figure.value)


def _traced_scope(standing: Standing) -> str:
    """A trace is of the source nearest to the device."""
    energy = standing.entry.result.energy
    return (energy and energy.scope) or UNKNOWN_SCOPE


def _trace(
    view: ReportRuns, title: str, found: Sequence[Standing], column: str, unit: Unit
) -> Iterator[Chart]:
    series = []
    for standing in found:
        rounds = standing.entry.result.rounds
        if kept := [r.trace for r in rounds if r.trace and any(getattr(r.trace, column))]:
            trace = kept[-1]
            line = ChartSeries(
                **view.origin(standing),
                x=trace.time_s,
                y=[scaled(value, unit) for value in getattr(trace, column)],
                caveats=marks([standing.entry]),
                hints=trace.throttle,
            )
            series.append(line)
    if series:
        yield Chart(
            kind="lines",
            title=title,
            workload=found[0].entry.result.workload,
            precision=found[0].entry.result.precision,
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


def _sweeps(found: Sequence[Current]) -> dict[ScalingSweep, list[tuple[float, Current]]]:
    """The cases that differ in one numeric parameter, in rising order.

    A line has one point for a case: if that has had several fingerprints, the newest.
    """
    by_time = sorted(found, key=lambda state: state.latest.started)
    newest = {(state.branch, state.latest.work[:2]): state.latest.work for state in by_time}
    points: dict[ScalingSweep, list[tuple[float, Current]]] = defaultdict(list)
    for state in found:
        entry = state.latest
        if newest[state.branch, entry.work[:2]] != entry.work:
            continue
        params = entry.result.params
        for names, value in _axes(params):
            fixed = tuple(sorted(pair for pair in params.items() if pair[0] not in names))
            points[ScalingSweep(entry.family, names, fixed)].append((value, state))
    return {
        sweep: sorted(group, key=lambda point: point[0])
        for sweep, group in points.items()
        # Some target must have two points.
        if len({(x, s.latest.target) for x, s in group}) > len({s.latest.target for _, s in group})
    }


def _axes(params: dict[str, Param]) -> Iterator[tuple[tuple[str, ...], float]]:
    numbers = {name: v for name, v in params.items() if not isinstance(v, bool | str)}
    for value in dict.fromkeys(numbers.values()):
        names = tuple(name for name, other in numbers.items() if other == value)
        for axis in dict.fromkeys([*((name,) for name in names), names]):
            yield axis, value
