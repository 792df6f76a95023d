"""Lays a document out in lines. What does not fit moves to the next line, and is never cut."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from flopwatt.output.document import (
    Block,
    Document,
    Facts,
    Heading,
    Notes,
    Row,
    Table,
    Tone,
    Verbatim,
)
from flopwatt.output.escape import plain

WIDTH = 80
_GAP = "  "
# A longer name takes a line of its own rather than push every other row to the right.
_MAX_LABEL = 26
_MOST_ROWS = 0.9
_MAX_MARK = len("[1][2]")


class Line(NamedTuple):
    text: str
    tone: Tone = ""


def lay_out(document: Document, width: int = WIDTH) -> list[Line]:
    lines: list[Line] = []
    previous: Block | None = None
    for block in document:
        new = list(_block(block, width))
        if not new:
            continue
        if previous is not None and not isinstance(previous, Heading):
            lines.append(Line(""))
        lines += new
        previous = block
    return lines


def to_text(document: Document, width: int = WIDTH) -> str:
    return "".join(f"{line.text}\n" for line in lay_out(document, width))


def _block(block: Block, width: int) -> Iterator[Line]:
    match block:
        case Heading():
            for line in _wrap(block.text, width, "heading"):
                yield from _broken(line, width)
        case Notes():
            for note in block.lines:
                yield from _wrap(note, width, block.tone)
        case Verbatim():
            yield from (Line(plain(line)) for line in block.lines)
        case Facts():
            yield from _facts(block, width)
        case Table():
            yield from _table(block.without_empty_columns(), width)


def _wrap(text: str, width: int, tone: Tone, first: str = "", rest: str = _GAP) -> list[Line]:
    # Words stay whole, even one wider than the page: users copy paths and ids.
    lines = textwrap.wrap(
        plain(text),
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [Line(line, tone) for line in lines or [first.rstrip()]]


def _pad(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _label_width(labels: Sequence[str], room: int) -> int:
    sizes = (cell_len(plain(label)) for label in labels)
    return max((size for size in sizes if size <= min(room, _MAX_LABEL)), default=0)


def _facts(facts: Facts, width: int) -> Iterator[Line]:
    size = _label_width([name for name, _ in facts.pairs], width // 2)
    if 2 * sum(cell_len(plain(name)) > size for name, _ in facts.pairs) > len(facts.pairs):
        # Most names take lines of their own, so the few short ones need no column.
        size = 0
    margin = _GAP + " " * size + _GAP
    for name, text in facts.pairs:
        label = plain(name)
        if cell_len(label) > size:
            yield from _broken(Line(_GAP + label), width)
            label = ""
        yield from _wrap(text, width, "", _GAP + _pad(label, size) + _GAP, margin)


def _table(whole: Table, width: int) -> Iterator[Line]:
    table = _fitted(whole, width)
    rows, sizes = _with_header(table), _column_sizes(table)
    label_size = _label_width([row.label for row in rows], _label_room(table, width))
    folded = [i for i, name in enumerate(whole.columns) if name not in table.columns]
    header = list(_row(rows[0], label_size, sizes, width)) if table.columns else []
    yield from () if table.is_grid else header
    for index, (group, unfolded) in enumerate(zip(table.groups, whole.groups, strict=True)):
        if index:
            yield Line("")
        heading = _broken(Line(plain(group.heading), "heading"), width)
        yield from _with_notes(list(heading), group.notes, width)
        yield from header if table.is_grid else ()
        for row in group.rows:
            yield from _row(row, label_size, sizes, width)
        for column in folded:
            figures = [row.figures[column] for row in unfolded.rows if row.figures]
            if any(figures):
                listed = ", ".join(figure or "-" for figure in figures)
                yield from _wrap(f"{whole.columns[column]}: {listed}", width, "quiet", _GAP)


def _with_header(table: Table) -> list[Row]:
    return [Row(table.label_title, table.columns, tone="quiet"), *table.rows]


def _column_sizes(table: Table) -> list[int]:
    filled = (map(plain, row.figures) for row in _with_header(table) if row.figures)
    return [max(map(len, column)) for column in zip(*filled, strict=True)]


def _label_room(table: Table, width: int) -> int:
    sizes = _column_sizes(table)
    if table.foldable:
        # A footnote's mark would look lost on a line of its own.
        firsts = (len(row.notes[0]) for row in table.rows if row.figures and row.notes)
        sizes += sorted(size for size in firsts if size <= _MAX_MARK)[-1:]
    return width - len(_GAP) - sum(len(_GAP) + size for size in sizes)


def _fitted(table: Table, width: int) -> Table:
    """Without as many foldable columns as it takes to keep labels and figures on one line."""
    if not table.foldable:
        return table
    # The few longest labels may take lines of their own.
    labels = sorted((row.label for row in table.rows), key=len)
    needed = _label_width(labels[: math.ceil(len(labels) * _MOST_ROWS)], width)
    for name in table.foldable:
        if _label_room(table, width) < needed:
            table = table.with_columns([i for i, own in enumerate(table.columns) if own != name])
    return table


def _with_notes(heading: Sequence[Line], notes: Sequence[str], width: int) -> list[Line]:
    *first, last = heading
    said = plain(", ".join(notes))
    if notes and cell_len(last.text + _GAP + said) <= width:
        return [*first, Line(last.text + _GAP + said, last.tone)]
    return [*heading, *(_wrap(said, width, "", _GAP * 2, _GAP * 2) if notes else ())]


def _broken(whole: Line, width: int) -> Iterator[Line]:
    """A case's id has no spaces, so a long one breaks after a comma or its opening bracket."""
    line = ""
    for piece in re.split(r"(?<=[,(])|(?= )", whole.text):
        if line.strip() and cell_len(line + piece) > width:
            yield Line(line, whole.tone)
            line, piece = _GAP * 3 if whole.text.startswith(_GAP) else _GAP * 2, piece.lstrip()
        line += piece
    yield Line(line, whole.tone)


def _row(row: Row, label_size: int, sizes: Sequence[int], width: int) -> Iterator[Line]:
    label = plain(row.label)
    if cell_len(label) > label_size:
        yield from _wrap(label, width, row.tone, _GAP, _GAP * 2)
        label = ""
    figures = (plain(text).rjust(size) for text, size in zip(row.figures, sizes, strict=False))
    start = _GAP.join(["", _pad(label, label_size), *figures]) + _GAP
    notes = plain(", ".join(row.notes))
    margin = " " * (label_size + 2 * len(_GAP))
    if not row.figures:
        if label or notes:
            yield from _wrap(notes, width, row.tone, start, margin)
    elif cell_len(start + notes) <= width or not notes:
        yield Line((start + notes).rstrip(), row.tone)
    else:
        # The first note stays beside the figures if it can.
        first, *others = map(plain, row.notes)
        if cell_len(start + first) <= width:
            start, notes = start + first, ", ".join(others)
        yield Line(start.rstrip(), row.tone)
        yield from _wrap(notes, width, row.tone, _GAP * 2, _GAP * 2)
