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
from flopwatt.core.plan.suites import located
from flopwatt.schema.bounded import MB, SizeLimit, read_bounded
from flopwatt.schema.errors import UserError

_LIMIT = SizeLimit("a shape list", 16 * MB, "Check the path, or split the list.")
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
    file: Path
    separator: str
    header: ShapeRow
    # The text below the header.
    body: str

    def rows(self) -> Iterator[ShapeRow]:
        """The rows that are not empty."""
        for line, cells in self.raw_rows():
            if any(tidied := _tidied(cells)):
                yield ShapeRow(line, tidied)

    def raw_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line and its cells as they were written, which is much quicker."""
        lines = io.StringIO(self.body)
        # Parse strictly, or one stray quote would swallow the rows below it.
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        line = self.header.line + 1
        try:
            for cells in reader:
                yield line, cells
                line = self.header.line + reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{self.file}, line {line}: It is not valid CSV: {error}.",
                'Close each quote, and write a quote inside quotes twice: "".',
            ) from None


def read_table(file: Path) -> ShapeTable:
    with located(str(file)):
        lines = io.StringIO(_text(file), newline=None)
        separator, header = _header(lines)
    lines.seek(0)
    for _ in range(header.line):
        lines.readline()
    padding = re.compile(rf'" +(?={re.escape(separator)}|$)', re.MULTILINE)
    return ShapeTable(file, separator, header, padding.sub('"', lines.read()))


def _text(file: Path) -> str:
    try:
        data = read_bounded(file, _LIMIT)
    except OSError as error:
        raise UserError(f"Cannot read it: {error.strerror}.", "Check the path.") from None
    for magic, (kind, remedy) in _OTHER_FORMATS.items():
        if data.lstrip().upper().startswith(magic.upper()):
            raise UserError(f"It is {kind}, not a list of shapes.", remedy)
    # Tells UTF-8, -16 and -32 apart. A code page differs from UTF-8 in names, never in digits.
    text = data.decode(json.detect_encoding(data), errors="replace").rstrip("\x1a\0")
    if "\0" in text:
        raise UserError("It is a binary file, not a list of shapes.", _SAVE_AS_CSV)
    if not text.strip():
        raise UserError("It is empty.", _EXAMPLE)
    return text


def _header(lines: io.StringIO) -> tuple[str, ShapeRow]:
    """The first row that names every dimension, under any separator."""
    candidates = []
    for separator in _SEPARATORS:
        lines.seek(0)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            for cells in islice(filter(any, reader), _HEADER_WITHIN):
                missing = sorted(set(DIMENSIONS) - roles(cells), key=DIMENSIONS.index)
                candidates.append((missing, separator, ShapeRow(reader.line_num, tuple(cells))))
                if not missing:
                    break
    missing, separator, row = min(
        candidates,
        key=lambda each: (len(each[0]), each[2].line),
        default=(list(DIMENSIONS), ",", ShapeRow(1, ())),
    )
    if len(missing) == len(DIMENSIONS):
        raise UserError("No row names the columns M, N and K.", _EXAMPLE)
    row = ShapeRow(row.line, _tidied(row.cells))
    if missing:
        raise UserError(
            f"It has no {' or '.join(map(str.upper, missing))} column: "
            f"line {row.line} names {', '.join(filter(None, row.cells))[:200]}.",
            "Head the sizes M, N and K, for the product of an M × K and a K × N matrix.",
        )
    return separator, row


def _tidied(cells: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(tidy, cells))
