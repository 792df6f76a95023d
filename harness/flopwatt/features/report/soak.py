"""Each soaked device's rate, power, clock and temperature over time, the worst first."""

from collections.abc import Callable, Iterator, Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.features.report.comparisons import scaled
from flopwatt.features.report.content import Chart, ChartSeries, Content, ReportRow, ReportTable
from flopwatt.features.report.runs import ReportRuns, marks
from flopwatt.features.soak.trace import usable
from flopwatt.features.soak.view import COLUMNS, figures, rate_unit, remarks
from flopwatt.output.escape import plain
from flopwatt.output.labels import named
from flopwatt.output.units import WATTS, Unit, count
from flopwatt.schema.result import over_limit
from flopwatt.schema.soak import Fade, SoakTrace
from flopwatt.series.entries import ResultEntry

Column = Callable[[SoakTrace], Sequence[float | None]]

# The worst devices have these colours and a name. The others are the grey behind them.
_COLOURS = (
    *("#e0524d", "#3b82f6", "#f08a24", "#14a085"),
    *("#8b6fe0", "#d9569b", "#b8a11c", "#38b2d8"),
)
_MOST_LINES = 64
_UNFOLDED = 16
_READINGS: dict[str, tuple[Column, Unit]] = {
    "power": (lambda trace: trace.watts, WATTS[0]),
    "clock": (lambda trace: trace.clock_hz, Unit(1e6, "MHz")),
    "temperature": (lambda trace: trace.temperature_c, Unit(1, "°C")),
}
_TIMES = (Unit(3600, "hours"), Unit(60, "minutes"), Unit(1, "seconds"))
# A drop that begins within this share of the soak cannot be seen on a linear axis.
_EARLY = 0.02


def soak(view: ReportRuns) -> Content:
    latest = [entry for entry in view.latest if entry.result.is_soak]
    charts: list[Chart] = []
    tables = []
    for found in grouped(latest, lambda entry: (entry.work, _model(entry))).values():
        found.sort(key=_badness, reverse=True)
        first = found[0].result
        title = plain(f"{named(first.case, first.label)} on {_model(found[0])}")
        size, unit = rate_unit([entry.result for entry in found])
        charts += _charts(view, title, found, size, unit)
        rows = [_row(view, entry, size, unit) for entry in found]
        header = ("Device", *map(str.capitalize, COLUMNS), "Notes")
        heading = f"{title}: {count(len(rows), 'device')}, worst first"
        tables.append(ReportTable(rows, header, heading, folded=len(rows) > _UNFOLDED))
    return Content(charts, tables)


def _model(entry: ResultEntry) -> str:
    return entry.result.device_name or entry.target.hardware


def _name(view: ReportRuns, entry: ResultEntry) -> str:
    """A device is always named with its machine."""
    machine, label = view.machine(entry.run), view.label(entry)
    return f"{machine} {label.removeprefix(f'{machine} ')}"


def _fade(entry: ResultEntry) -> Fade:
    return (entry.result.soak and entry.result.soak.fade) or Fade()


def _trace(entry: ResultEntry) -> SoakTrace:
    return entry.result.soak.trace if entry.result.soak else SoakTrace()


def _badness(entry: ResultEntry) -> tuple[bool, bool, float]:
    """A sort key: failed, then over the drop limit, then the lowest settled rate."""
    result = entry.result
    return result.failed, bool(over_limit(result)), -(_fade(entry).settled_calls_per_s or 1e300)


def _row(view: ReportRuns, entry: ResultEntry, size: float, unit: Unit) -> ReportRow:
    cells = figures(entry.result, size, unit) or [""] * len(COLUMNS)
    return ReportRow((_name(view, entry), *cells, "; ".join(remarks(entry.result))), entry)


def _charts(
    view: ReportRuns, title: str, found: Sequence[ResultEntry], size: float, unit: Unit
) -> Iterator[Chart]:
    traced = [entry for entry in found if usable(_trace(entry))]
    drawn = traced[:_MOST_LINES]
    if not drawn:
        return
    if len(drawn) < len(traced):
        title += f", the worst {len(drawn)} of {len(traced):,}"
    end_s = max(_trace(entry).time_s[-1] for entry in drawn)
    time = next((time for time in _TIMES if end_s >= 3 * time.size), _TIMES[-1])

    def rates(trace: SoakTrace) -> list[float]:
        return [size * calls / busy for calls, busy in zip(trace.calls, trace.busy_s, strict=True)]

    plots = [("rate", rates, unit, False), *((n, *how, False) for n, how in _READINGS.items())]
    if any(0 < (_fade(entry).drop_began_s or 0) < _EARLY * end_s for entry in drawn):
        plots.insert(1, ("rate from the first moments", rates, unit, True))
    for name, column, scale, log in plots:
        axis = _TIMES[-1] if log else time
        series = [
            _series(view, entry, rank, [scaled(value, scale) for value in values], axis)
            for rank, entry in enumerate(drawn)
            if (values := column(_trace(entry)))
        ]
        if series:
            yield Chart(
                kind="soak",
                title=f"{title}: {name}",
                workload=drawn[0].result.workload,
                precision=drawn[0].result.precision,
                series=series,
                unit=plain(scale.name),
                x_title=axis.name,
                x_scale="log" if log else "linear",
            )


def _series(
    view: ReportRuns, entry: ResultEntry, rank: int, values: Sequence[float | None], time: Unit
) -> ChartSeries:
    trace, began_s = _trace(entry), _fade(entry).drop_began_s
    coloured = rank < len(_COLOURS)
    origin = view.origin(entry)
    origin["name"] = _name(view, entry)
    return ChartSeries(
        **origin,
        colour=_COLOURS[rank] if coloured else "",
        muted=not coloured,
        x=[scaled(time_s, time) or 0.0 for time_s in trace.time_s],
        y=values,
        caveats=marks([entry]) if entry.result.ok else plain(entry.result.status),
        hints=[plain(text) for text in trace.throttle] if coloured else (),
        marked=[time_s == began_s for time_s in trace.time_s] if coloured and began_s else (),
    )
