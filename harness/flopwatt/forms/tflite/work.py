"""What one call of a `.tflite` file does, by the rule of the built-in workloads."""

import math
from collections.abc import Mapping

from flopwatt.forms.tflite.reading import Op, TfliteFile
from flopwatt.graph.ir import Shape
from flopwatt.schema.result import Work

# By the index of each tensor in the first subgraph. One whose shape is not known is left out.
Shapes = Mapping[int, Shape]

# The positions of the activations and of the weights.
PRODUCTS = {
    "FULLY_CONNECTED": (0, 1),
    "BATCH_MATMUL": (0, 1),
    "CONV_2D": (0, 1),
    "DEPTHWISE_CONV_2D": (0, 1),
    "CONV_3D": (0, 1),
    "TRANSPOSE_CONV": (2, 1),
    "CONV_3D_TRANSPOSE": (2, 1),
}
# The positions of the indices and of the table.
LOOKUPS = {"GATHER": (1, 0), "EMBEDDING_LOOKUP": (0, 1)}
# The one custom op that is known to hold no products and no weights.
DETECTIONS = "TFLite_Detection_PostProcess"
# Parts of the names of ops with products that are not counted.
_UNCOUNTED = ("LSTM", "RNN", "SVDF", "FFT", "LSH_", "DOT_GENERAL", "CONVOLUTION", "CUSTOM_CALL")
_CALLS = ("WHILE", "IF", "CALL", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE", "STABLEHLO_CASE")


def count(file: TfliteFile, shapes: Shapes, items: int) -> Work:
    """Bytes are each input and weight read once, and each output written once."""
    tensors, ports = file.main.tensors, [*file.inputs.values(), *file.outputs.values()]
    stored = {t.buffer: t for graph in file.subgraphs for t in graph.tensors if t.buffer}
    # A compiler for an accelerator puts the weights inside its op.
    opaque = any(map(_is_opaque, file.main.ops))
    moved = None
    if not opaque and all(index in shapes for index in ports):
        moved = sum(t.stored_bytes for t in stored.values()) - _unread(file, shapes)
        moved += sum(tensors[index].bytes_at(shapes[index]) for index in ports)
    return Work(
        flops=flops(file, shapes),
        bytes=moved,
        items=items,
        parameters=None if opaque else sum(math.prod(t.shape) for t in stored.values()),
    )


def flops(file: TfliteFile, shapes: Shapes) -> int | None:
    inner = (op for graph in file.subgraphs[1:] for op in graph.ops)
    if file.has(_CALLS) and any(op.name in PRODUCTS or _hides_work(op) for op in inner):
        return None
    each = [_flops(op, shapes) for op in file.main.ops]
    return None if None in each else sum(filter(None, each))


def live_bytes(file: TfliteFile, shapes: Shapes) -> int:
    """The inputs, and the computed values around the largest op."""

    def size(index: int) -> int:
        tensor = file.main.tensors[index]
        return tensor.bytes_at(shapes[index]) if index in shapes and not tensor.buffer else 0

    around = (sum(size(i) for i in (*op.inputs, *op.outputs) if i >= 0) for op in file.main.ops)
    return sum(map(size, file.inputs.values())) + max(around, default=0)


def _unread(file: TfliteFile, shapes: Shapes) -> int:
    """Of a table, only the rows that are looked up are read."""
    unread, ops = 0, file.main.ops
    for op in ops:
        if op.name in LOOKUPS and len(op.inputs) == 2 and op.outputs and op.outputs[0] in shapes:
            index = op.inputs[LOOKUPS[op.name][1]]
            table = file.main.tensors[index]
            if sum(index in each.inputs for each in ops) == 1:
                unread += max(0, table.stored_bytes - table.bytes_at(shapes[op.outputs[0]]))
    return unread


def _is_opaque(op: Op) -> bool:
    return op.custom and op.name != DETECTIONS


def _hides_work(op: Op) -> bool:
    return _is_opaque(op) or any(part in op.name for part in _UNCOUNTED)


def _flops(op: Op, shapes: Shapes) -> int | None:
    if op.name not in PRODUCTS:
        return None if _hides_work(op) else 0
    if len(op.inputs) <= max(PRODUCTS[op.name]) or not op.outputs:
        return None
    operands = (*(op.inputs[position] for position in PRODUCTS[op.name]), op.outputs[0])
    first, second, output = map(shapes.get, operands)
    if not first or not second or not output:
        return None
    # Each weight is used once at each place of the output, or of the input if it is transposed.
    places = math.prod((first if "TRANSPOSE" in op.name else output)[:-1])
    if op.name != "BATCH_MATMUL":
        return 2 * places * math.prod(second)
    return 2 * math.prod(output) * first[-2:][0 if getattr(op.options, "adjX", False) else -1]
