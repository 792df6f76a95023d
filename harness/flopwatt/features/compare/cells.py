"""One cell of a comparison: a figure, and its ratio to another cell's."""

import math
import statistics
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.analysis.collectives.sweeps import bus_rate
from flopwatt.analysis.tokens import median_figures
from flopwatt.features.compare.rows import RowResults
from flopwatt.output.caveats import caveats_of
from flopwatt.schema.cautions import disturbances
from flopwatt.schema.fidelity import Fidelity
from flopwatt.schema.metric import Metric
from flopwatt.schema.result import Result
from flopwatt.schema.tokens import TokenFigures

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
    # Whether it surely differs from the baseline. Null if either has no interval.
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
    int4_unproved: bool = False
    decomposed: bool = False
    changes_data: bool = False
    made_up: bool = False
    random_weights: bool = False
    no_link: bool = False
    # For a user's model, from the latest result: how it was converted, and how close it stayed.
    conversion: str | None = None
    fidelity: Fidelity | None = None
    fidelity_reason: str | None = None
    # For a language model. Its times, rates and energy are the medians of the repeats.
    tokens: TokenFigures | None = None
    # For work on several ranks, from the latest result: its group's slot, and what joined them.
    group: str | None = None
    library: str | None = None
    link: str | None = None
    # For a collective: the median of the repeats.
    bus_bytes_per_s: float | None = None


class _Figure(NamedTuple):
    value: float | None = None
    low: float | None = None
    high: float | None = None
    basis: str | None = None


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


def cell_of(row: RowResults, column: int, metric: Metric) -> MatrixCell:
    """The median of the latest result and its repeats."""
    if (state := row.states.get(column)) is None:
        return MatrixCell(status=MISSING, reason=OTHER_WORK if column in row.with_case else MISSING)
    last = state.latest.result
    group = last.device if last.is_joint else None
    if not last.ok:
        return MatrixCell(status=last.status, reason=last.status, group=group)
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
    rates = [rate for result in results if (rate := bus_rate(result))]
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
        conversion=last.conversion,
        fidelity=last.fidelity,
        fidelity_reason=last.fidelity_reason,
        tokens=median_figures(results),
        group=group,
        library=last.ran.library if last.ran else None,
        link=last.ran.link if last.ran else None,
        bus_bytes_per_s=statistics.median(rates) if rates else None,
    )
    flags = {c.field: True for result in results for c in caveats_of(result) if c.field}
    return replace(cell, **flags)


def against(cell: MatrixCell, base: MatrixCell, metric: Metric) -> MatrixCell:
    if cell.value is not None and cell.value <= 0:
        return replace(cell, reason="a figure of zero")
    if cell.value is None or base.value is None or base.value <= 0:
        return cell
    if cell.fingerprint != base.fingerprint:
        return replace(cell, reason=OTHER_WORK)
    if cell.no_link != base.no_link:
        return replace(cell, reason="no link" if cell.no_link else "the baseline has no link")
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
