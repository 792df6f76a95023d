"""What stands above and below `compare`'s table: the key, the notes and the answer."""

from collections.abc import Iterator, Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.verdicts import Metric
from flopwatt.features.compare.cells import MatrixCell
from flopwatt.features.compare.collectives_view import collectives_document
from flopwatt.features.compare.columns import TargetColumn
from flopwatt.features.compare.matrix import Matrix, MatrixRow
from flopwatt.features.compare.words import MEAN, case_name, caveats_of, column_links, spaced
from flopwatt.output import metrics, tokens
from flopwatt.output.document import Block, Document, Facts, Heading, Notes
from flopwatt.output.fidelity import (
    hint_for,
    reason_line,
)
from flopwatt.output.shipping import shipping_document
from flopwatt.output.units import abridged
from flopwatt.schema.cautions import reworded
from flopwatt.schema.result import NO_LINK

_MOST_COMMITS = 3
# Beyond this, the cases with ranks that are left out for one reason are only counted.
_MOST_LEFT_OUT = 5


def _revision(column: TargetColumn) -> str:
    """The commits and branch of a column, unless its label has them."""
    commits, branch = column.commits, column.branch
    said = len(commits) == 1 and f"commit={commits[0]}" in column.label
    word = "commit" if len(commits) == 1 else "commits"
    return spaced(
        f"{word} {abridged(commits[::-1], _MOST_COMMITS)}" if commits and not said else "",
        f"on {branch}" if branch and f"branch={branch}" not in column.label else "",
    )


def opening(matrix: Matrix) -> list[Block]:
    name = metrics.NAMES[matrix.metric].capitalize()
    base = matrix.columns[matrix.baseline].label
    return [Heading(f"{name} against {base}: a ratio above 1 is worse"), column_key(matrix)]


def column_key(matrix: Matrix) -> Facts:
    revisions = {(column.commits, column.branch) for column in matrix.columns}
    mixed = len(revisions) > 1 or len(matrix.columns[0].commits) > 1
    key, links = [], column_links(matrix)
    for index, column in enumerate(matrix.columns):
        cells = [row.cells[index] for row in matrix.rows]
        bases = " and ".join(dict.fromkeys(cell.basis for cell in cells if cell.basis))
        what = "method" if matrix.metric is Metric.DEVICE_TIME else "scope"
        repeats = max(cell.runs for cell in cells)
        parts = [
            column.label,
            column.device_name,
            " and ".join(dict.fromkeys(cell.library for cell in cells if cell.library)),
            f"over {links[index]}" if links[index] not in (None, NO_LINK) else None,
            _revision(column) if mixed else None,
            f"{what}: {bases}" if bases else None,
            f"median of up to {repeats:,} runs" if repeats > 1 else None,
            "the baseline" if index == matrix.baseline and not matrix.relative else None,
        ]
        key.append((column.letter, ", ".join(filter(None, parts))))
    return Facts(key)


def closing(matrix: Matrix, lines: Sequence[MatrixRow], names: Sequence[str]) -> list[Block]:
    without_ratio = [
        i for i in range(len(names)) if not any(row.cells[i].ratio for row in matrix.rows)
    ]
    left_out = _left_out(
        [(row, _why(row, names, without_ratio)) for row in lines if not row.shared]
    )
    listing: Document = [Heading(f"Left out of the {MEAN}"), Facts(left_out)]
    notes = []
    for index in without_ratio:
        reasons = (row.cells[index].reason or "not in the baseline" for row in matrix.rows)
        notes.append(f"{names[index]} has no ratio or mean: {', '.join(dict.fromkeys(reasons))}.")
    return [
        *(listing if left_out else []),
        Notes([*notes, *matrix.notes], "warning"),
        Notes(_legend(matrix), "quiet"),
        *shipping_document(matrix.models),
        *collectives_document(matrix),
    ]


def _left_out(reasons: Sequence[tuple[MatrixRow, str]]) -> list[tuple[str, str]]:
    """Another number of ranks leaves out a whole suite, with one reason."""

    def alike(each: tuple[MatrixRow, str]) -> object:
        return each[1] if any(cell.group for cell in each[0].cells) else id(each)

    listed = []
    for own in grouped(reasons, alike).values():
        counted = [(f"{len(own):,} cases with ranks", own[0][1])]
        listed += (
            counted if len(own) > _MOST_LEFT_OUT else [(case_name(row), why) for row, why in own]
        )
    return listed


def _why(row: MatrixRow, names: Sequence[str], without_ratio: Sequence[int]) -> str:
    where: dict[str, list[str]] = {}
    for index, cell in enumerate(row.cells):
        if cell.reason and index not in without_ratio:
            where.setdefault(cell.reason, []).append(names[index])
    why = "; ".join(f"{reason} on {', '.join(targets)}" for reason, targets in where.items())
    return why or ("a soak among benchmarks" if row.kind == "soak" else "")


def _legend(matrix: Matrix) -> list[str]:
    cells = [cell for row in matrix.rows for cell in row.cells]
    rates = matrix.metric is Metric.THROUGHPUT
    lines = [
        f"ratio: {'baseline / figure, in calls a second' if rates else 'figure / baseline'}. "
        "0.500× is twice as good as the baseline."
    ]
    if any(cell.distinct is False for cell in cells):
        lines.append("~: tied with the baseline at 95%, so either may be better.")
    if any(cell.value and cell.low is None for cell in cells):
        lines.append("Some figures have no interval, so small differences may be noise.")
    every = [cell.tokens for cell in cells]
    lines += [*tokens.definitions(every), *tokens.roof_lines(every)]
    lines += _fidelity_lines(cells, answered=bool(matrix.models))
    lines += warning_lines(matrix)
    return lines + [f"{c.mark}: {c.label}, {c.meaning}." for c in caveats_of(cells)]


def _fidelity_lines(cells: Sequence[MatrixCell], *, answered: bool) -> Iterator[str]:
    known = [(bool(cell.tokens), cell.fidelity) for cell in cells if cell.fidelity]
    if not all(language for language, _ in known):
        yield "Fidelity (cosine, top-1) is against the full-precision original."
    if any(language for language, _ in known):
        yield f"Against the original: {tokens.FIDELITY}"
    # A model's answer gives this warning itself.
    if not answered:
        yield from dict.fromkeys(hint_for(language) for language, each in known if each.made_up)
    yield from dict.fromkeys(
        reason_line(cell.fidelity, cell.fidelity_reason) for cell in cells if cell.fidelity_reason
    )


def warning_lines(matrix: Matrix) -> list[str]:
    names = (name for row in matrix.rows for cell in row.cells for name in cell.warnings)
    return [f"{each}." for each in reworded(names)]
