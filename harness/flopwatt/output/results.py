"""A run as a document: what was run, the table, and what to know when reading it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from flopwatt.analysis.ranking import by_case, fastest, speedups
from flopwatt.output import units
from flopwatt.output.caveats import CAVEATS, caveats
from flopwatt.output.document import Document, Facts, Group, Heading, Notes, Row, Table
from flopwatt.output.energy import energy_legend, energy_table
from flopwatt.output.labels import (
    case_label,
    machine_summary,
    named,
    outcome,
    pairs,
    target_label,
)
from flopwatt.output.roofline import roofline_legend, roofline_notes
from flopwatt.schema.folders import started_utc
from flopwatt.schema.result import Identity, Latency, Result
from flopwatt.schema.run import Run

# A column formats all the ok results of one case together, so that they share a unit.
Column = Callable[[Sequence[Result]], list[str]]
# A smaller gap between burst and sustained rates is noise.
_BURST_SHOWN = 0.05
_SPEEDUP = "vs fp32"


@dataclass(frozen=True, kw_only=True)
class KindView:
    """How a feature shows its own kind of result. Each function gets only those results."""

    kind: str
    # Also takes the footnote mark of each warning.
    blocks: Callable[[Sequence[Result], Mapping[str, str]], Document]
    legend: Callable[[Sequence[Result]], list[str]]
    tally: Callable[[Sequence[Result]], list[str]]
    # Replaces the usual last line of an incomplete run.
    cut_short: str | None = None
    # Its blocks have their own power figures, so its results stay out of the energy table.
    shows_power: bool = False


def run_document(run: Run, views: Sequence[KindView] = ()) -> Document:
    """A result of a kind that has no view is shown in the table of benchmarks."""
    warnings = dict.fromkeys(warning for result in run.results for warning in result.warnings)
    marks = {warning: f"[{number}]" for number, warning in enumerate(warnings, 1)}
    gains = speedups(run.results)
    parts = [(view, [r for r in run.results if r.kind == view.kind]) for view in views]
    common = [r for r in run.results if all(r.kind != view.kind for view in views)]
    steady = [r for r in run.results if not any(v.shows_power and r.kind == v.kind for v in views)]
    groups = [_group(results, marks, gains) for results in by_case(common)]
    legend = [line for view, results in parts for line in view.legend(results)]
    tally = [_tally(run), *(line for view, results in parts for line in view.tally(results))]
    if not run.complete:
        own = next((view.cut_short for view in views if view.kind == run.kind), None)
        tally.append(own or _cut_short(run))

    def blocks(with_power: bool) -> Document:
        chosen = (part for part in parts if part[0].shows_power == with_power)
        return [block for view, results in chosen for block in view.blocks(results, marks)]

    return [
        Heading(f"Run {run.id}{'' if any(r.ok for r in run.results) else ' measured nothing'}"),
        Facts(_facts(run)),
        Table("case", "target", [*_COLUMNS, _SPEEDUP], groups),
        *blocks(with_power=False),
        energy_table(steady),
        *blocks(with_power=True),
        Notes([f"{mark} {warning}" for warning, mark in marks.items()], "warning"),
        Notes([*legend, *_legend(run.results, steady)], "quiet"),
        Notes(tally, "bad" if run.failed else "" if run.complete else "warning"),
    ]


def footnotes(result: Result, marks: Mapping[str, str]) -> list[str]:
    """The marks of the result's warnings as one note, or no note."""
    warned = "".join(marks[warning] for warning in dict.fromkeys(result.warnings))
    return [warned] if warned else []


def _facts(run: Run) -> list[tuple[str, str]]:
    settings = run.settings
    suite = [run.suite]
    if settings.rounds and run.is_bench:
        suite.append(units.count(settings.rounds, "round"))
    if settings.threads:
        suite.append(units.count(settings.threads, "thread"))
    facts = [
        ("suite", ", ".join(suite)),
        ("started", f"{started_utc(run):%Y-%m-%d %H:%M %Z}"),
        ("machine", machine_summary(run.machine)),
        ("tags", pairs(run.tags)),
    ]
    return [(name, text) for name, text in facts if text]


def _medians(times: Sequence[Latency | None]) -> list[float | None]:
    return [time.median if time else None for time in times]


def _latency(results: Sequence[Result]) -> list[str]:
    return units.column(_medians([result.latency_s for result in results]), units.SECONDS)


def _interval(results: Sequence[Result]) -> list[str]:
    times = [result.latency_s for result in results]
    unit = units.common_unit(filter(None, _medians(times)), units.SECONDS)
    return [
        f"{unit.number(time.low)}–{unit.show(time.high)}"
        if time and time.low is not None and time.high is not None
        else ""
        for time in times
    ]


def _device_time(results: Sequence[Result]) -> list[str]:
    times = [result.device_time_s for result in results]
    return units.column([time.median if time else None for time in times], units.SECONDS)


def _throughput(results: Sequence[Result]) -> list[str]:
    """The first rate that the case has: named items such as tokens, FLOPs, bytes, or items."""
    rates = [result.throughput for result in results]
    items = [rate.items_per_s if rate else None for rate in rates]
    name = next((r.work.unit for r in results if r.work and r.work.unit), None)
    for values, scale in (
        *([(items, units.rate_of(name))] if name else []),
        ([rate.flops_per_s if rate else None for rate in rates], units.FLOP_RATE),
        ([rate.bytes_per_s if rate else None for rate in rates], units.BYTE_RATE),
        (items, units.ITEM_RATE),
    ):
        if any(values):
            return units.column(values, units.for_precision(scale, results[0].precision))
    return [""] * len(results)


