"""Lays a document out in lines. What does not fit moves to the next line, and is never cut."""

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
            yield from _wrap(block.text, width, "heading")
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
    margin = _GAP + " " * size + _GAP
    for name, text in facts.pairs:
        label = plain(name)
        if cell_len(label) > size:
            yield Line(_GAP + label)
            label = ""
        yield from _wrap(text, width, "", _GAP + _pad(label, size) + _GAP, margin)


def _table(table: Table, width: int) -> Iterator[Line]:
    header = Row(table.label_title, table.columns, tone="quiet")
    rows = [header, *table.rows]
    columns = zip(*(map(plain, row.figures) for row in rows if row.figures), strict=True)
    sizes = [max(map(len, column)) for column in columns]
    room = width - len(_GAP) - sum(len(_GAP) + size for size in sizes)
    label_size = _label_width([row.label for row in rows], room)
    if table.columns:
        yield from _row(header, label_size, sizes, width)
    for index, group in enumerate(table.groups):
        if index:
            yield Line("")
        yield from _heading(group.heading, width)
        for row in group.rows:
            yield from _row(row, label_size, sizes, width)


def _heading(text: str, width: int) -> Iterator[Line]:
    """A case's id has no spaces, so a long one breaks after a comma."""
    line = ""
    for piece in plain(text).replace(",", ",\n").split("\n"):
        if line and cell_len(line + piece) > width:
            yield Line(line, "heading")
            line = _GAP * 2
        line += piece
    yield Line(line, "heading")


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
