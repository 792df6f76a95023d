"""The column of a shape list that says which rows have 2:4 weights."""

import re
from collections.abc import Sequence

from flopwatt.core.plan.shape_cells import heading_key, only_column
from flopwatt.schema.errors import UserError
from flopwatt.schema.precision import DENSE, TWO_OF_FOUR

# A spreadsheet takes 2:4 for a time of day, and saves it as `2:04`, `02:04:00` or `2:04 AM`.
_TWO_OF_FOUR = re.compile(r"""(?:="|')?0?2 ?: ?0?4(?::00)?(?: ?am)?"?""", re.IGNORECASE)
_DENSE = ("", DENSE, "dense", "0")


def find_sparsity(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[int]:
    """Its position, if there is one. A `sparsity` that never says 2:4 means something else."""
    found = [
        at
        for at, heading in enumerate(header)
        if heading_key(heading) == "sparsity"
        and any(at < len(cells) and _TWO_OF_FOUR.fullmatch(cells[at]) for cells in rows)
    ]
    return only_column(header, found, "sparsity")


def parse_sparsity(cell: str) -> str:
    if _TWO_OF_FOUR.fullmatch(cell):
        return TWO_OF_FOUR
    if cell.lower() in _DENSE:
        return DENSE
    raise UserError(f"sparsity is {cell[:40]!r}.", f"Write {TWO_OF_FOUR} or {DENSE}.")
