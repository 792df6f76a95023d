"""The table of a run's benchmarks: a group for each case, and a row for each target."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from flopwatt.analysis.counterparts import standings_of
from flopwatt.analysis.payoff import has_int4_weights, has_narrow_weights
from flopwatt.analysis.ranking import BASELINE, Rank, Standing, by_case, case_rankings
from flopwatt.analysis.rate_gap import rate_gap
from flopwatt.output import standings, units
from flopwatt.output.caveats import caveats, weights_notes
from flopwatt.output.collectives.words import link_notes_of, slow_rank_notes
from flopwatt.output.document import Group, Row, Table, Tone, shared_notes
from flopwatt.output.fidelity import cosines
from flopwatt.output.labels import case_heading, outcome, row_label
from flopwatt.output.roofline import bound_notes, share_cell
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run

APART = "measured apart"
COSINE = "cosine"
# A smaller gap between burst and sustained rates is noise.
_BURST_SHOWN = 0.05

# Formats `ok` results together, so that they share a unit.
Column = Callable[[Sequence[Result]], list[str]]


def benchmark_table(run: Run, results: Sequence[Result], marks: Mapping[str, str]) -> Table:
    """`results` are those of `run` to show, and `marks` has the footnote mark of each warning."""
    ranks = {id(s.result): s for ranking in case_rankings(run) for s in ranking.standings}
    gains = {id(each.result): each for each in standings_of(run, f"precision={BASELINE}")}
    columns = measured_columns(lambda timed: [verdict_cell(ranks.get(id(r))) for r in timed])
    columns[COSINE] = lambda timed: cosines(list(map(weights_cosine, timed)))
    groups = []
    for own in by_case(results):
        winners = [r for r in own if id(r) in ranks and ranks[id(r)].verdict == Rank.FASTEST]
        groups += result_groups(
            own, columns, marks, run.settings.rounds, winners, lambda r: _gain(gains.get(id(r)))
        )
    return Table("case", "target", list(columns), groups, foldable=("error", COSINE, "roof"))


def measured_columns(verdict: Column) -> dict[str, Column]:
    return {
        "latency": _latency,
        "95%": lambda timed: list(map(interval_cell, timed)),
        "verdict": verdict,
        "device": _device_time,
        "throughput": _throughput,
        "roof": lambda timed: list(map(share_cell, timed)),
        "error": _error,
    }


def result_groups(
    results: Sequence[Result],
    columns: Mapping[str, Column],
    marks: Mapping[str, str],
    planned: int | None,
    winners: Sequence[Result],
    own_notes: Callable[[Result], list[str]],
) -> list[Group]:
    """A group for each case, with figures that share their units. `planned` counts rounds."""
    timed = [result for result in results if result.ok]
    cells = zip(*(column(timed) for column in columns.values()), strict=True)
    figures = dict(zip(map(id, timed), cells, strict=True))
    conditions = {id(result): _conditions(result, planned) for result in timed}

    def row(result: Result, shared: Sequence[str]) -> Row:
        if not result.ok:
            return untimed_row(row_label(result), result, marks)
        warned = footnotes(result, marks)
        notes = [*warned, *caveats(result), *own_notes(result), *_rate_notes(result)]
        notes += slow_rank_notes(result)
        notes = [n for n in dict.fromkeys((*notes, *conditions[id(result)])) if n not in shared]
        tone: Tone = "good" if any(result is winner for winner in winners) else ""
        return Row(row_label(result), figures[id(result)], notes, tone)

    def group(own: Sequence[Result]) -> Group:
        shared = shared_notes(conditions[id(result)] for result in own if result.ok)
        return Group(case_heading(own[0]), [row(result, shared) for result in own], shared)

    return list(map(group, by_case(results)))


def untimed_row(label: str, result: Result, marks: Mapping[str, str]) -> Row:
    notes = [outcome(result), *footnotes(result, marks)]
    return Row(label, (), notes, "bad" if result.failed else "quiet")


def weights_cosine(result: Result) -> float | None:
    """A graph's fidelity to its unquantised weights. A model's has a table of its own."""
    return result.fidelity.cosine if result.fidelity and has_narrow_weights(result) else None


def footnotes(result: Result, marks: Mapping[str, str]) -> list[str]:
    """The marks of the result's warnings as one note, or no note."""
    warned = "".join(marks[warning] for warning in dict.fromkeys(result.warnings))
    return [warned] if warned else []


def burst_notes(result: Result) -> list[str]:
    rate = result.throughput
    if not result.is_bench or rate is None or not rate.burst_calls_per_s or not rate.calls_per_s:
        return []
    gain = rate.burst_calls_per_s / rate.calls_per_s - 1
    return [f"burst +{gain:.0%}"] if gain >= _BURST_SHOWN else []


def _gain(gain: Standing | None) -> list[str]:
    if not gain:
        return []
    tied = gain.verdict == Rank.TIED
    return [f"tied with {BASELINE}" if tied else f"{standings.gap(gain.ratio)} than {BASELINE}"]


def _rate_notes(result: Result) -> list[str]:
    notes = []
    if gap := rate_gap(result):
        side = "above" if gap.factor > 1 else "below"
        notes.append(f"throughput {abs(gap.factor - 1):.0%} {side} 1/latency: {gap.cause}")
    return notes + burst_notes(result)


def _conditions(result: Result, planned: int | None) -> list[str]:
    """The notes that often hold for a whole case, and then stand beside its name."""
    notes = [*weights_notes([result]), *_storage_notes(result), *bound_notes(result)]
    notes += link_notes_of(result)
    rounds = len(result.rounds)
    if planned and rounds > planned:
        notes.append(units.count(rounds, "round"))
    if apart := sum(r.apart_reason is not None for r in result.rounds):
        notes.append(APART if apart == rounds else f"{APART} in {units.count(apart, 'round')}")
    return notes


def _storage_notes(result: Result) -> Iterator[str]:
    if has_int4_weights(result) and (ran := result.ran):
        if ran.activations:
            yield f"{ran.activations} activations"
        if ran.bits_per_weight:
            yield f"{ran.bits_per_weight:.3g} bits"
        if ran.group_size:
            yield f"group {ran.group_size}"


def verdict_cell(standing: Standing | None) -> str:
    return standings.verdict(standing.verdict, standing.ratio, standing.margin) if standing else ""


def _latency(results: Sequence[Result]) -> list[str]:
    times = [result.latency_s for result in results]
    return units.column([time.median if time else None for time in times], units.SECONDS)


def interval_cell(result: Result) -> str:
    time = result.latency_s
    return standings.interval(time.median, time.low, time.high) if time else ""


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
            unit = units.common_unit(filter(None, values), scale)
            return [
                "" if value is None else units.for_precision([unit], r.precision)[0].show(value)
                for r, value in zip(results, values, strict=True)
            ]
    return [""] * len(results)


def _error(results: Sequence[Result]) -> list[str]:
    return ["" if r.relative_error is None else f"{r.relative_error:.1e}" for r in results]
