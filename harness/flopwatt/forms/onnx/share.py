"""How much of a converted model is in the precision that it is labelled with."""

import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from flopwatt.forms.onnx.records import ModelCase
from flopwatt.forms.onnx.shapes import Shapes
from flopwatt.forms.onnx.work import flops_by_node
from flopwatt.graph.onnx_reading import nodes_of, read_model, subgraphs

# The position of the weights, where that is not the second.
_WEIGHTS = {"QLinearConv": 3, "QLinearMatMul": 3, "QGemm": 3}
# By the end of the operator's name.
_PRODUCTS = (
    "Conv",
    "ConvTranspose",
    "Integer",
    "MatMul",
    "Gemm",
    "Attention",
    "LSTM",
    "GRU",
    "RNN",
)
# Weights pass through these on their way to a product.
_PASSING = ("DequantizeLinear", "Identity", "Transpose", "Reshape")


def share_in(types: Collection[int], file: Path, case: ModelCase) -> float:
    """Of the work of the products with stored weights, the part whose weights have those types."""
    model = read_model(file)
    graph = model.proto.graph
    shapes = Shapes(model, {port.name: port.shape for port in case.inputs})
    counted = zip(graph.node, flops_by_node(model, shapes), strict=True)
    flops = {node.output[0]: count for node, count in counted}
    products = [(flops.get(node.output[0]), weights) for node, weights in _weighted(graph)]
    # Where a shape is not known, the weights' sizes are the nearest measure of the work.
    known = all(count for count, _ in products)
    work = [((count or 0) if known else math.prod(w.dims), w.data_type) for count, w in products]
    return sum(size for size, kind in work if kind in types) / max(1, sum(s for s, _ in work))


def _weighted(graph: Any) -> Iterator[tuple[Any, Any]]:
    """Each product that has stored weights, with them."""
    nodes = list(nodes_of(graph))
    graphs = (graph, *(inner for node in nodes for inner in subgraphs(node)))
    stored = {tensor.name: tensor for each in graphs for tensor in each.initializer}
    for node in nodes:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            stored[node.output[0]] = node.attribute[0].t
        elif node.op_type in _PASSING and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
        elif node.op_type.endswith(_PRODUCTS):
            operands = (node.input[_WEIGHTS.get(node.op_type, 1)], node.input[0])
            if name := next((name for name in operands if name in stored), None):
                yield node, stored[name]
