"""Follows a file's values: from an input to the tables that it indexes, and from a choice on."""

import math

from flopwatt.forms.tflite.reading import TfliteFile
from flopwatt.forms.tflite.work import DETECTIONS, LOOKUPS

# These pass the values of their first input on unchanged.
_MOVES = frozenset(
    {"CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "SLICE", "STRIDED_SLICE", "TRANSPOSE", "GATHER"}
)
# The ops that choose by score, each with the position of the output that holds the sorted scores.
_SELECTIONS = {
    "ARG_MAX": None,
    "ARG_MIN": None,
    "TOPK_V2": 0,
    "NON_MAX_SUPPRESSION_V4": None,
    "NON_MAX_SUPPRESSION_V5": 1,
    DETECTIONS: 2,
}
# Rounding does not average out over fewer values: an honest single score was off by 0.97.
_FEW = 8


def table_rows(file: TfliteFile, index: int) -> int | None:
    """The length of the shortest axis that the tensor's values index, if they index any."""
    carriers, rows = {index}, []
    for op in file.main.ops:
        if op.name in LOOKUPS and len(op.inputs) == 2:
            indices, table = (op.inputs[position] for position in LOOKUPS[op.name])
            shape, axis = file.main.tensors[table].shape, getattr(op.options, "axis", 0)
            if indices in carriers:
                # Zero is valid in a table of any size.
                rows.append(shape[axis] if -len(shape) <= axis < len(shape) else 1)
        if op.name in _MOVES and carriers.intersection(op.inputs[:1]):
            carriers.update(op.outputs)
    return min(rows, default=None)


def unsteady_outputs(file: TfliteFile) -> list[str]:
    """Those of a quantised file that two correct kernels may disagree about altogether."""
    chosen = _chosen(file)
    sizes = {
        n: math.prod(file.main.tensors[i].shape) for n, i in file.outputs.items() if i not in chosen
    }
    steady = [name for name, size in sizes.items() if size >= _FEW] or sizes
    return [name for name in file.outputs if name not in steady]


def _chosen(file: TfliteFile) -> set[int]:
    """The tensors that change altogether when two nearly equal scores change places."""
    chosen: set[int] = set()
    for op in file.main.ops:
        if not chosen.isdisjoint(op.inputs):
            chosen.update(op.outputs)
        elif op.name in _SELECTIONS:
            chosen.update(o for place, o in enumerate(op.outputs) if place != _SELECTIONS[op.name])
    return chosen
