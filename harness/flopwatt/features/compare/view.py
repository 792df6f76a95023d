"""`compare`'s table: cases down, targets across."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from flopwatt.analysis.counterparts import Relative
from flopwatt.analysis.fidelity import COSINE, KL, TOP1
from flopwatt.features.compare.cells import MISSING, MatrixCell
from flopwatt.features.compare.legend import closing, column_key, opening, warning_lines
from flopwatt.features.compare.matrix import Matrix, MatrixRow
from flopwatt.features.compare.words import MEAN, case_name, caveats_of, column_links, spaced
from flopwatt.output import metrics, tokens, units
from flopwatt.output.document import Document, Group, Notes, Row, Table
from flopwatt.output.escape import plain
from flopwatt.output.fidelity import (
    PERPLEXITY,
    cosines,
    divergence,
    fidelity_words,
    perplexity,
    share,
)
from flopwatt.output.markdown import fit_comment
from flopwatt.output.relative import answer, relative_heading, relative_table
from flopwatt.output.shipping import shipping_document
from flopwatt.output.text import WIDTH
from flopwatt.output.units import count
from flopwatt.schema.cautions import disturbances

# The gap before each column.
_GAP = 2


def matrix_document(matrix: Matrix) -> Document:
    """For a terminal. If it is too wide, columns get letters and are split over tables."""
    if matrix.relative:
        return _relative_document(matrix, matrix.relative)
    links = column_links(matrix)
    groups = [
        (
            case_name(row),
            {
                "figure": _figures(row, matrix),
                "ratio": list(map(_ratio, row.cells)),
                **_of_ranks(row.cells, links),
                **_of_model(row),
                "marked": [_warnings([cell]) for cell in row.cells],
            },
        )
        for row in matrix.rows
    ]
    groups.append((_mean_title(matrix), {"ratio": _means(matrix), "marked": _mean_marks(matrix)}))
    texts = [cells for _, rows in groups for cells in rows.values()]
    labels = (k for _, rows in groups for k, cells in rows.items() if any(cells))
    room = WIDTH - _GAP - max(map(len, labels), default=0)
    sizes = [max(len(plain(text)) for text in column) for column in zip(*texts, strict=True)]
    names = [column.label for column in matrix.columns]
    if len(list(_column_ranges(names, sizes, room))) > 1:
        names = [column.letter for column in matrix.columns]
    tables = [
        Table(
            "case",
            "",
            names[span],
            [
                Group(
                    title,
                    [Row(k, cells[span]) for k, cells in rows.items() if _shown(k, cells, span)],
                )
                for title, rows in groups
                if any(map(any, rows.values()))
            ],
        )
        for span in _column_ranges(names, sizes, room)
    ]
    return [*opening(matrix), *tables, *closing(matrix, matrix.rows, names)]


def _relative_document(matrix: Matrix, relative: Relative, shown: int | None = None) -> Document:
    return [
        relative_heading(relative),
        column_key(matrix),
        *relative_table(relative, shown),
        Notes(matrix.notes, "warning"),
        Notes(warning_lines(matrix), "quiet"),
        *shipping_document(matrix.models),
        answer(relative),
    ]


def _of_ranks(cells: Sequence[MatrixCell], links: Sequence[str | None]) -> dict[str, list[str]]:
    """The lines that work on several ranks adds. The key has the `links` of whole columns."""
    if not any(cell.group for cell in cells):
        return {}
    return {
        "busbw": units.column([cell.bus_bytes_per_s for cell in cells], units.BYTE_RATE),
        "devices": ["" if cell.group == "cpu" else cell.group or "" for cell in cells],
        "link": ["" if said else cell.link or "" for cell, said in zip(cells, links, strict=True)],
    }


def _of_model(row: MatrixRow) -> dict[str, list[str]]:
    """The lines that a user's model adds to its row."""
    cells = row.cells
    title, texts = COSINE.title, cosines([COSINE.of(cell.fidelity) for cell in cells])
    if any(cell.tokens for cell in cells):
        title, texts = KL.title, [divergence(KL.of(cell.fidelity)) for cell in cells]
    shown = zip(texts, cells, strict=True)
    return {
        **_of_tokens(cells),
        "method": [cell.conversion or "" for cell in cells],
        title: [text or ("unknown" if cell.fidelity_reason else "") for text, cell in shown],
        TOP1.title: [share(TOP1.of(cell.fidelity)) for cell in cells],
    }


