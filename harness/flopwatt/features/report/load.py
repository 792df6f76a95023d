"""Each target's latency and energy against the rate of requests that it was offered."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.features.load.view import COLUMNS, facts, figures, per_second, remarks, seconds
from flopwatt.features.report.comparisons import scaled
from flopwatt.features.report.content import (
    Chart,
    ChartSeries,
    Content,
    Guide,
    ReportRow,
    ReportTable,
)
from flopwatt.features.report.curves import is_wide
from flopwatt.features.report.runs import ReportRuns, marks
from flopwatt.output.escape import plain
from flopwatt.output.units import JOULES, SECONDS, Unit, common_unit
from flopwatt.schema.load import Load, LoadPoint
from flopwatt.series.entries import ResultEntry, SeriesKey
from flopwatt.series.revisions import revision_of

_RATE = Unit(1, "requests offered a second")


class _LoadTest(NamedTuple):
    entry: ResultEntry
    load: Load
    # What tells it from the target's other tests of this case. Empty if there are none.
    detail: str


def load(view: ReportRuns) -> Content:
    charts: list[Chart] = []
    tables = []
    for title, found in view.cases(load_tests(view), "load"):
        curves = _tests(view, found)
        curves.sort(key=lambda curve: -(curve.load.highest_per_s or 0))
        if drawn := [curve for curve in curves if curve.load.points]:
            charts += [_latency(view, title, drawn), *_energy(view, title, drawn)]
        summary = [_summary(view, curve) for curve in curves]
        header = ("Target", "p99 within", "Highest rate", "Notes")
        points = [row for curve in curves for row in _rows(view, curve)]
        columns = ("Target", "Offered", *(c if c[1].isdigit() else c.title() for c in COLUMNS))
        tables += [
            ReportTable(summary, header, title),
            ReportTable(points, (*columns, "Notes"), f"{title}: every rate", folded=True),
        ]
    return Content(charts, tables)


def load_tests(view: ReportRuns) -> list[ResultEntry]:
    """Each series' latest load test, and the latest answer to each other question asked of it.

    A test at given rates says nothing about an earlier search for the highest rate.
    """
    working = {_place(view, e) for e in view.latest if e.result.is_load and e.result.ok}
    answers = {
        (place, _question(entry.result.load)): entry
        for entry in view.entries
        if entry.result.load and entry.result.ok and (place := _place(view, entry)) in working
    }
    return list(answers.values())


def _place(view: ReportRuns, entry: ResultEntry) -> tuple[SeriesKey, str, str]:
    return entry.series, view.machine(entry.run), view.branch(entry.run)


def _question(load: Load) -> tuple[str, ...]:
    """What a test was asked, in words."""
    rates = ", ".join(map(per_second, load.rates_per_s))
    return (
        f"at {rates}" if rates else "search",
        f"p99 within {seconds(load.target_p99_s)}" if load.target_p99_s else "",
        f"{load.arrivals} arrivals",
        f"batches of up to {load.max_batch}",
        f"wait {seconds(load.max_wait_s)}" if load.max_wait_s else "",
        "" if load.transfers else "no transfers",
    )


def _tests(view: ReportRuns, found: Sequence[ResultEntry]) -> list[_LoadTest]:
    tests = []
    for own in grouped(found, lambda entry: _place(view, entry)).values():
        loads = [(entry, entry.result.load) for entry in own if entry.result.load]
        words = [(*_question(load), revision_of(entry.run) or "") for entry, load in loads]
        differing = [i for i, column in enumerate(zip(*words, strict=True)) if len(set(column)) > 1]
        for (entry, load), said in zip(loads, words, strict=True):
            tests.append(_LoadTest(entry, load, ", ".join(said[i] for i in differing if said[i])))
    return tests


def _name(view: ReportRuns, curve: _LoadTest) -> str:
    return view.label(curve.entry) + (plain(f" ({curve.detail})") if curve.detail else "")


def _summary(view: ReportRuns, curve: _LoadTest) -> ReportRow:
    entry, load, _ = curve
    said = dict(facts(entry.result, load))
    for name in ("highest", "target"):
        said.pop(name, None)
    highest = per_second(load.highest_per_s) if load.highest_per_s else ""
    limit = seconds(load.target_p99_s) if load.target_p99_s else ""
    notes = ". ".join(f"{name.capitalize()}: {text}" for name, text in said.items())
    return ReportRow((_name(view, curve), limit, highest, notes), entry)


def _rows(view: ReportRuns, curve: _LoadTest) -> Iterator[ReportRow]:
    entry, load, _ = curve
    for point, shown in zip(load.points, figures(load), strict=True):
        rate, notes = per_second(point.offered_per_s), "; ".join(remarks(load, point))
        yield ReportRow((_name(view, curve), rate, *shown, notes), entry)


def _rate(point: LoadPoint) -> float:
    return scaled(point.offered_per_s, _RATE) or 0.0


def _series(
    view: ReportRuns, curve: _LoadTest, y: Sequence[float | None], median: Sequence[float | None]
) -> ChartSeries:
    entry, load, _ = curve
    caveats = [marks([entry]), "" if load.transfers else "no transfers"]
    origin = view.origin(entry)
    origin["name"] = _name(view, curve)
    return ChartSeries(
        **origin,
        x=[_rate(point) for point in load.points],
        y=y,
        median=median,
        overloaded=[point.overloaded for point in load.points],
        caveats=", ".join(filter(None, caveats)),
        hints=[plain("; ".join(remarks(load, point))) for point in load.points],
        marked=[point.offered_per_s == load.highest_per_s for point in load.points],
    )


def _chart(
    title: str,
    curves: Sequence[_LoadTest],
    series: Sequence[ChartSeries],
    unit: str,
    guides: Sequence[Guide],
) -> Chart:
    rates = [point.offered_per_s for curve in curves for point in curve.load.points]
    values = [value for each in series for value in (*each.y, *each.median) if value]
    values += [guide.y[0] for guide in guides]
    return Chart(
        kind="load",
        title=title,
        workload=curves[0].entry.result.workload,
        precision=curves[0].entry.result.precision,
        series=series,
        unit=unit,
        x_title=_RATE.name,
        x_scale="log" if is_wide(rates) else "linear",
        y_scale="log" if values and is_wide(values) else "linear",
        guides=guides,
    )


def _latency(view: ReportRuns, title: str, curves: Sequence[_LoadTest]) -> Chart:
    points = [point for curve in curves for point in curve.load.points]
    limits = sorted({curve.load.target_p99_s for curve in curves if curve.load.target_p99_s})
    unit = common_unit([*limits, *(p.p99_s or p.median_s or 0 for p in points)], SECONDS)
    series = [
        _series(
            view,
            curve,
            [None if p.overloaded else scaled(p.p99_s, unit) for p in curve.load.points],
            [None if p.overloaded else scaled(p.median_s, unit) for p in curve.load.points],
        )
        for curve in curves
    ]
    span = min(map(_rate, points)), max(map(_rate, points))
    guides = [
        Guide(x=span, y=(limit / unit.size,) * 2, text=f"target {seconds(limit)}")
        for limit in limits
    ]
    return _chart(f"{title}: p99 and median", curves, series, unit.name, guides)


def _joules(point: LoadPoint, scope: str | None) -> float | None:
    """An overloaded device's energy is that of a lower rate than the one offered."""
    energy = point.energy
    return (
        energy.joules_per_call
        if energy and energy.scope == scope and not point.overloaded
        else None
    )


def _energy(view: ReportRuns, title: str, curves: Sequence[_LoadTest]) -> Iterator[Chart]:
    energies = (point.energy for curve in curves for point in curve.load.points if point.energy)
    for scope in grouped(energies, lambda energy: energy.scope):
        columns = [(curve, [_joules(p, scope) for p in curve.load.points]) for curve in curves]
        read = [(curve, values) for curve, values in columns if any(values)]
        unit = common_unit((value for _, values in read for value in values if value), JOULES)
        series = [_series(view, c, [scaled(v, unit) for v in values], ()) for c, values in read]
        if series:
            heading = plain(f"{title}: {scope or 'unknown'} energy")
            yield _chart(heading, [c for c, _ in read], series, f"{unit.name} a request", ())
