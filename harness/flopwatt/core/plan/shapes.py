"""Turns a shape list, a table of gemm sizes, into a suite."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise
from operator import itemgetter
from pathlib import Path

from flopwatt.core.plan.form import DEFAULT_PRECISION, MAX_CASES
from flopwatt.core.plan.records import Use
from flopwatt.core.plan.shape_cells import DIMENSIONS, find_columns, parse_size, without_counter
from flopwatt.core.plan.shape_sparsity import find_sparsity, parse_sparsity
from flopwatt.core.plan.shape_table import ShapeRow, ShapeTable, read_table
from flopwatt.core.plan.shape_types import (
    TypeColumns,
    find_types,
    layout_columns,
    refuse_unread_types,
)
from flopwatt.core.plan.suites import Suite, SuiteEntry, located
from flopwatt.output.units import abridged
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Param

SHAPE_SUFFIXES = (".csv", ".tsv")

_SIZES = (*DIMENSIONS, "batch")
# A comment. `#1` is a row's name, and `#N/A` and `#REF!` are a spreadsheet's errors.
_COMMENT = re.compile(r"#(?!\d+$|N/A$|[A-Z/0]+[!?]$|#+$)")
_SUMMARY = re.compile(r"((grand |sub-?)?totals?|sum|average|mean):?", re.IGNORECASE)
_LISTED = 20
# So many rows show whether a column holds types.
_SAMPLED = 1000
# The same as in the shipped suites, which take about as long.
_ROUNDS = 3

Columns = Mapping[str, int]
# Each parameter with its value, and the precision.
Shape = tuple[tuple[tuple[str, Param], ...], str]


def read_shapes(file: Path, *, use_dtype: bool = True, layers: bool = False) -> Suite:
    """One entry for each distinct row. Without `use_dtype`, no type is even read.

    With `layers`, or where a row is 2:4, each is a `linear`: `gemm` has no weight to pack.
    """
    table = read_table(file)
    header = table.header.cells
    first_rows = list(islice(table.rows(), _SAMPLED))
    with located(f"{file}, line {table.header.line}"):
        columns = find_columns(header)
        sample = [row.cells for row in first_rows if _is_shape(row, table.header, columns)]
        types = find_types(header, sample)
        unread = [at for at in range(len(header)) if at not in columns.values()]
        if use_dtype and not types.operands:
            refuse_unread_types(header, sample, unread)
    layouts = layout_columns(header, sample)
    notes = list(_type_notes(types, layouts, use_dtype=use_dtype))
    unread = sorted(set(unread) - {*types.operands, *types.compute, *layouts})
    types = types if use_dtype else TypeColumns(header, (), ())
    _check_count(table, [*(columns[size] for size in _SIZES if size in columns), *types.operands])
    every_row = list(table.rows())
    rows = [row for row in every_row if _is_shape(row, table.header, columns)]
    with located(f"{file}, line {table.header.line}"):
        for at in find_sparsity(header, [row.cells for row in rows]):
            columns["sparsity"], layers = at, True
    notes[:0] = _ignored(header, every_row, [at for at in unread if at not in columns.values()])
    if not rows:
        raise UserError(f"{file}: It has no shape below its header.", "Add a row for each shape.")
    even = len({len(row.cells) for row in rows}) == 1
    found: dict[Shape, list[ShapeRow]] = defaultdict(list)
    for row in rows:
        with located(f"{file}, line {row.line}"):
            _check_width(row, table, even=even)
            found[_shape(row, table, columns, types, layers=layers)].append(row)
    if layers:
        notes.append("each row runs as `linear`, whose second operand is a constant N × K weight")
    if repeats := len(rows) - len(found):
        notes.append(f"merged {repeats:,} repeated row{'s' * (repeats > 1)}; each shape runs once")
    notes += _doubts(table, every_row, rows, columns, types)
    entries = (
        SuiteEntry(
            workload="linear" if layers else "gemm",
            asked=(precision,),
            params={name: (value,) for name, value in params},
            use=Use(place=f"{file}, line {same[0].line}"),
            labels=tuple(filter(None, (_cell(row, columns, "name") for row in same))),
        )
        for (params, precision), same in found.items()
    )
    return Suite(
        name=file.stem,
        rounds=_ROUNDS,
        entries=tuple(entries),
        notes=tuple(f"{file.name}: {note}." for note in notes),
    )


def _check_count(table: ShapeTable, telling: Sequence[int]) -> None:
    """Refuse too many shapes at once, before any is parsed. Repeated rows do not count."""
    shape_of, last = itemgetter(*telling), max(telling)
    seen = set()
    for _, cells in table.raw_rows():
        if len(cells) > last and cells[telling[0]][:1].isdecimal():
            seen.add(shape_of(cells))
            if len(seen) > MAX_CASES:
                raise UserError(
                    f"{table.file}: It has over {MAX_CASES:,} different shapes, "
                    "the limit for a run.",
                    "Split the list.",
                )


def _cell(row: ShapeRow, columns: Columns, role: str) -> str:
    at = columns.get(role, len(row.cells))
    return row.cells[at] if at < len(row.cells) else ""


def _is_shape(row: ShapeRow, header: ShapeRow, columns: Columns) -> bool:
    """Not a comment, a total, a subheading, units, or the header of a second, joined file."""
    first = row.cells[0]
    numbered = first[1:].isdecimal() and any(columns.get(size) == 0 for size in _SIZES)
    if _COMMENT.match(first) or (first.startswith("#") and numbered):
        return False
    if any(map(_SUMMARY.fullmatch, (first, _cell(row, columns, "name")))):
        return False
    if row.line == header.line + 1 and not re.search(r"[\d#]", "".join(row.cells)):
        return False
    if _as_header(row) == _as_header(header):
        return False
    # A row with another separator is one cell, and must be refused rather than passed over.
    sizes_in_one_cell = re.search(r"\d[,;|\s]+\d+[,;|\s]+\d", first)
    return bool(sizes_in_one_cell) or any(_cell(row, columns, d) for d in DIMENSIONS)


def _as_header(row: ShapeRow) -> list[str]:
    return [cell.lower() for cell in (without_counter(row.cells[0]), *row.cells[1:])]


def _check_width(row: ShapeRow, table: ShapeTable, *, even: bool) -> None:
    """Refuse a row whose cells may have moved to the right, as an unquoted 1,024 moves them."""
    width, named = len(table.header.cells), _named_width(table)
    # A program ends every row with a separator, or none; a remark may stand under no heading.
    spilled = (len(row.cells) > width and not even) or "".join(row.cells[named:]).isdecimal()
    pairs = map(table.separator.join, pairwise(row.cells))
    split = spilled and any(re.fullmatch(r"\d{1,3},\d{3}", pair) for pair in pairs)
    if split or any(row.cells[width:]):
        raise UserError(
            f"It has {len(row.cells)} cells, and the header names {named}.",
            f"Write 1,024 as 1024, put quotes around text with {table.separator!r} in it, "
            "and give every column a heading.",
        )


def _named_width(table: ShapeTable) -> int:
    return max(at for at, heading in enumerate(table.header.cells, 1) if heading)


def _shape(
    row: ShapeRow, table: ShapeTable, columns: Columns, types: TypeColumns, *, layers: bool
) -> Shape:
    params: dict[str, Param] = dict.fromkeys(_SIZES, 1)
    for role in _SIZES:
        if (cell := _cell(row, columns, role)) or role in DIMENSIONS:
            heading = table.header.cells[columns[role]]
            params[role] = parse_size(cell, heading, decimal_comma=table.separator == ";")
    if layers and (batch := params.pop("batch")) != 1:
        raise UserError(
            f"Its batch is {batch}, but int4 and 2:4 are for `linear`, which has a single weight.",
            "If the batch shares one weight, multiply M by it. Otherwise remove the row.",
        )
    if "sparsity" in columns:
        params["sparsity"] = parse_sparsity(_cell(row, columns, "sparsity"))
    return tuple(params.items()), types.precision(row.cells) or DEFAULT_PRECISION


def _ignored(
    header: Sequence[str], rows: Sequence[ShapeRow], unread: Sequence[int]
) -> Iterator[str]:
    filled = {at for row in rows for at, cell in enumerate(row.cells) if cell}
    headings = [
        header[at][:40] or f"number {at + 1}" for at in unread if header[at] or at in filled
    ]
    if headings:
        yield f"ignored {_listing('column', headings)}"


def _type_notes(types: TypeColumns, layouts: Sequence[int], *, use_dtype: bool) -> Iterator[str]:
    def named(columns: Sequence[int]) -> str:
        return _listing("column", [without_counter(types.header[at])[:40] for at in columns])

    read = (*types.operands, *types.compute)
    if read and not use_dtype:
        yield f"--precision overrides {named(read)}"
    elif len(read) > 1:
        yield f"took the precision from {named(read)}"
    elif layouts and use_dtype and not read:
        yield f"took {DEFAULT_PRECISION}, since no column gives a type; --precision sets another"
    if layouts:
        yield (
            f"ignored the transposes or layouts in {named(layouts)}; "
            "every case multiplies a row-major M × K matrix by a row-major K × N one"
        )


def _doubts(
    table: ShapeTable,
    every_row: Sequence[ShapeRow],
    rows: Sequence[ShapeRow],
    columns: Columns,
    types: TypeColumns,
) -> Iterator[str]:
    """Notes on whatever was read in a way that the user may not have meant."""
    width = _named_width(table)
    kept = {row.line for row in rows}
    remarks = {
        "passed over {}, with no shape": [row for row in every_row if row.line not in kept],
        "took the last cells of {} as empty": [row for row in rows if len(row.cells) < width],
        f"took {DEFAULT_PRECISION} for the empty dtype of {{}}": [
            row for row in rows if types.operands and not types.precision(row.cells)
        ],
        "could not read the name on {}; save the file as UTF-8": [
            row for row in rows if "\ufffd" in _cell(row, columns, "name")
        ],
    }
    for remark, where in remarks.items():
        if where:
            yield remark.format(_listing("line", [str(row.line) for row in where]))


def _listing(noun: str, items: Sequence[str]) -> str:
    return f"{noun}{'s' * (len(items) > 1)} {abridged(items, _LISTED)}"
