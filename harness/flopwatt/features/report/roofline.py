"""A chart for each device and precision, with its roofs and the results under them."""

from collections.abc import Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.features.report.content import Chart, ChartSeries, Content, Guide, ReportTable
from flopwatt.features.report.figures import latency
from flopwatt.features.report.runs import ReportRuns, marks
from flopwatt.features.report.standings import Standing, drawn
from flopwatt.features.report.tables import row
from flopwatt.output.escape import plain
from flopwatt.output.roofline import compute_label, memory_label, roof_share
from flopwatt.output.units import FLOP_RATE, common_unit, for_precision, significant
from flopwatt.schema.roofline import Roof, Roofline
from flopwatt.series.entries import ResultEntry

Point = tuple[Standing, Roofline]
# How far the roofs reach beyond the ridge and the outermost results.
_REACH = 4


def roofline(view: ReportRuns) -> Content:
    shown = [each for _, states in view.states() for each in drawn(states, latency)]
    placed = [(each, line) for each in shown if (line := each.entry.result.roofline)]
    # Runs that measured different roofs cannot share a chart.
    groups = grouped(
        placed, lambda p: (_device(p[0].entry), p[1].precision, p[1].compute, p[1].memory)
    ).items()
    charts = [
        _chart(view, f"{device}, {precision}", compute, memory, points)
        for (device, precision, compute, memory), points in groups
        # Work with zero FLOPs cannot be drawn on a logarithmic axis.
        if compute is not None
    ]
    rows = [
        row(view, each.entry, roof_share(line), _intensity(line), marks([each.entry]))
        for each, line in placed
    ]
    absent = [
        row(view, each.entry, reason)
        for each in shown
        if (reason := each.entry.result.roofline_reason) and not each.entry.result.is_collective
    ]
    header = ("Case", "Target", "Share of the roof", "FLOP/byte", "Notes")
    return Content(
        charts,
        [
            ReportTable(rows, header, "Each result", folded=bool(charts)),
            ReportTable(absent, ("Case", "Target", "Why"), "Results with no roof", folded=True),
        ],
    )


def _device(entry: ResultEntry) -> str:
    result = entry.result
    return f"{result.device_name or result.device} on {entry.target.hardware}"


def _intensity(line: Roofline) -> str:
    return significant(line.flops_per_byte)


def _flop_rate(entry: ResultEntry) -> float:
    throughput = entry.result.throughput
    return (throughput.flops_per_s if throughput else None) or 0.0


def _hint(entry: ResultEntry, line: Roofline) -> str:
    cold = ", cold caches" if entry.family.cache else ""
    return plain(f"{entry.result.case}{cold}; {roof_share(line)}")


def _chart(
    view: ReportRuns, title: str, compute: Roof, memory: Roof, points: Sequence[Point]
) -> Chart:
    precision = points[0][1].precision
    unit = common_unit([compute.per_s], for_precision(FLOP_RATE, precision))
    ridge, top = compute.per_s / memory.per_s, compute.per_s / unit.size
    spread = [ridge, *(line.flops_per_byte for _, line in points)]
    left, right = min(spread) / _REACH, max(spread) * _REACH
    series = [
        ChartSeries(
            **view.origin(found[0][0]),
            x=[float(f"{line.flops_per_byte:.4g}") for _, line in found],
            y=[_flop_rate(each.entry) / unit.size for each, _ in found],
            caveats=marks(each.entry for each, _ in found),
            hints=[_hint(each.entry, line) for each, line in found],
        )
        for found in grouped(points, lambda p: tuple(view.origin(p[0]).values())).values()
    ]
    series.sort(key=lambda each: max(y or 0.0 for y in each.y), reverse=True)
    workloads = {each.entry.result.workload for each, _ in points}
    return Chart(
        kind="roofline",
        title=title,
        # A chart of several workloads shows only while none is chosen.
        workload=workloads.pop() if len(workloads) == 1 else "",
        precision=precision,
        series=series,
        guides=[
            Guide(x=(left, ridge), y=(top * left / ridge, top), text=plain(memory_label(memory))),
            Guide(x=(ridge, right), y=(top, top), text=plain(compute_label(compute, precision))),
        ],
        unit=unit.name,
        x_title="FLOP/byte",
        x_scale="log",
        y_scale="log",
    )
