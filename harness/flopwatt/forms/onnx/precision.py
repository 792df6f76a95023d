"""A model's own precision, from the types and operators in it."""

from typing import Any, NamedTuple

from onnx import TensorProto

from flopwatt.graph.onnx_reading import nodes_of, tensors_of

# Coarsest first.
_FLOATS = {
    TensorProto.BFLOAT16: "bf16",
    TensorProto.FLOAT16: "fp16",
    TensorProto.FLOAT: "fp32",
    TensorProto.DOUBLE: "fp64",
}
_NARROW = {
    TensorProto.INT4: "int4",
    TensorProto.UINT4: "int4",
    TensorProto.FLOAT8E4M3FN: "fp8",
    TensorProto.FLOAT8E5M2: "fp8",
}
# The beginnings of the names of operators that multiply integers, or quantise for one that does.
_INTEGER = (
    "QLinear",
    "QGemm",
    "QAttention",
    "QuantizeLinear",
    "DynamicQuantize",
    "MatMulInteger",
    "ConvInteger",
)
# The endings of the classical ML operators that give fp32, whatever type they take.
_SINGLE = ("Classifier", "Regressor", "Scaler", "Normalizer")


class Precision(NamedTuple):
    label: str
    arithmetic: str
    quantised: bool


def precision_of(graph: Any) -> Precision:
    nodes = list(nodes_of(graph))
    types = {tensor.data_type for tensor in tensors_of(graph)}
    types |= {port.type.tensor_type.elem_type for port in graph.input}
    types |= {a.i for n in nodes if n.op_type == "Cast" for a in n.attribute if a.name == "to"}
    if any(node.domain == "ai.onnx.ml" and node.op_type.endswith(_SINGLE) for node in nodes):
        types.add(TensorProto.FLOAT)
    real = next((name for kind, name in _FLOATS.items() if kind in types), "fp32")
    narrow = next((name for kind, name in _NARROW.items() if kind in types), None)
    for node in nodes:
        if node.op_type == "MatMulNBits":
            bits = next((a.i for a in node.attribute if a.name == "bits"), 4)
            return Precision(f"int{bits}", real, True)
    if narrow != "fp8" and any(node.op_type.startswith(_INTEGER) for node in nodes):
        return Precision(narrow or "int8", "int8", True)
    if any(node.op_type == "DequantizeLinear" for node in nodes):
        return Precision(narrow or "int8", real, True)
    return Precision(real, real, False)
