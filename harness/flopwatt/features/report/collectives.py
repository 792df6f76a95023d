"""Collectives: their answer, each figure against size, and the matrix of pairs as a heat map."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from flopwatt.analysis.collectives.answers import collective_answers, without_faster_pairs
from flopwatt.analysis.collectives.sweeps import size_of
from flopwatt.analysis.grouping import grouped
from flopwatt.features.report import figures
from flopwatt.features.report.comparisons import LATENCY, ChartMeasure, scaled
from flopwatt.features.report.content import (
    Chart,
    ChartSeries,
    Content,
    HeatCell,
    HeatMatrix,
    ReportRow,
    ReportTable,
    shade_of,
)
from flopwatt.features.report.curves import is_wide
from flopwatt.features.report.runs import ReportRuns, marks
from flopwatt.features.report.standings import drawn
from flopwatt.output import units
from flopwatt.output.caveats import NO_LINK, flags
from flopwatt.output.collectives import answer as answer_words
from flopwatt.output.collectives import matrix as matrix_words
from flopwatt.output.collectives.words import link_notes_of, ranks_text, size_text
from flopwatt.output.escape import plain
from flopwatt.output.standings import gap
from flopwatt.schema.collectives import Pair, PairMatrix, SweepAnswer
from flopwatt.series.current import Current
from flopwatt.series.entries import ResultEntry

_BUSBW = ChartMeasure(figures.bus_rate, units.BYTE_RATE)
# A fleet has a matrix for each node and size. Those with a finding come first.
_MOST_MATRICES = 12
_MOST_UNFOLDED = 40


class _Machine(NamedTuple):
    """One machine's collectives, on one branch."""

    # Starts each line about it. Empty in a report of one.
    prefix: str
    states: list[Current]
    # Each with the number of pairs that it stands for.
    shown: list[tuple[SweepAnswer, int]]
    sweeps: Sequence[SweepAnswer]
    matrices: Sequence[PairMatrix]


def collectives(view: ReportRuns) -> Content:
    found = (s for s in view.newest if s.latest.result.is_collective and s.latest.result.is_bench)
    alike = grouped(found, lambda s: (s.machine, s.branch, s.latest.target.threads))
    machines = [_machine(view, own, len(alike) > 1) for own in alike.values()]
    rows = [row for machine in machines for row in _answers(machine)]
    findings = [_line(m, text) for m in machines for text in answer_words.slow_rank_lines(m.sweeps)]
    listed = [answer for machine in machines for answer, _ in machine.shown]
    remarks = " ".join([*answer_words.remarks(listed), *answer_words.advice(listed)])
    matrices = [(machine, matrix) for machine in machines for matrix in machine.matrices]
    matrices.sort(key=lambda each: not any(p.slow or not p.latency_s for p in each[1].pairs))
    undrawn = [
        _line(machine, f"{matrix_words.matrix_name(each)}: {matrix_words.matrix_answer(each)}")
        for machine, each in matrices[_MOST_MATRICES:]
    ]
    header = ("Target", "Collective", *map(str.capitalize, answer_words.COLUMNS), "Notes")
    return Content(
        charts=list(_charts(view, [state for machine in machines for state in _drawn(machine)])),
        tables=[
            ReportTable(rows, header, "Each collective over its sizes", len(rows) > _MOST_UNFOLDED),
            ReportTable([ReportRow([remarks])] if remarks else []),
            ReportTable(findings, ("Finding",), "Slow ranks"),
            ReportTable(undrawn, ("Finding",), "Matrices that are not drawn", folded=True),
        ],
        matrices=[_heat(*each) for each in matrices[:_MOST_MATRICES]],
        tables_first=True,
    )


def _machine(view: ReportRuns, states: list[Current], among_others: bool) -> _Machine:
    sweeps, matrices = collective_answers([state.latest.result for state in states], flags)
    run = states[0].latest.run
    branch = "" if view.on_main(run) else f", branch {view.branch(run)}"
    prefix = f"{view.machine(run)}{branch}: " if among_others else ""
    return _Machine(prefix, states, without_faster_pairs(sweeps), sweeps, matrices)


def _own(machine: _Machine, answer: SweepAnswer) -> list[Current]:
    key = answer.workload, answer.precision, answer.ranks, answer.target, answer.options
    results = ((state, state.latest.result) for state in machine.states)
    return [
        s for s, r in results if (r.workload, r.precision, r.work.ranks, r.target, r.options) == key
    ]


