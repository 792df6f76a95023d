"""`compare`'s table: cases down, targets across."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from flopwatt.analysis.counterparts import Relative
from flopwatt.analysis.fidelity import COSINE, KL, TOP1
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.verdicts import Metric
from flopwatt.features.compare.cells import MISSING, MatrixCell
from flopwatt.features.compare.collectives_view import collectives_document
from flopwatt.features.compare.columns import TargetColumn
from flopwatt.features.compare.matrix import Matrix, MatrixRow
from flopwatt.output import metrics, tokens, units
from flopwatt.output.caveats import CAVEATS, Caveat
from flopwatt.output.document import Block, Document, Facts, Group, Heading, Notes, Row, Table
from flopwatt.output.escape import plain
from flopwatt.output.fidelity import (
    PERPLEXITY,
    cosines,
    divergence,
    fidelity_words,
    hint_for,
    perplexity,
    reason_line,
    share,
)
from flopwatt.output.labels import named
from flopwatt.output.markdown import fit_comment
from flopwatt.output.relative import answer, relative_heading, relative_table
from flopwatt.output.shipping import shipping_document
from flopwatt.output.text import WIDTH
from flopwatt.output.units import abridged, count
from flopwatt.schema.cautions import disturbances, reworded
from flopwatt.schema.result import NO_LINK

# The gap before each column.
_GAP = 2
_MEAN = "geometric mean"
_MOST_COMMITS = 3
# Beyond this, the cases with ranks that are left out for one reason are only counted.
_MOST_LEFT_OUT = 5


def matrix_document(matrix: Matrix) -> Document:
    """For a terminal. If it is too wide, columns get letters and are split over tables."""
    if matrix.relative:
        return _relative_document(matrix, matrix.relative)
    links = _links(matrix)
    groups = [
        (
            _case(row),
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
    return [*_opening(matrix), *tables, *_closing(matrix, matrix.rows, names)]


def _relative_document(matrix: Matrix, relative: Relative, shown: int | None = None) -> Document:
    return [
        relative_heading(relative),
        _key(matrix),
        *relative_table(relative, shown),
        Notes(matrix.notes, "warning"),
        Notes(_warning_lines(matrix), "quiet"),
        *shipping_document(matrix.models),
        answer(relative),
    ]


def _links(matrix: Matrix) -> list[str | None]:
    """Each column's link, if all its figures of several ranks have the same one."""
    columns = zip(*(row.cells for row in matrix.rows), strict=True)
    found = ({cell.link for cell in own if cell.group and cell.value} for own in columns)
    return [own.pop() if len(own) == 1 else None for own in found]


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
    names, links = [column.label for column in matrix.columns], _links(matrix)

    def document(shown: int) -> Document:
        lines, rest = matrix.rows[:shown], len(matrix.rows) - shown
        groups = [
            Group(workload, [Row(_case(row), _joined(row, matrix, links)) for row in alike])
            for workload, alike in groupby(lines, lambda row: row.workload)
        ]
        means = list(map(_spaced, _means(matrix), _mean_marks(matrix)))
        groups.append(Group("", [Row(_mean_title(matrix), means)]))
        return [
            *_opening(matrix),
            Table("workload", "case", names, groups),
            Notes([f"{count(rest, 'row')} left out to fit a comment."] if rest else []),
            *_closing(matrix, lines, names),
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


def _case(row: MatrixRow) -> str:
    return named(row.case if row.kind == "bench" else f"{row.case} ({row.kind})", row.work)


def _spaced(*words: str) -> str:
    return " ".join(filter(None, words))


def _figures(row: MatrixRow, matrix: Matrix) -> list[str]:
    shown = metrics.figures([cell.value for cell in row.cells], matrix.metric)
    return [
        _spaced(text, _marks([cell])) if text else _absence(cell)
        for text, cell in zip(shown, row.cells, strict=True)
    ]


def _absence(cell: MatrixCell) -> str:
    return "-" if cell.status == MISSING else cell.reason or "-"


def _caveats(cells: Sequence[MatrixCell]) -> list[Caveat]:
    found = [c for c in CAVEATS if c.field and any(getattr(cell, c.field) for cell in cells)]
    return sorted(found, key=lambda caveat: MatrixCell.__struct_fields__.index(caveat.field))


def _marks(cells: Sequence[MatrixCell]) -> str:
    return "".join(caveat.mark for caveat in _caveats(cells))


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
        _spaced(figure, f"({ratio})" if (ratio := _ratio(cell)) else "", rest(index, cell))
        for index, (figure, cell) in enumerate(zip(_figures(row, matrix), row.cells, strict=True))
    ]


def _fidelity(cell: MatrixCell) -> str:
    return fidelity_words(cell.fidelity) if cell.fidelity or cell.fidelity_reason else ""


def _mean_title(matrix: Matrix) -> str:
    shared = sum(row.shared for row in matrix.rows)
    return f"{_MEAN} of {shared:,} of {count(len(matrix.rows), 'case')}"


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


def _revision(column: TargetColumn) -> str:
    """The commits and branch of a column, unless its label has them."""
    commits, branch = column.commits, column.branch
    said = len(commits) == 1 and f"commit={commits[0]}" in column.label
    word = "commit" if len(commits) == 1 else "commits"
    return _spaced(
        f"{word} {abridged(commits[::-1], _MOST_COMMITS)}" if commits and not said else "",
        f"on {branch}" if branch and f"branch={branch}" not in column.label else "",
    )


def _opening(matrix: Matrix) -> list[Block]:
    name = metrics.NAMES[matrix.metric].capitalize()
    base = matrix.columns[matrix.baseline].label
    return [Heading(f"{name} against {base}: a ratio above 1 is worse"), _key(matrix)]


def _key(matrix: Matrix) -> Facts:
    revisions = {(column.commits, column.branch) for column in matrix.columns}
    mixed = len(revisions) > 1 or len(matrix.columns[0].commits) > 1
    key, links = [], _links(matrix)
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


def _closing(matrix: Matrix, lines: Sequence[MatrixRow], names: Sequence[str]) -> list[Block]:
    without_ratio = [
        i for i in range(len(names)) if not any(row.cells[i].ratio for row in matrix.rows)
    ]
    left_out = _left_out(
        [(row, _why(row, names, without_ratio)) for row in lines if not row.shared]
    )
    listing: Document = [Heading(f"Left out of the {_MEAN}"), Facts(left_out)]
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
        listed += counted if len(own) > _MOST_LEFT_OUT else [(_case(row), why) for row, why in own]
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
    lines += _warning_lines(matrix)
    return lines + [f"{c.mark}: {c.label}, {c.meaning}." for c in _caveats(cells)]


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


def _warning_lines(matrix: Matrix) -> list[str]:
    names = (name for row in matrix.rows for cell in row.cells for name in cell.warnings)
    return [f"{each}." for each in reworded(names)]
