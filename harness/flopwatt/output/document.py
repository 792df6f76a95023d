"""A command's output before it is laid out as text or Markdown. Its strings are not escaped."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

Tone = Literal["", "heading", "quiet", "good", "warning", "bad"]


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Notes:
    """Remarks, each starting on a line of its own."""

    lines: Sequence[str]
    tone: Tone = ""


@dataclass(frozen=True)
class Facts:
    """Names, each with a text that may run over several lines."""

    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Row:
    label: str
    # One for each column, or none at all. Empty where there is no figure.
    figures: Sequence[str] = ()
    notes: Sequence[str] = ()
    tone: Tone = ""


@dataclass(frozen=True)
class Group:
    heading: str
    rows: Sequence[Row]
    # They hold for every row that has figures.
    notes: Sequence[str] = ()


def shared_notes(rows: Iterable[Sequence[str]]) -> list[str]:
    """Of each row's notes, those that all have, and that may stand once in their group."""
    first, *others = list(rows) or [()]
    return [note for note in first if all(note in notes for notes in others)]


@dataclass(frozen=True)
class Table:
    """Rows of figures under headings."""

    # The column titles for the groups' headings and for the rows' labels.
    group_title: str
    label_title: str
    columns: Sequence[str]
    groups: Sequence[Group]
    # On a narrow page these columns, in this order, become a line under each group.
    foldable: Sequence[str] = ()
    # One group, with no notes, whose heading is the title of its rows and columns alike.
    is_grid: bool = False

    @property
    def rows(self) -> list[Row]:
        return [row for group in self.groups for row in group.rows]

    def without_empty_columns(self) -> "Table":
        filled = [row.figures for row in self.rows if row.figures]
        keep = [i for i in range(len(self.columns)) if any(figures[i] for figures in filled)]
        return self.with_columns(keep)

    def with_columns(self, keep: Sequence[int]) -> "Table":
        def narrow(row: Row) -> Row:
            return replace(row, figures=[row.figures[i] for i in keep]) if row.figures else row

        groups = [replace(group, rows=[narrow(r) for r in group.rows]) for group in self.groups]
        return replace(self, columns=[self.columns[i] for i in keep], groups=groups)


@dataclass(frozen=True)
class Verbatim:
    """Lines that the user will copy into a file. They are never wrapped."""

    lines: Sequence[str]


Block = Heading | Notes | Facts | Table | Verbatim
Document = Sequence[Block]
