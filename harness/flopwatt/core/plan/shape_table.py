"""Finds the table in a shape list: its separator, its header and its rows."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from flopwatt.core.plan.shape_cells import DIMENSIONS, roles, tidy
from flopwatt.core.plan.suites import MAX_SUITE_BYTES, located
from flopwatt.schema.errors import UserError

_SEPARATORS = ",;\t|"
# How many rows of titles and logs may stand above the header.
_HEADER_WITHIN = 200
_SAVE_AS_CSV = "Open it, and save the sheet as CSV."
_OTHER_FORMATS = {
    b"version https://git-lfs": ("a Git LFS pointer", "Fetch the file with `git lfs pull`."),
    b"PK\x03\x04": ("an .xlsx workbook or another zip archive", _SAVE_AS_CSV),
    b"\xd0\xcf\x11\xe0": ("an .xls workbook", _SAVE_AS_CSV),
    b"\x1f\x8b": ("compressed with gzip", "Unpack it."),
    b"<!DOCTYPE": ("a web page", "Download the raw file."),
}
_EXAMPLE = "Start with a row such as `M,N,K`, parted by commas, semicolons or tabs."


@dataclass(frozen=True)
class ShapeRow:
    line: int
    cells: tuple[str, ...]


@dataclass(frozen=True)
class ShapeTable:
    separator: str
    header: ShapeRow
    # The rows below the header that are not empty.
    rows: tuple[ShapeRow, ...]


def read_table(file: Path) -> ShapeTable:
    with located(str(file)):
        lines = list(io.StringIO(_text(file), newline=None))
        separator, header = _header(lines)
    return ShapeTable(separator, header, tuple(_rows(file, lines, separator, header.line)))


def _text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_SUITE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read it: {error.strerror}.", "Check the path.") from None
    for magic, (kind, remedy) in _OTHER_FORMATS.items():
        if data.lstrip().upper().startswith(magic.upper()):
            raise UserError(f"It is {kind}, not a list of shapes.", remedy)
    if len(data) > MAX_SUITE_BYTES:
        raise UserError(
            f"It is over {MAX_SUITE_BYTES // 2**20} MB, the limit for a shape list.",
            "Check the path, or split the list.",
        )
    # Tells UTF-8, -16 and -32 apart. A code page differs from UTF-8 in names, never in digits.
    text = data.decode(json.detect_encoding(data), errors="replace").rstrip("\x1a\0")
    if "\0" in text:
        raise UserError("It is a binary file, not a list of shapes.", _SAVE_AS_CSV)
    if not text.strip():
        raise UserError("It is empty.", _EXAMPLE)
    return text


def _header(lines: Sequence[str]) -> tuple[str, ShapeRow]:
    """The first row that names every dimension, under any separator."""
    candidates = []
    for separator in _SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            for cells in islice(filter(any, reader), _HEADER_WITHIN):
                missing = sorted(set(DIMENSIONS) - roles(cells), key=DIMENSIONS.index)
                candidates.append((missing, separator, ShapeRow(reader.line_num, _tidied(cells))))
                if not missing:
                    break
    missing, separator, row = min(
        candidates,
        key=lambda each: (len(each[0]), each[2].line),
        default=(list(DIMENSIONS), ",", ShapeRow(1, ())),
    )
    if len(missing) == len(DIMENSIONS):
        raise UserError("No row names the columns M, N and K.", _EXAMPLE)
    if missing:
        raise UserError(
            f"It has no {' or '.join(map(str.upper, missing))} column: "
            f"line {row.line} names {', '.join(filter(None, row.cells))[:200]}.",
            "Head the sizes M, N and K, for the product of an M × K and a K × N matrix.",
        )
    return separator, row


def _rows(file: Path, lines: Sequence[str], separator: str, after: int) -> Iterator[ShapeRow]:
    # Parse strictly, or one stray quote would swallow the rows below it. Padding is allowed.
    padding = re.compile(rf'(?<=") +(?={re.escape(separator)}|$)')
    body = (padding.sub("", line) for line in lines[after:])
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    line = after + 1
    try:
        for cells in reader:
            if any(tidied := _tidied(cells)):
                yield ShapeRow(line, tidied)
            line = after + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{file}, line {line}: It is not valid CSV: {error}.",
            'Close each quote, and write a quote inside quotes twice: "".',
        ) from None


def _tidied(cells: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(tidy, cells))
