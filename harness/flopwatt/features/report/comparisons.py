"""Bar charts of each case's latest figures, best first."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from flopwatt.features.report import figures
from flopwatt.features.report.content import Chart, ChartSeries, Content
from flopwatt.features.report.runs import ReportRuns, marks
from flopwatt.features.report.standings import Read, Standing, by_wiring, drawn
from flopwatt.output import units
from flopwatt.output.escape import plain
from flopwatt.output.units import Unit, common_unit
from flopwatt.schema.result import Result
from flopwatt.series.current import Current
from flopwatt.series.revisions import revision_of


class ChartMeasure(NamedTuple):
    read: Read
    units: Sequence[Unit]
    more_is_better: bool = True


LATENCY = ChartMeasure(figures.latency, units.SECONDS, more_is_better=False)
_FLOP_RATE = ChartMeasure(figures.flop_rate, units.FLOP_RATE)
_BYTE_RATE = ChartMeasure(figures.byte_rate, units.BYTE_RATE)
_ITEM_RATE = ChartMeasure(figures.item_rate, units.ITEM_RATE)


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
            for title, found in _contests(view)
            for scope in dict.fromkeys(
                s for each in found for s in figures.scopes(each.latest.result)
            )
            for chart in _bars(view, f"{title}, {plain(scope)} energy", found, _per_joule(scope))
        ]
    )


def scaled(value: float | None, unit: Unit) -> float | None:
    """Five digits are finer than any chart, and keep the page small."""
    return None if value is None else float(f"{value / unit.size:.5g}")


def provenance(standing: Standing) -> str:
    """For a hover: the run and commit that a figure comes from, and what it is the median of."""
    run, runs, peers = standing.entry.run, len(standing.entries), len(standing.peers)
    parts = [
        f"{standing.machine}, the median of {peers:,} machines" if peers else "",
        f"run {run.id}" if runs == 1 else f"the median of {runs:,} runs, up to {run.id}",
        f"commit {revision}" if (revision := revision_of(run)) else "",
    ]
    return plain("; ".join(filter(None, parts)))


def _contests(view: ReportRuns) -> Iterator[tuple[str, list[Current]]]:
    """The results that may be ranked together. Collectives have a section of their own."""
    for title, found in view.states():
        if not found[0].latest.result.is_collective:
            yield from ((title + words, own) for words, own in by_wiring(found).items())


def _per_joule(scope: str) -> tuple[ChartMeasure, ...]:
    return (
        ChartMeasure(partial(figures.flops_per_joule, scope), units.FLOPS_PER_JOULE),
        ChartMeasure(partial(figures.items_per_joule, scope), units.ITEMS_PER_JOULE),
        ChartMeasure(partial(figures.joules, scope), units.JOULES, more_is_better=False),
    )


def _each_case(view: ReportRuns, measures: Callable[[Result], Sequence[ChartMeasure]]) -> Content:
    return Content(
        [
            chart
            for title, found in _contests(view)
            for chart in _bars(view, title, found, measures(found[0].latest.result))
        ]
    )


def _bars(
    view: ReportRuns, title: str, found: Sequence[Current], measures: Sequence[ChartMeasure]
) -> Iterator[Chart]:
    """A bar chart of the measure that most targets have. The earlier measure wins a tie."""
    results = [each.latest.result for each in found]
    # The first that all have cannot be beaten, and saves reading the rest.
    measure = next((m for m in measures if all(map(m.read, results))), None) or max(
        measures, key=lambda m: sum(bool(m.read(result)) for result in results)
    )
    bars = drawn(found, measure.read)
    if not bars:
        return
    bars.sort(key=lambda bar: bar.figure.value, reverse=measure.more_is_better)
    result = results[0]
    scale = units.for_precision(measure.units, result.precision)
    unit = common_unit((bar.figure.value for bar in bars), scale)
    series = [
        ChartSeries(
            **view.origin(bar),
            y=[scaled(bar.figure.value, unit)],
            low=[scaled(bar.figure.low, unit)],
            high=[scaled(bar.figure.high, unit)],
            text=unit.number(bar.figure.value),
            caveats=marks(bar.entries),
            hints=[provenance(bar)],
        )
        for bar in bars
    ]
    yield Chart(
        kind="bars",
        title=title,
        workload=result.workload,
        precision=result.precision,
        series=series,
        unit=unit.name,
        x_title=f"{unit.name}, {'more' if measure.more_is_better else 'less'} is better",
    )
