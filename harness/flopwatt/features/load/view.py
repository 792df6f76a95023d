"""Load results as tables. The HTML report uses the same figures and remarks."""

from collections.abc import Iterable, Mapping, Sequence

from flopwatt.analysis.ranking import by_case
from flopwatt.output import units
from flopwatt.output.benchmarks import footnotes
from flopwatt.output.caveats import caveats
from flopwatt.output.document import Block, Facts, Group, Heading, Row, Table, Tone
from flopwatt.output.energy import SCOPES, has_figure
from flopwatt.output.labels import case_heading, outcome, target_label
from flopwatt.output.legend import Legend
from flopwatt.output.results import KindView
from flopwatt.schema.load import FIXED, NO_TIME, POISSON, Load, LoadPoint, Miss
from flopwatt.schema.power import Energy
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run

COLUMNS = ("achieved", "median", "p90", "p99", "batch", "busy", "power", "energy")
_ARRIVALS = {POISSON: "Poisson", FIXED: "evenly spaced"}
_OVERLOADED = "overloaded: the queue kept growing, so there is no latency"
_STOPPED = "stopped early, once the target was out of reach"


def per_second(rate: float) -> str:
    return f"{rate:,.0f}/s" if rate >= 99.95 else f"{units.significant(rate)}/s"


def seconds(value: float) -> str:
    return units.quantity(value, units.SECONDS)


def _energy(point: LoadPoint) -> Energy:
    return point.energy or Energy()


def figures(load: Load) -> list[tuple[str, ...]]:
    """A row for each point, with a figure for each of `COLUMNS`."""
    points = load.points
    times = [(None,) * 3 if p.overloaded else (p.median_s, p.p90_s, p.p99_s) for p in points]
    latencies = units.column([time for three in times for time in three], units.SECONDS)
    columns = (
        [per_second(point.achieved_per_s) for point in points],
        *(latencies[start::3] for start in range(3)),
        ["" if p.mean_batch is None else units.significant(p.mean_batch) for p in points],
        ["" if p.utilisation is None else f"{p.utilisation:.0%}" for p in points],
        units.column([_energy(point).watts for point in points], units.WATTS),
        units.column([_energy(point).joules_per_call for point in points], units.JOULES),
    )
    return list(zip(*columns, strict=True))


def remarks(load: Load, point: LoadPoint) -> list[str]:
    """Whether the point meets the target, and why a latency is missing."""
    miss = point.miss(load.target_p99_s)
    if miss is Miss.OVERLOADED:
        return [_OVERLOADED]
    found = [str(miss)] if miss else []
    if point.offered_per_s == load.highest_per_s:
        found.append("highest")
    found += [_STOPPED] if point.stopped_early else []
    return found + ([point.reason] if point.reason else [])


def verdict(load: Load) -> str:
    """What the test found, in a line. Empty if a search succeeded and no rate was given."""
    if missed := [f"{per_second(rate)}: {miss}" for rate, miss in load.misses if rate is not None]:
        return "; ".join(missed)
    if load.misses:
        return str(Miss.NO_RATE)
    measured = {point.offered_per_s for point in load.points}
    if absent := [rate for rate in load.rates_per_s if rate not in measured]:
        return f"not measured at {', '.join(map(per_second, absent))}"
    if not load.rates_per_s:
        return ""
    rates = ", ".join(map(per_second, load.rates_per_s))
    return f"{'keeps up' if load.target_p99_s is None else 'meets the target'} at {rates}"


def facts(result: Result, load: Load) -> list[tuple[str, str]]:
    """How the requests were served, and the outcome."""
    served = [f"{_ARRIVALS.get(load.arrivals, load.arrivals)} arrivals"]
    if load.max_batch > 1:
        wait = f", waiting up to {seconds(load.max_wait_s)}" if load.max_wait_s else ""
        served.append(f"batches of up to {load.max_batch:,}{wait}")
    served.append(f"upload and download {'included' if load.transfers else 'not included'}")
    highest = ""
    if load.highest_per_s is not None:
        highest = f"{per_second(load.highest_per_s)} meets the target"
    found = [
        ("requests", "; ".join(served)),
        ("target", f"p99 within {seconds(load.target_p99_s)}" if load.target_p99_s else ""),
        ("highest", highest),
        ("verdict", verdict(load)),
        ("note", load.reason or ""),
        ("power", _power(load.points)),
        ("caveats", ", ".join(caveats(result))),
    ]
    return [(name, text) for name, text in found if text]


