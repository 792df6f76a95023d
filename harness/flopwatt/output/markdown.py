"""A document as GitHub's Markdown, and as a comment on a pull request."""

from bisect import bisect_right
from collections.abc import Callable, Iterable

from flopwatt.output.document import Block, Document, Facts, Heading, Notes, Table, Verbatim
from flopwatt.output.escape import markdown, plain

# GitHub refuses over 65,536 characters. This leaves room for text that a workflow adds.
MAX_BYTES = 65_000
# No table row has fewer bytes, which limits how many rows can fit.
_SHORTEST_ROW = 16
_CUT = "\n\nThe rest is left out to fit a comment.\n"


def to_markdown(document: Document) -> str:
    return "\n\n".join(filter(None, map(_block, document))) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading():
            return f"### {markdown(block.text)}"
        case Notes():
            return "\n\n".join(map(markdown, block.lines))
        case Verbatim():
            # An indented block, because text in a fenced one could close the fence.
            return "\n".join(f"    {plain(line)}" for line in block.lines)
        case Facts():
            return "\n".join(
                f"- **{markdown(name)}**: {markdown(text)}" if name else f"  ({markdown(text)})"
                for name, text in block.pairs
            )
        case Table():
            return _table(block.without_empty_columns())


def _table(table: Table) -> str:
    if not table.groups:
        return ""
    blank = [""] * len(table.columns)
    if table.is_grid:
        head = [[table.label_title, *table.columns], ["---", *["---:"] * len(blank)]]
        grid = map(_line, [*head, *([row.label, *row.figures] for row in table.rows)])
        return "\n".join([f"**{markdown(table.groups[0].heading)}**", "", *grid])
    lines = [
        _line([table.group_title, table.label_title, *table.columns, "notes"]),
        _line(["---", "---", *["---:"] * len(blank), "---"]),
    ]
    for group in table.groups:
        for row in group.rows:
            notes = ", ".join([*row.notes, *(group.notes if row.figures else ())])
            lines.append(_line([group.heading, row.label, *(row.figures or blank), notes]))
    return "\n".join(lines)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(markdown, cells))} |"


def fit_comment(document: Callable[[int], Document], rows: int) -> str:
    """A comment with as many of the `rows` as fit. `document(n)` must show the first n."""

    def size(shown: int) -> int:
        return len(to_markdown(document(shown)).encode())

    most = min(rows, MAX_BYTES // _SHORTEST_ROW)
    if size(most) > MAX_BYTES:
        most = max(0, bisect_right(range(most), MAX_BYTES, key=size) - 1)
    data = to_markdown(document(most)).encode()
    if len(data) <= MAX_BYTES:
        return data.decode()
    # It is too long even with no rows. Cut between lines, so that no escape is split.
    return data[: MAX_BYTES - len(_CUT)].rpartition(b"\n")[0].decode() + _CUT
