"""Soak results as a table. The HTML report uses the same figures and remarks."""

from collections import Counter
from collections.abc import Mapping, Sequence

from flopwatt.analysis.ranking import by_case
from flopwatt.output import units
from flopwatt.output.benchmarks import footnotes
from flopwatt.output.caveats import caveats
from flopwatt.output.document import Group, Row, Table, Tone
from flopwatt.output.labels import case_heading, outcome, target_label
from flopwatt.output.legend import Legend
from flopwatt.output.results import KindView
from flopwatt.schema.result import Result, over_limit
from flopwatt.schema.run import Run
from flopwatt.schema.soak import Fade

COLUMNS = ("burst", "settled", "drop", "began", "power", "peak", "checks")
NOT_SETTLED = "not settled"
_VERDICTS = {"passed": "passes", "failed": "fails", "undecided": "too soon to judge"}
# A rate that rises by more than this was held back at first, which could hide a drop.
_NOTABLE_RISE = 1.1


def rate_unit(results: Sequence[Result]) -> tuple[float, units.Unit]:
    """For one case: the work of a call, and the unit to show its rates in."""
    first = results[0]
    work = first.work
    choices: list[tuple[int | None, Sequence[units.Unit]]] = [
        (work.items if work.unit else None, units.rate_of(work.unit or "")),
        (work.flops, units.for_precision(units.FLOP_RATE, first.precision)),
        (work.bytes, units.BYTE_RATE),
    ]
    size, scale = next(((n, s) for n, s in choices if n), (work.items or 1, units.ITEM_RATE))
    traces = [result.soak.trace for result in results if result.soak]
    rates = [size * sum(t.calls) / sum(t.busy_s) for t in traces if sum(t.busy_s) > 0]
    return size, units.common_unit(rates, scale)


def moment(seconds: float) -> str:
    """A time into a soak, from milliseconds to hours."""
    return units.quantity(seconds, units.SECONDS) if seconds < 1000 else units.duration(seconds)


def figures(result: Result, size: float, unit: units.Unit) -> list[str]:
    """A figure for each of `COLUMNS`, or an empty list if the result is not ok."""
    if not result.ok or result.soak is None:
        return []
    fade = result.soak.fade or Fade()
    rates = (fade.burst_calls_per_s, fade.settled_calls_per_s)
    return [
        *("" if rate is None else unit.show(rate * size) for rate in rates),
        _drop(fade),
        "" if fade.drop_began_s is None else moment(fade.drop_began_s),
        "" if fade.settled_watts is None else units.quantity(fade.settled_watts, units.WATTS),
        "" if fade.peak_temperature_c is None else f"{fade.peak_temperature_c:.0f} °C",
        f"{result.soak.checks:,}",
    ]


def remarks(result: Result) -> list[str]:
    """The gate's verdict, the cause, and whatever cut the soak short."""
    soak = result.soak
    if not result.ok or soak is None:
        return [outcome(result)]
    fade, found = soak.fade or Fade(), []
    if soak.gate and soak.max_drop is not None:
        found.append(f"{_VERDICTS[soak.gate]} --max-drop {100 * soak.max_drop:g}%")
    found += [f"cause: {fade.cause}"] if fade.cause else []
    if fade.drop is not None and (gain := 1 - fade.drop) > _NOTABLE_RISE:
        found.append(f"it ended {gain:.2f} times as fast as it began, which could hide a drop")
    elif fade.reason:
        found.append(fade.reason)
    found += [NOT_SETTLED] if fade.still_falling else []
    if soak.cut_short:
        found.append(f"interrupted after {moment(soak.duration_s)} of {moment(soak.planned_s)}")
    return found + caveats(result)


def failures(run: Run) -> list[str]:
    """Why the command exits with 1, in a line for each result."""
    lines = [
        f"Failed: {result.target}: {why}"
        for result in run.results
        if (why := outcome(result) if result.failed else over_limit(result))
    ]
    if not lines and not any(result.ok for result in run.results):
        return ["Failed: every device refused the work, so nothing was soaked."]
    return lines


def _blocks(results: Sequence[Result], marks: Mapping[str, str]) -> list[Table]:
    groups = [_group(group, marks) for group in by_case(results)]
    return [Table("case", "target", COLUMNS if groups else (), groups)]


def _legend(results: Sequence[Result]) -> Legend:
    fades = [result.soak.fade for result in results if result.soak and result.soak.fade]
    if not fades:
        return Legend()
    lines = [
        "burst: the opening rate. settled, power: of the last part. drop: 1 - settled / burst.",
        "checks: how often the outputs were compared during the soak.",
    ]
    doubts = []
    if any(_drop(fade).startswith("~") for fade in fades):
        doubts.append("~: within the noise. The first half's rate is used as the burst.")
    if any(fade.still_falling for fade in fades):
        doubts.append(f"{NOT_SETTLED}: the rate was still falling at the end. Soak for longer.")
    return Legend("drop: from the opening rate (burst) to the last (settled).", lines, doubts)


def _tally(results: Sequence[Result]) -> list[str]:
    gates = Counter(r.soak.gate for r in results if r.ok and r.soak and r.soak.gate)
    rest = f", {gates['undecided']:,} undecided" if gates["undecided"] else ""
    tally = f"--max-drop: {gates['passed']:,} passed, {gates['failed']:,} failed{rest}."
    return [tally] if gates else []


def _drop(fade: Fade) -> str:
    if fade.drop is None:
        return ""
    if round(fade.drop, 3) <= 0:
        return "none"
    return f"{'~' if fade.drop_began_s is None else ''}{fade.drop:.1%}"


def _group(results: Sequence[Result], marks: Mapping[str, str]) -> Group:
    size, unit = rate_unit(results)
    rows = []
    for result in results:
        tone: Tone = "bad" if result.failed or over_limit(result) else "" if result.ok else "quiet"
        notes = [*remarks(result), *footnotes(result, marks)]
        label = target_label(result.target, result.options)
        rows.append(Row(label, figures(result, size, unit), notes, tone))
    return Group(case_heading(results[0]), rows)


SOAK_VIEW = KindView(
    kind="soak",
    blocks=_blocks,
    legend=_legend,
    tally=_tally,
    cut_short="This soak was cut short: its figures cover only the time that it ran.",
)
