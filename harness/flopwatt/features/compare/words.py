"""What `compare`'s table and its legend both say."""

from collections.abc import Sequence

from flopwatt.features.compare.cells import MatrixCell
from flopwatt.features.compare.matrix import Matrix, MatrixRow
from flopwatt.output.caveats import CAVEATS, Caveat
from flopwatt.output.labels import named

MEAN = "geometric mean"


def case_name(row: MatrixRow) -> str:
    return named(row.case if row.kind == "bench" else f"{row.case} ({row.kind})", row.work)


def spaced(*words: str) -> str:
    return " ".join(filter(None, words))


def caveats_of(cells: Sequence[MatrixCell]) -> list[Caveat]:
    found = [c for c in CAVEATS if c.field and any(getattr(cell, c.field) for cell in cells)]
    return sorted(found, key=lambda caveat: MatrixCell.__struct_fields__.index(caveat.field))


def column_links(matrix: Matrix) -> list[str | None]:
    """Each column's link, if all its figures of several ranks have the same one."""
    columns = zip(*(row.cells for row in matrix.rows), strict=True)
    found = ({cell.link for cell in own if cell.group and cell.value} for own in columns)
    return [own.pop() if len(own) == 1 else None for own in found]
