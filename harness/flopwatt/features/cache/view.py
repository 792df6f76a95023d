"""The cache's entries as a table."""

from collections.abc import Sequence

from flopwatt.models.cache import Entry
from flopwatt.output.document import Document, Group, Notes, Row, Table
from flopwatt.output.units import MEMORY, count, quantity


def cache_document(folder: str, entries: Sequence[Entry], *, removed: bool) -> Document:
    if not entries:
        return [Notes([f"No converted models in {folder}"])]
    size = quantity(sum(entry.bytes for entry in entries), MEMORY)
    total = f"{count(len(entries), 'converted model')}, {size}"
    if removed:
        return [Notes([f"Removed {total}, from {folder}"])]
    rows = [Row(entry.label, [quantity(entry.bytes, MEMORY)]) for entry in entries]
    return [
        Table("folder", "model", ["size"], [Group(folder, rows)]),
        Notes([f"{total}. `flopwatt cache --clear` removes them."]),
    ]
