"""A file's own precision, from the types that its products use."""

import math
from collections import Counter
from typing import NamedTuple

from flopwatt.forms.tflite.reading import Subgraph, Tensor, TfliteFile
from flopwatt.forms.tflite.work import PRODUCTS

_LABELS = {
    "float16": "fp16",
    "bfloat16": "bf16",
    "int8": "int8",
    "uint8": "int8",
    "int16": "int16",
    "int4": "int4",
    "uint4": "int4",
    "int2": "int2",
}
# These unpack stored weights, once.
_UNPACKS = ("DEQUANTIZE", "DENSIFY")
# The weights of recurrent layers follow their input too.
_RECURRENT = ("LSTM", "RNN", "SVDF")


class Precision(NamedTuple):
    # That of the weights, which the case's id shows.
    label: str
    # What the products multiply in.
    arithmetic: str
    # Of the values between the layers.
    activations: str

    def remark(self) -> str | None:
        """What the label alone does not say."""
        if self.label == self.arithmetic == self.activations:
            return None
        if self.arithmetic != "int8":
            return f"stores {self.label} weights, and multiplies in {self.arithmetic}"
        if self.activations == "fp32":
            return f"has {self.label} weights and fp32 activations (dynamic-range quantisation)"
        return f"has {self.label} weights and {self.activations} activations"


def precision_of(file: TfliteFile) -> Precision:
    """That of most weights, but any quantised layer outweighs those that were left in floats."""
    found: Counter[Precision] = Counter()
    for graph in file.subgraphs:
        found += _of_products(graph)
    if found:
        return max(found, key=lambda p: (p.arithmetic == "int8", p.label != "fp32", found[p]))
    # An accelerator's compiler hides the products in one op, between tensors of their type.
    scaled = next((t for t in file.main.tensors if t.scaled and not t.buffer), None)
    return Precision("int8", "int8", _label(scaled)) if scaled else Precision(*["fp32"] * 3)


def _of_products(graph: Subgraph) -> Counter[Precision]:
    """How many weights are multiplied in each precision."""
    packed = {
        o: i for op in graph.ops if op.name in _UNPACKS for i in op.inputs for o in op.outputs
    }
    found: Counter[Precision] = Counter()
    for op in graph.ops:
        recurrent = not op.custom and op.name.endswith(_RECURRENT)
        # An LSTM may leave out the first of its matrices.
        positions = (0, 2 if "LSTM" in op.name else 1) if recurrent else PRODUCTS.get(op.name)
        if positions is None or len(op.inputs) <= max(positions):
            continue
        data, weights = (op.inputs[position] for position in positions)
        multiplied, stored = graph.tensors[weights], weights
        for _ in _UNPACKS:
            stored = packed.get(stored, stored)
        # What is dequantised in each call is an activation, and says nothing of the weights.
        origin = graph.tensors[stored] if graph.tensors[stored].buffer else multiplied
        arithmetic = "int8" if _label(multiplied).startswith("int") else _label(multiplied)
        if _label(graph.tensors[data]) == "fp32" and arithmetic != "int8":
            arithmetic = "fp32"
        precision = Precision(_label(origin), arithmetic, _label(graph.tensors[data]))
        found[precision] += math.prod(origin.shape) if origin.buffer else 1
    return found


def _label(tensor: Tensor) -> str:
    return _LABELS.get(tensor.dtype, "fp32")