def _power(points: Iterable[LoadPoint]) -> str:
    """Each sensor with its scope, and each reason for a missing reading."""
    said: dict[str, None] = {}
    for energy in map(_energy, points):
        if has_figure(energy):
            covers = next((what for scope, what in SCOPES.items() if scope == energy.scope), None)
            source = f"{energy.sensor or 'a sensor'} ({energy.scope or 'scope unknown'})"
            said[f"{source}: covers {covers}" if covers else source] = None
        else:
            said[f"no reading: {(energy.reason or 'none was recorded').rstrip('.')}"] = None
    return "; ".join(said)


def _left_open(result: Result) -> str | None:
    """What the budget left unanswered, if anything."""
    if (load := result.load) is None:
        return result.reason if (result.reason or "").startswith(NO_TIME) else None
    if not set(load.rates_per_s) <= {point.offered_per_s for point in load.points}:
        return verdict(load)
    return None if load.rates_per_s or load.target_p99_s else load.reason


def failures(run: Run) -> list[str]:
    """Why the command exits with 1, in a line for each result."""
    lines = [
        f"Failed: {result.case} on {target_label(result.target, result.options)}: "
        + (verdict(result.load) if result.load else outcome(result))
        for result in run.results
        if result.failed or result.missed
    ]
    lines += [
        f"No answer: {result.case} on {target_label(result.target, result.options)}: {reason}. "
        "Raise --budget, or run fewer tests."
        for result in run.results
        if not result.missed and (reason := _left_open(result))
    ]
    if not lines and not any(result.ok for result in run.results):
        return ["Failed: every target refused the work, so nothing was served."]
    return lines


def _blocks(results: Sequence[Result], marks: Mapping[str, str]) -> list[Block]:
    blocks: list[Block] = []
    for group in by_case(results):
        blocks.append(Heading(case_heading(group[0])))
        for result in group:
            blocks += _result_blocks(result, marks)
    return blocks


def _result_blocks(result: Result, marks: Mapping[str, str]) -> list[Block]:
    label, load = target_label(result.target, result.options), result.load
    warned = footnotes(result, marks)
    if not result.ok or load is None:
        row = Row("", (), [outcome(result), *warned], "bad" if result.failed else "quiet")
        return [Table("target", "", (), [Group(label, [row])])]
    rows = [
        Row(per_second(point.offered_per_s), shown, remarks(load, point), _tone(load, point))
        for point, shown in zip(load.points, figures(load), strict=True)
    ]
    table = Table("target", "offered", COLUMNS if rows else (), [Group(label, rows)])
    return [table, Facts([*facts(result, load), *(("warnings", mark) for mark in warned)])]


def _tone(load: Load, point: LoadPoint) -> Tone:
    if point.miss(load.target_p99_s):
        return "bad" if point.offered_per_s in load.rates_per_s else "quiet"
    return "good" if point.offered_per_s == load.highest_per_s else ""


def _legend(results: Sequence[Result]) -> Legend:
    points = [point for r in results if r.ok and r.load for point in r.load.points]
    if not points:
        return Legend()
    lines = [
        "median, p90, p99: from a request's scheduled arrival to its answer, queueing included.",
        "batch: mean requests in a batch. busy: utilisation, the share of time spent serving.",
    ]
    if any(has_figure(_energy(point)) for point in points):
        lines.append("power, energy (a request): at that rate, with idle time included.")
    return Legend("median, p90, p99: a request's latency, queueing included.", lines)


def _tally(results: Sequence[Result]) -> list[str]:
    judged = [r for r in results if r.ok and r.load and (r.load.rates_per_s or r.load.target_p99_s)]
    missed = sum(result.missed for result in judged)
    return [f"Under load: {missed:,} of {len(judged):,} missed a rate or target."] if missed else []


LOAD_VIEW = KindView(kind="load", blocks=_blocks, legend=_legend, tally=_tally, shows_power=True)