def _drawn(machine: _Machine) -> list[Current]:
    return [state for answer, _ in machine.shown for state in _own(machine, answer)]


def _answers(machine: _Machine) -> Iterator[ReportRow]:
    for answer, pairs in machine.shown:
        cells = (
            machine.prefix + answer_words.where(answer),
            answer.workload,
            *answer_words.figures(answer),
            ", ".join(answer_words.notes(answer, pairs)),
        )
        yield ReportRow(cells, _own(machine, answer)[0].latest)


def _line(machine: _Machine, text: str) -> ReportRow:
    return ReportRow([machine.prefix + text], run=machine.states[0].latest.run)


def _charts(view: ReportRuns, states: Sequence[Current]) -> Iterator[Chart]:
    timed = [state for state in states if state.latest.result.ok]
    scopes = dict.fromkeys(s for state in timed for s in figures.scopes(state.latest.result))
    measures = {"bus bandwidth": _BUSBW, "latency": LATENCY} | {
        f"{plain(scope)} energy a call, of all the ranks": ChartMeasure(
            partial(figures.joules, scope), units.JOULES, False
        )
        for scope in scopes
    }
    by_title = grouped(timed, lambda state: _title(state.latest))
    for name, measure in measures.items():
        for title, own in by_title.items():
            yield from _chart(view, f"{title}: {name}", own, measure)


def _title(entry: ResultEntry) -> str:
    """Ranks with no link have charts of their own, so that they are never ranked with a link."""
    result = entry.result
    ranks = ranks_text(result.work.ranks, result.nodes)
    unlinked = f", {NO_LINK.label}" if result.no_link else ""
    return plain(f"{result.workload}/{result.precision}, {ranks}{unlinked}")


def _chart(
    view: ReportRuns, title: str, states: Sequence[Current], measure: ChartMeasure
) -> Iterator[Chart]:
    found = sorted(drawn(states, measure.read), key=lambda each: size_of(each.entry.result))
    if not found:
        return
    values = [each.figure.value for each in found]
    # The unit of the largest, since a sweep spans many decades.
    unit = units.common_unit([max(values)], measure.units)
    series = [
        ChartSeries(
            **origin,
            x=[size_of(each.entry.result) for each in line],
            y=[scaled(each.figure.value, unit) for each in line],
            low=[scaled(each.figure.low, unit) for each in line],
            high=[scaled(each.figure.high, unit) for each in line],
            caveats=marks(entry for each in line for entry in each.entries),
            hints=[
                plain("; ".join([size_text(size_of(result)), *link_notes_of(result)]))
                for result in (each.entry.result for each in line)
            ],
        )
        for origin, line in view.lines(found)
    ]
    series.sort(key=lambda line: line.y[-1] or 0.0, reverse=measure.more_is_better)
    yield Chart(
        kind="sizes",
        title=title,
        workload=found[0].entry.result.workload,
        precision=found[0].entry.result.precision,
        series=series,
        unit=unit.name,
        x_title="bytes",
        x_scale="log",
        # On a linear axis, the bandwidth shows where it levels off.
        y_scale="log" if measure is not _BUSBW and is_wide(values) else "linear",
    )


def _heat(machine: _Machine, matrix: PairMatrix) -> HeatMatrix:
    unit, pairs = matrix_words.unit_of(matrix), matrix_words.both_ways(matrix)

    def cell(pair: Pair | None) -> HeatCell | None:
        if pair is None:
            return None
        name = matrix_words.pair_name(pair)
        if not (figure := matrix_words.figure_of(pair, matrix)):
            return HeatCell("blank", pair.status, "", [name])
        hints = [name, f"{unit.show(figure)} over {pair.link or 'an unknown link'}"]
        hints += [f"{gap(pair.ratio)} than others on its kind of link"] if pair.ratio else []
        sign = matrix_words.SLOW_SIGN * pair.slow
        return HeatCell(shade_of(1 / (pair.ratio or 1) - 1), unit.number(figure), sign, hints)

    return HeatMatrix(
        machine.prefix + matrix_words.matrix_title(matrix),
        " ".join([*matrix_words.link_lines(matrix), matrix_words.matrix_answer(matrix)]),
        {
            one: [cell(pairs.get((one, other))) for other in matrix.devices]
            for one in matrix.devices
        },
        next(s.latest for s in machine.states if s.latest.result.case == matrix.case),
    )
