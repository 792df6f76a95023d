"""The table of a run's collectives: a group for each sweep, and a row for each size."""

from collections import Counter
from collections.abc import Mapping, Sequence

from flopwatt.analysis.collectives.pairs import matrices
from flopwatt.analysis.collectives.slow_ranks import slow_rank
from flopwatt.analysis.collectives.sweeps import bus_rate, size_of, sweeps
from flopwatt.analysis.ranking import Rank, Standing, case_rankings
from flopwatt.analysis.rate_gap import rate_gap
from flopwatt.output import units
from flopwatt.output.benchmarks import footnotes, interval_cell, untimed_row, verdict_cell
from flopwatt.output.caveats import caveats
from flopwatt.output.collectives.matrix import matrix_tables
from flopwatt.output.collectives.words import (
    group_text,
    link_notes_of,
    rank_name,
    rate_text,
    size_text,
    time_text,
)
from flopwatt.output.document import Document, Group, Row, Table, shared_notes
from flopwatt.output.energy import sensor_note
from flopwatt.output.labels import named, outcome
from flopwatt.output.legend import Legend
from flopwatt.schema.power import Energy
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run

_COLUMNS = ("latency", "95%", "verdict", "device", "algbw", "busbw", "energy", "power")
_TERMS = (
    "latency of a collective: that of its slowest rank.",
    "algbw: the size times the calls a second, while calls follow each other with no wait.",
    "busbw: algbw times the share of the data that crosses each rank's link, as in nccl-tests. "
    "It compares with a link's own speed, whatever the collective and the number of ranks.",
)


def collective_tables(run: Run, results: Sequence[Result], marks: Mapping[str, str]) -> Document:
    """`results` are the run's collectives, and `marks` has the footnote mark of each warning."""
    if not results:
        return []
    standings = {id(s.result): s for ranking in case_rankings(run) for s in ranking.standings}
    paired = matrices(results)
    in_matrix = {id(result) for own in paired for result in own}
    rest = sweeps(result for result in results if id(result) not in in_matrix)
    groups = [_group(sweep, standings, marks) for sweep in rest]
    return [
        Table("collective", "size", _COLUMNS if groups else (), groups, ("device", "power")),
        *(table for own in paired for table in matrix_tables(own, marks)),
    ]


def collective_legend(results: Sequence[Result]) -> Legend:
    timed = [result for result in results if result.ok]
    if not timed:
        return Legend()
    terms = list(_TERMS)
    if any(result.energy and result.energy.joules_per_call for result in timed):
        terms.append("energy of a collective: for one call, on all its ranks' devices.")
    gaps = (gap for result in timed if (gap := rate_gap(result)) and gap.factor < 1)
    remarks = [
        f"algbw is well below size / latency in {units.count(number, 'result')}: {cause}."
        for cause, number in Counter(gap.cause for gap in gaps).most_common()
    ]
    brief = "algbw: bytes a second, in back-to-back calls. busbw: those on each rank's link."
    return Legend(brief, terms, remarks)


def _group(
    sweep: Sequence[Result], standings: Mapping[int, Standing], marks: Mapping[str, str]
) -> Group:
    first = sweep[0]
    where = group_text(first.target, first.options, first.work.ranks, first.nodes)
    heading = f"{first.workload}/{first.precision} on {where}"
    if len({outcome(result) for result in sweep}) == 1 < len(sweep) and not first.ok:
        return Group(heading, [untimed_row(f"all {len(sweep):,}", first, marks)])
    conditions = {id(result): _conditions(result) for result in sweep if result.ok}
    shared = shared_notes(conditions.values())

    def row(result: Result) -> Row:
        label = named(size_text(size_of(result)), result.label)
        if not result.ok:
            return untimed_row(label, result, marks)
        notes = [*footnotes(result, marks), *(n for n in conditions[id(result)] if n not in shared)]
        standing = standings.get(id(result))
        won = standing is not None and standing.verdict == Rank.FASTEST
        return Row(label, _figures(result, standing), notes, "good" if won else "")

    return Group(heading, list(map(row, sweep)), shared)


def _conditions(result: Result) -> list[str]:
    energy = result.energy or Energy()
    sensor = [sensor_note(result, energy)] if energy.joules_per_call else []
    slow = [f"{rank_name(rank)} is slow"] if (rank := slow_rank(result)) else []
    return [*link_notes_of(result), *caveats(result), *sensor, *slow]


def _figures(result: Result, standing: Standing | None) -> list[str]:
    """Each has its own unit, since a sweep spans many decades."""
    energy, busy, rate = result.energy or Energy(), result.device_time_s, result.throughput
    return [
        time_text(result.latency_s.median if result.latency_s else None),
        interval_cell(result),
        verdict_cell(standing),
        time_text(busy.median if busy else None),
        rate_text(rate.bytes_per_s if rate else None),
        rate_text(bus_rate(result)),
        *units.column([energy.joules_per_call], units.JOULES),
        *units.column([energy.watts], units.WATTS),
    ]
