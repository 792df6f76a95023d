"""Bar charts of each case's latest figures, best first."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.features.report import figures
from flopwatt.features.report.figures import BoundedFigure
from flopwatt.features.report.model import Chart, ChartSeries, Content, ReportRuns, marks
from flopwatt.output import units
from flopwatt.output.escape import plain
from flopwatt.output.units import Unit, common_unit
from flopwatt.schema.result import Result
from flopwatt.series.entries import ResultEntry


class ChartMeasure(NamedTuple):
    read: Callable[[Result], BoundedFigure | None]
    units: Sequence[Unit]
    more_is_better: bool = True


LATENCY = ChartMeasure(figures.latency, units.SECONDS, more_is_better=False)
_FLOP_RATE = ChartMeasure(figures.flop_rate, units.FLOP_RATE)
_BYTE_RATE = ChartMeasure(figures.byte_rate, units.BYTE_RATE)
_ITEM_RATE = ChartMeasure(figures.item_rate, units.ITEM_RATE)
_PER_JOULE = (
    ChartMeasure(figures.flops_per_joule, units.FLOPS_PER_JOULE),
    ChartMeasure(figures.items_per_joule, units.ITEMS_PER_JOULE),
    ChartMeasure(figures.joules, units.JOULES, more_is_better=False),
)


def rates(result: Result) -> tuple[ChartMeasure, ...]:
    """The measures of a case's work, in the order that a run's table prefers them."""
    if result.work.unit:
        return (ChartMeasure(figures.item_rate, units.rate_of(plain(result.work.unit))),)
    return _FLOP_RATE, _BYTE_RATE


def throughput(view: ReportRuns) -> Content:
    return _each_case(view, lambda result: (*rates(result), _ITEM_RATE))


def latency(view: ReportRuns) -> Content:
    return _each_case(view, lambda _: (LATENCY,))


def efficiency(view: ReportRuns) -> Content:
    return Content(
        [
            chart
            for title, found in view.cases(view.latest)
            for scope, group in grouped(found, lambda entry: figures.scope(entry.result)).items()
            for chart in _bars(view, f"{title}, {scope} energy", group, _PER_JOULE)
        ]
    )


def scaled(value: float | None, unit: Unit) -> float | None:
    """Five digits are finer than any chart, and keep the page small."""
    return None if value is None else float(f"{value / unit.size:.5g}")


def _each_case(view: ReportRuns, measures: Callable[[Result], Sequence[ChartMeasure]]) -> Content:
    return Content(
        [
            chart
            for title, found in view.cases(view.latest)
            for chart in _bars(view, title, found, measures(found[0].result))
        ]
    )


def _bars(
    view: ReportRuns, title: str, found: Sequence[ResultEntry], measures: Sequence[ChartMeasure]
) -> Iterator[Chart]:
    """A bar chart of the measure that most targets have. The earlier measure wins a tie."""
    measure = max(measures, key=lambda m: sum(m.read(entry.result) is not None for entry in found))
    bars = [(entry, figure) for entry in found if (figure := measure.read(entry.result))]
    if not bars:
        return
    bars.sort(key=lambda bar: bar[1].value, reverse=measure.more_is_better)
    scale = units.for_precision(measure.units, found[0].result.precision)
    unit = common_unit((figure.value for _, figure in bars), scale)
    series = [
        ChartSeries(
            target=view.index[entry.target],
            y=[scaled(figure.value, unit)],
            low=[scaled(figure.low, unit)],
            high=[scaled(figure.high, unit)],
            text=unit.number(figure.value),
            caveats=marks([entry]),
            hints=[f"run {entry.run.id}"],
        )
        for entry, figure in bars
    ]
    result = found[0].result
    yield Chart(
        kind="bars",
        title=title,
        workload=result.workload,
        precision=result.precision,
        series=series,
        unit=unit.name,
        x_title=f"{unit.name}, {'more' if measure.more_is_better else 'less'} is better",
    )
