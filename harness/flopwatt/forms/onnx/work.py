"""What one call of a model does, by the rule of the built-in workloads."""

import math
from typing import Any

from onnx import defs, helper

from flopwatt.forms.onnx.shapes import Shapes
from flopwatt.graph.onnx_reading import ModelFile, domain_of, nodes_of, subgraphs, tensors_of
from flopwatt.schema.result import Work

# The position of the second operand.
_PRODUCTS = {"MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3, "Gemm": 1}
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3, "ConvTranspose": 1}
_COUNTED = {*_PRODUCTS, *_CONVOLUTIONS, "Attention"}
# Standard operators with products that are not counted.
_UNCOUNTED = {"LSTM", "GRU", "RNN", "Einsum", "DeformConv", "DFT", "STFT", "Det"}


def flops_by_node(model: ModelFile, shapes: Shapes) -> list[int | None]:
    return [_flops(node, shapes) for node in model.proto.graph.node]


def count(model: ModelFile, shapes: Shapes, items: int) -> Work:
    """Bytes are each input and weight read once, and each output written once."""
    graph, flops = model.proto.graph, flops_by_node(model, shapes)
    ports = [port.name for port in (*model.inputs, *graph.output)]
    known = all(shapes.of(name) is not None for name in ports)
    return Work(
        flops=None if None in flops else sum(filter(None, flops)),
        bytes=_traffic(model, shapes) + sum(map(shapes.bytes_of, ports)) if known else None,
        items=items,
        parameters=sum(math.prod(tensor.dims) for tensor in tensors_of(graph)),
    )


def weight_bytes(model: ModelFile) -> int:
    return sum(file.stat().st_size for file in (model.path, *model.external))


def memory_needed(model: ModelFile, shapes: Shapes) -> int:
    """The weights, the inputs, and the values around the largest node."""
    around = (sum(map(shapes.bytes_of, (*n.input, *n.output))) for n in model.proto.graph.node)
    inputs = sum(shapes.bytes_of(port.name) for port in model.inputs)
    return weight_bytes(model) + inputs + max(around, default=0)


def _traffic(model: ModelFile, shapes: Shapes) -> int:
    """Of a table, only the rows that are looked up are read."""
    graph = model.proto.graph
    read = {tensor.name: 0 for tensor in graph.initializer}
    read |= {node.output[0]: 0 for node in graph.node if node.op_type == "Constant"}
    for node in nodes_of(graph):
        for position, name in enumerate(node.input):
            if name in read:
                looked_up = node.op_type == "Gather" and position == 0
                read[name] += shapes.bytes_of(node.output[0] if looked_up else name)
    return sum(min(size, shapes.bytes_of(name)) for name, size in read.items())


def _hides_work(node: Any) -> bool:
    return bool(domain_of(node)) or not defs.has(node.op_type) or node.op_type in _UNCOUNTED


def _flops(node: Any, shapes: Shapes) -> int | None:
    inner = [each for graph in subgraphs(node) for each in nodes_of(graph)]
    if _hides_work(node) or any(_hides_work(each) or each.op_type in _COUNTED for each in inner):
        return None
    op = node.op_type
    if op not in _COUNTED:
        return 0
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    if op == "Attention":
        return _attention(node, shapes, attributes)
    position = (_PRODUCTS | _CONVOLUTIONS)[op]
    if len(node.input) <= position:
        return None
    first, second, output = map(shapes.of, (node.input[0], node.input[position], node.output[0]))
    if not first or not second or output is None:
        return None
    if op in _CONVOLUTIONS:
        return 2 * math.prod(first if op == "ConvTranspose" else output) * math.prod(second[1:])
    return 2 * math.prod(output) * first[0 if attributes.get("transA") else -1]


def _attention(node: Any, shapes: Shapes, attributes: dict[str, Any]) -> int | None:
    query, key, output = map(shapes.of, (*node.input[:2], node.output[0]))
    past = shapes.of(node.input[4]) if len(node.input) > 4 and node.input[4] else (0, 0)
    if not query or not key or not output or not past:
        return None
    queries, keys = query[-2], key[-2] + past[-2]
    twice_seen = 2 * keys
    if attributes.get("is_causal"):
        if key[-2] != queries:
            return None
        # The mean of the keys before the first query and all of them.
        twice_seen -= queries
    return (math.prod(query) + math.prod(output)) * twice_seen