def _of_tokens(cells: Sequence[MatrixCell]) -> dict[str, list[str]]:
    """The lines that a language model adds."""
    if not any(every := [cell.tokens for cell in cells]):
        return {}
    return {
        **{name: column(every) for name, column in tokens.COLUMNS.items()},
        "activations": [(each and each.activations) or "" for each in every],
        "cache type": [(each and each.cache) or "" for each in every],
        "roof": [tokens.roof_cell(each) if each else "" for each in every],
        PERPLEXITY: [perplexity(cell.fidelity) for cell in cells],
    }


def _shown(name: str, cells: Sequence[str], span: slice) -> bool:
    return any(cells[span] if name == "marked" else cells)


def matrix_markdown(matrix: Matrix) -> str:
    if relative := matrix.relative:
        return fit_comment(lambda n: _relative_document(matrix, relative, n), len(relative.rows))
    names, links = [column.label for column in matrix.columns], column_links(matrix)

    def document(shown: int) -> Document:
        lines, rest = matrix.rows[:shown], len(matrix.rows) - shown
        groups = [
            Group(workload, [Row(case_name(row), _joined(row, matrix, links)) for row in alike])
            for workload, alike in groupby(lines, lambda row: row.workload)
        ]
        means = list(map(spaced, _means(matrix), _mean_marks(matrix)))
        groups.append(Group("", [Row(_mean_title(matrix), means)]))
        return [
            *opening(matrix),
            Table("workload", "case", names, groups),
            Notes([f"{count(rest, 'row')} left out to fit a comment."] if rest else []),
            *closing(matrix, lines, names),
        ]

    return fit_comment(document, len(matrix.rows))


def _column_ranges(names: Sequence[str], sizes: Sequence[int], room: int) -> Iterator[slice]:
    start = used = 0
    for index, (name, size) in enumerate(zip(names, sizes, strict=True)):
        width = _GAP + max(len(plain(name)), size)
        if used + width > room:
            yield slice(start, index)
            start, used = index, 0
        used += width
    yield slice(start, len(names))


def _figures(row: MatrixRow, matrix: Matrix) -> list[str]:
    shown = metrics.figures([cell.value for cell in row.cells], matrix.metric)
    return [
        spaced(text, _marks([cell])) if text else _absence(cell)
        for text, cell in zip(shown, row.cells, strict=True)
    ]


def _absence(cell: MatrixCell) -> str:
    return "-" if cell.status == MISSING else cell.reason or "-"


def _marks(cells: Sequence[MatrixCell]) -> str:
    return "".join(caveat.mark for caveat in caveats_of(cells))


def _warnings(cells: Sequence[MatrixCell]) -> str:
    return ", ".join(disturbances(name for cell in cells for name in cell.warnings))


def _ratio(cell: MatrixCell) -> str:
    if cell.ratio is None:
        return "" if cell.value is None else "no ratio"
    return f"{'~' if cell.distinct is False else ''}{metrics.ratio(cell.ratio)}×"


def _joined(row: MatrixRow, matrix: Matrix, links: Sequence[str | None]) -> list[str]:
    language = _of_tokens(row.cells)
    lines = language | _of_ranks(row.cells, links)

    def rest(index: int, cell: MatrixCell) -> str:
        own = (f"{name} {texts[index]}" for name, texts in lines.items() if texts[index])
        # Among named figures, the conversion `weights` would read as one with no value.
        method = f"method {cell.conversion}" if language and cell.conversion else cell.conversion
        return ", ".join(filter(None, (method, *own, _fidelity(cell), _warnings([cell]))))

    return [
        spaced(figure, f"({ratio})" if (ratio := _ratio(cell)) else "", rest(index, cell))
        for index, (figure, cell) in enumerate(zip(_figures(row, matrix), row.cells, strict=True))
    ]


def _fidelity(cell: MatrixCell) -> str:
    return fidelity_words(cell.fidelity) if cell.fidelity or cell.fidelity_reason else ""


def _mean_title(matrix: Matrix) -> str:
    shared = sum(row.shared for row in matrix.rows)
    return f"{MEAN} of {shared:,} of {count(len(matrix.rows), 'case')}"


def _means(matrix: Matrix) -> list[str]:
    """Each column's mean, with the marks of the figures that went into it."""
    shared = [row.cells for row in matrix.rows if row.shared]
    return [
        "-"
        if mean is None
        else f"{metrics.ratio(mean)}× {_marks([cells[i] for cells in shared])}".rstrip()
        for i, mean in enumerate(matrix.geometric_means)
    ]


def _mean_marks(matrix: Matrix) -> list[str]:
    return [
        _warnings([row.cells[i] for row in matrix.rows if row.shared and row.cells[i].ratio])
        for i in range(len(matrix.columns))
    ]
