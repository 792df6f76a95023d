"""Which values a generated input may take."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from flopwatt.forms.onnx.shapes import Shapes
from flopwatt.graph.model_files import Input
from flopwatt.graph.onnx_reading import ModelFile, nodes_of
from flopwatt.models.ports import ONES

# These pass the values of their first input on unchanged.
_MOVES = frozenset(
    {"Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze"}
    | {"Tile", "Transpose", "Unsqueeze"}
)
# For each operand that holds indices, the position of the table that they index.
_LOOKUPS = {
    "Gather": {1: 0},
    "GatherElements": {1: 0},
    "GatherBlockQuantized": {1: 0},
    "EmbedLayerNormalization": {0: 2, 1: 4, 8: 3},
}


def span_of(model: ModelFile, port: Input, shapes: Shapes) -> tuple[int, int] | None:
    """As in `Port.span`. None for an integer input means that nothing shows what is valid."""
    dtype = np.dtype(port.dtype)
    if dtype.kind == "b" or "mask" in port.name.lower():
        return ONES
    whole = dtype.kind in "iu"
    if rows := list(_tables(model, port.name, shapes)):
        # Half precision rounds larger whole numbers, perhaps upwards.
        most = np.iinfo(dtype).max + 1 if whole else 256 if dtype.itemsize == 2 else 2**24
        return 0, max(1, min(*rows, most))
    if whole and dtype.itemsize == 1:
        return np.iinfo(dtype).min, np.iinfo(dtype).max + 1
    return None


def uses_of(model: ModelFile, name: str) -> Iterator[tuple[Any, int]]:
    """Each node that takes the input's values unchanged, with the position of that operand."""
    carriers = {name}
    for node in nodes_of(model.proto.graph):
        yield from ((node, i) for i, operand in enumerate(node.input) if operand in carriers)
        moved = node.input[:1] if node.op_type in _MOVES else ()
        if carriers.intersection(node.input if node.op_type in ("Concat", "Where") else moved):
            carriers.update(node.output)


def _tables(model: ModelFile, name: str, shapes: Shapes) -> Iterator[int]:
    """The length of each axis that the input's values index."""
    for node, position in uses_of(model, name):
        if (table := _LOOKUPS.get(node.op_type, {}).get(position)) is not None:
            axis = next((a.i for a in node.attribute if a.name in ("axis", "gather_axis")), 0)
            shape = shapes.of(node.input[table]) or ()
            # Zero is valid in a table of any size.
            yield shape[axis] if -len(shape) <= axis < len(shape) else 1
