"""The rows of a comparison: one for each case, or several where its id names different work."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.schema.run import Run
from flopwatt.series.current import Current
from flopwatt.series.entries import ResultEntry, entries
from flopwatt.series.namesakes import networks, same_network, told_apart


class RowResults(NamedTuple):
    example: ResultEntry
    # What tells it from the rows of other work with its name.
    work: str | None
    # By the column's index.
    states: dict[int, Current]
    # The columns that have the case at all.
    with_case: set[int]


def rows_of(columns: Sequence[Sequence[Current]], runs: Sequence[Run]) -> list[RowResults]:
    """In the order that the runs have their cases.

    Where a file's name stands for several networks, each of its rows says which it is of.
    """
    by_case = grouped(
        _rows(columns), lambda row: (row.example.result.case, row.example.result.kind)
    )
    order = dict.fromkeys((result.case, result.kind) for _, _, result in entries(runs))
    rows = [row for case in order for row in by_case.get(case, ())]
    for own in grouped(range(len(rows)), lambda i: rows[i].example.result.workload).values():
        unlike = networks(rows[index].example for index in own)
        described = list(zip(unlike, told_apart(unlike), strict=True))
        for index in own if len(unlike) > 1 else ():
            row = rows[index]
            fitting = (
                words for e, words in described if same_network(row.example.result, e.result)
            )
            rows[index] = row._replace(work=row.work or next(fitting))
    return rows


def _rows(columns: Sequence[Sequence[Current]]) -> Iterator[RowResults]:
    placed = ((index, state) for index, states in enumerate(columns) for state in states)
    by_case = grouped(placed, lambda p: (p[1].latest.result.case, p[1].latest.result.kind))
    for found in by_case.values():
        found.sort(key=lambda pair: pair[1].latest.started)
        with_case = {index for index, _ in found}
        works = list(grouped(found, lambda pair: pair[1].latest.result.fingerprint).values())
        examples = [work[0][1].latest for work in works]
        # Versions of one size share a row, with no ratio, unless that would hide one of them.
        if len(works) == 1 or (
            len(with_case) == len(found)
            and all(same_network(examples[0].result, each.result) for each in examples)
        ):
            yield RowResults(examples[0], None, dict(found), with_case)
        else:
            for example, words, work in zip(examples, told_apart(examples), works, strict=True):
                yield RowResults(example, words, dict(work), with_case)
