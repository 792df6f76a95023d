"""Groups of devices in a comparison. A group goes with its case, and is no column of its own."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from flopwatt.analysis.collectives.answers import collective_answers
from flopwatt.analysis.grouping import grouped
from flopwatt.output.caveats import caveats
from flopwatt.output.units import count
from flopwatt.schema.collectives import PairMatrix, SweepAnswer
from flopwatt.series.current import Current
from flopwatt.series.entries import ResultEntry, TargetKey


class ColumnCollectives(Struct, frozen=True, kw_only=True):
    """What a run's summary would say of one column's latest results."""

    # An index into the columns.
    column: int
    collectives: tuple[SweepAnswer, ...]
    pairs: tuple[PairMatrix, ...]


def collectives_in(columns: Iterable[Sequence[Current]]) -> tuple[ColumnCollectives, ...]:
    answers = (collective_answers([s.latest.result for s in own], caveats) for own in columns)
    return tuple(
        ColumnCollectives(column=index, collectives=sweeps, pairs=matrices)
        for index, (sweeps, matrices) in enumerate(answers)
        if sweeps
    )


def column_target(entry: ResultEntry) -> TargetKey:
    """Such as `torch:cuda` for `torch:cuda:0-1` and `torch:cuda:0-7`."""
    target, _, result = entry
    if not result.is_joint:
        return target
    return target._replace(name=f"{result.backend}:{result.device_kind}")


def one_group_a_case(states: Sequence[Current]) -> list[Current]:
    """Of a case's groups in one column: a failed one, or else the slowest."""

    def badness(state: Current) -> tuple[bool, float]:
        result = state.latest.result
        return result.failed, result.latency_s.median if result.latency_s else 0.0

    def work(state: Current) -> object:
        return state.latest.work if state.latest.result.is_joint else id(state)

    return [max(own, key=badness) for own in grouped(states, work).values()]


def group_notes(left_out: int) -> list[str]:
    why = "where a case ran on several groups of devices, such as every pair, the slowest is shown"
    return [f"Left out {count(left_out, 'result')}: {why}."] if left_out else []