def _error(results: Sequence[Result]) -> list[str]:
    return ["" if r.relative_error is None else f"{r.relative_error:.1e}" for r in results]


_COLUMNS: dict[str, Column] = {
    "latency": _latency,
    "95% interval": _interval,
    "device": _device_time,
    "throughput": _throughput,
    "error": _error,
}


def _burst(result: Result) -> list[str]:
    rate = result.throughput
    if not result.is_bench or rate is None or not rate.burst_calls_per_s or not rate.calls_per_s:
        return []
    gain = rate.burst_calls_per_s / rate.calls_per_s - 1
    return [f"burst +{gain:.0%}"] if gain >= _BURST_SHOWN else []


def _group(
    results: Sequence[Result], marks: Mapping[str, str], gains: Mapping[Identity, float]
) -> Group:
    timed = [result for result in results if result.ok]
    faster = [f"{gains[r.identity]:.2f}×" if r.identity in gains else "" for r in timed]
    figures = zip(*(column(timed) for column in _COLUMNS.values()), faster, strict=True)
    best = fastest(results)
    rows = []
    for result in results:
        label = target_label(result.target, result.options)
        warned = footnotes(result, marks)
        if result.ok:
            notes = [*(["fastest"] if result is best else []), *warned, *caveats(result)]
            notes += _burst(result)
            notes += roofline_notes(result)
            rows.append(Row(label, next(figures), notes, "good" if result is best else ""))
        else:
            notes = [outcome(result), *warned]
            rows.append(Row(label, (), notes, "bad" if result.failed else "quiet"))
    return Group(named(case_label(results[0]), results[0].label), rows)


def _legend(results: Sequence[Result], steady: Sequence[Result]) -> list[str]:
    """A line for each term that the table uses and a new reader may not know.

    `steady` are those of `results` that can appear in the energy table.
    """
    timed = [result for result in results if result.ok]
    lines = []
    shown_errors = [r for r in timed if r.relative_error is not None and r.is_bench]
    checked = {r.ran and r.ran.reference: None for r in shown_errors}
    for source in filter(None, checked):
        lines.append(f"error of a model: relative L2 distance from {source}.")
    if None in checked:
        own = any(r.ran and r.ran.precision is None and r.tolerance is not None for r in timed)
        source = "the case's reference" if own else "a float64 reference"
        lines.append(f"error: relative L2 distance from {source}.")
    if any(r.params.get("step") == "train" and r.tolerance is not None for r in timed):
        lines.append("error of a training step: that of its worst gradient.")
    lines += _precision_legend([result for result in steady if result.ok])
    methods = {result.device_time_s.method for result in timed if result.device_time_s}
    if methods:
        how = " or ".join(sorted(filter(None, methods))) or "profiler"
        lines.append(f"device: time that the device is busy for one call (method: {how}).")
    absences = (result.device_time_reason for result in timed if result.device_time_reason)
    lines += [f"No device time: {reason.rstrip('.')}." for reason in dict.fromkeys(absences)]
    if any(result.ok and result.workload == "transformer" for result in steady):
        lines.append("tokens/s: through one block. Divide by a model's number of blocks.")
    if any(_burst(result) for result in timed):
        lines.append("burst: the rate just after a rest, above the sustained throughput.")
    if any(fastest(group) for group in by_case(results)):
        lines.append("fastest: marked only where its interval overlaps no other.")
    lines += [f"{c.label}: {c.meaning}." for c in CAVEATS if any(map(c.applies, timed))]
    if any(result.latency_s and result.latency_s.low is None for result in timed):
        lines.append("One round gives no interval, and so no ranking.")
    return lines + roofline_legend([r for r in steady if r.ok]) + energy_legend(steady)


def _precision_legend(timed: Sequence[Result]) -> list[str]:
    lines = []
    if compared := bool(speedups(timed)):
        lines.append(f"{_SPEEDUP}: speed-up in median latency over the same target in fp32.")
    if integers := any(r.precision == "int8" and not (r.ran and r.ran.reference) for r in timed):
        lines.append("int8: one op is compared on its quantised operands, a network with floats.")
    if compared or integers:
        lines.append("The error is numerical: it is not task accuracy, such as top-1 or mAP.")
    return lines


def _tally(run: Run) -> str:
    statuses = Counter(result.status for result in run.results)
    tally = ", ".join(f"{number:,} {status}" for status, number in statuses.most_common())
    return f"{units.count(len(run.results), 'result')}: {tally}." if tally else "No results."


def _cut_short(run: Run) -> str:
    if not run.is_bench:
        return f"This {run.noun} was cut short: targets or rates may be missing."
    planned = run.settings.planned
    short = planned is not None and planned > len(run.results)
    lacks = f"it has {len(run.results):,} of {planned:,} results" if short else "it was cut short"
    return (
        f"This run is incomplete: {lacks}, and rounds may be missing. "
        "Finish it with `flopwatt run --resume FILE`."
    )
