"""A document as GitHub's Markdown."""

from collections.abc import Iterable

from flopwatt.output.document import Block, Document, Facts, Heading, Notes, Table, Verbatim
from flopwatt.output.escape import markdown, plain


def to_markdown(document: Document) -> str:
    return "\n\n".join(filter(None, map(_block, document))) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading():
            return f"### {markdown(block.text)}"
        case Notes():
            return "\n\n".join(map(markdown, block.lines))
        case Verbatim():
            # Indented, since no text can close such a block.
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
    lines = [
        _line([table.group_title, table.label_title, *table.columns, "notes"]),
        _line(["---", "---", *["---:"] * len(blank), "---"]),
    ]
    for group in table.groups:
        for row in group.rows:
            lines.append(
                _line([group.heading, row.label, *(row.figures or blank), ", ".join(row.notes)])
            )
    return "\n".join(lines)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(markdown, cells))} |"
