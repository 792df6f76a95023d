"""Writes an int8 graph as ONNX: float ops between quantise and dequantise pairs (QDQ).

Runtimes fuse each op with the pairs around it into one integer kernel. Inputs and outputs are
integers, so a call converts nothing from or to floating point.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from flopwatt.graph.data import Array, aligned_empty
from flopwatt.graph.ir import Graph, Node, Tensor
from flopwatt.graph.onnx_export import OPS, Writer, name_of
from flopwatt.graph.quantizable import PRODUCTS
from flopwatt.graph.quantize import Grid, QuantizedConstant, Ranges, constants_of, grids_of

# The newest opset whose QuantizeLinear every provider can fuse.
OPSET = 17


@dataclass(frozen=True, kw_only=True)
class Int8Style:
    """What a runtime needs in order to fuse. The weights and the calibration are the same."""

    # Activations are signed and centred on zero, and biases are floats, as TensorRT demands.
    signed: bool = False
    # It applies SiLU to a convolution's sums, so pairs between the two would only be in the way.
    fuses_silu: bool = False
    # It has a kernel for MatMulInteger.
    integer_matmul: bool = False
    # Its products of unsigned and signed bytes overflow, unless one of them keeps to 7 bits.
    saturates: bool = False


@dataclass(frozen=True)
class Int8Export:
    """A serialised model, its inputs, and buffers for its outputs."""

    model: bytes
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]
    # None for an output that holds plain numbers.
    grids: Sequence[Grid | None]

    def decode(self, outputs: Sequence[Array]) -> list[Array]:
        pairs = zip(self.grids, outputs, strict=True)
        return [output if grid is None else grid.decode(output) for grid, output in pairs]


def export_int8(
    graph: Graph, data: Mapping[Tensor, Array], ranges: Ranges | None, layout: Int8Style
) -> Int8Export:
    """With `ranges`, `data` is fp32. Without, the graph is one product of two int8 matrices."""
    if ranges is None:
        return _product(graph, data, layout)
    grids = grids_of(graph, ranges, signed=layout.signed)
    w = _QdqWriter(layout)
    inputs = {name_of(s.tensor): grids[s.tensor].encode(data[s.tensor]) for s in graph.inputs}
    values = {s.tensor: w.dequantize(name_of(s.tensor), grids[s.tensor]) for s in graph.inputs}
    fused = _fused(graph, layout)
    for node in graph.nodes:
        first, grid = node.inputs[0], grids[node.output]
        operands = [values[tensor] for tensor in node.inputs if tensor in grids]
        if node.op in PRODUCTS:
            operands += map(w.coded, constants_of(node, data, grids[first]))
        value = w.apply(node, operands, grids[first], grid)
        if node.output not in fused:
            value = w.dequantize(w.quantize(value, grid, name_of(node.output)), grid)
        values[node.output] = value
    outputs = {name_of(t): aligned_empty(t.shape, grids[t].dtype) for t in graph.outputs}
    return Int8Export(w.finish(inputs, outputs), inputs, outputs, [grids[t] for t in graph.outputs])


def _fused(graph: Graph, layout: Int8Style) -> set[Tensor]:
    """The sums that go straight into an activation, within one kernel."""
    readers = Counter([*graph.outputs, *(t for node in graph.nodes for t in node.inputs)])
    sums = {node.output for node in graph.nodes if node.op in PRODUCTS or node.op == "add"}
    activations = ("relu", "silu") if layout.fuses_silu else ("relu",)
    activated = (node.inputs[0] for node in graph.nodes if node.op in activations)
    return {tensor for tensor in activated if tensor in sums and readers[tensor] == 1}


def _product(graph: Graph, data: Mapping[Tensor, Array], layout: Int8Style) -> Int8Export:
    (node,) = graph.nodes
    w = _QdqWriter(layout)
    a, b = (data[tensor] for tensor in node.inputs)
    # A linear layer's weight is a constant, which the runtime packs once.
    linear = graph.is_linear
    if layout.integer_matmul:
        # x86 multiplies unsigned by signed bytes; two signed operands take a slow, portable path.
        a, b = _unsigned(a), _unsigned(b) if layout.saturates else b
        zeros = (w.constant(128 if x.dtype == np.uint8 else 0, x.dtype) for x in (a, b))
        product = w.op("MatMulInteger", "a", w.array(b.T) if linear else "b", *zeros)
    else:
        # The scales cancel. OpenVINO looks for integer kernels only in a model that quantises, and
        # then drops this pair, which changes no value. Without it the product is exact, in fp32.
        left, right = Grid(2, 0, signed=True), Grid(0.5, 0, signed=True)
        first = w.dequantize("a", left)
        first = first if layout.saturates else w.pair(first, left)
        product = OPS[node.op](w, node, first, w.dequantize(w.array(b) if linear else "b", right))
    dtype = np.dtype(np.int32 if layout.integer_matmul else np.float32)
    inputs = {"a": a} if linear else {"a": a, "b": b}
    outputs = {product: aligned_empty(node.output.shape, dtype)}
    return Int8Export(w.finish(inputs, outputs), inputs, outputs, [None])


def _unsigned(codes: Array) -> Array:
    """The same values, with their zero at 128."""
    shifted = aligned_empty(codes.shape, np.dtype(np.uint8))
    np.bitwise_xor(codes.view(np.uint8), 128, out=shifted)
    return shifted


class _QdqWriter(Writer):
    def __init__(self, layout: Int8Style) -> None:
        super().__init__("fp32", fold_groups=False)
        self.layout = layout

    def quantize(self, value: str, grid: Grid, name: str | None = None) -> str:
        self.op("QuantizeLinear", value, *self._parameters(grid))
        made = self.nodes[-1].output
        made[0] = name or made[0]
        return str(made[0])

    def dequantize(self, codes: str, grid: Grid) -> str:
        return self.op("DequantizeLinear", codes, *self._parameters(grid))

    def pair(self, value: str, grid: Grid) -> str:
        return self.dequantize(self.quantize(value, grid), grid)

    def coded(self, constant: QuantizedConstant) -> str:
        codes, scales = constant
        if self.layout.signed and codes.dtype == np.int32:
            return self.array(constant.decode().astype(np.float32))
        operands = codes, scales, np.zeros(len(scales), codes.dtype)
        return self.op("DequantizeLinear", *map(self.array, operands), axis=0)

    def apply(self, node: Node, operands: Sequence[str], before: Grid, after: Grid) -> str:
        """An op that is several in ONNX needs pairs between them too."""
        x, *rest = operands
        if node.op == "silu" and not self.layout.fuses_silu:
            gate = self.pair(self.op("Sigmoid", x), Grid.over(0, 1, signed=before.signed))
            return self.op("Mul", x, gate)
        if node.op == "global_avg_pool":
            return self._reshape(self.pair(self.op("GlobalAveragePool", x), after), node)
        if node.op == "linear" and len(node.output.shape) != 2:
            rows = self.op("Reshape", x, self.constant([-1, node.inputs[0].shape[-1]]))
            product = self.op("Gemm", self.pair(rows, before), *rest, transB=1)
            return self._reshape(self.pair(product, after), node)
        return OPS[node.op](self, node, *operands)

    def finish(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> bytes:
        needed = {*outputs, *(name for node in self.nodes for name in node.input)}
        nodes = [node for node in self.nodes if node.output[0] in needed]
        read = {name for node in nodes for name in node.input}
        constants: list[TensorProto] = [t for t in self.initializers if t.name in read]
        graph = helper.make_graph(nodes, "flopwatt", _declare(inputs), _declare(outputs), constants)
        model = helper.make_model_gen_version(
            graph, opset_imports=[helper.make_opsetid("", OPSET)], producer_name="flopwatt"
        )
        return bytes(model.SerializeToString())

    def _reshape(self, value: str, node: Node) -> str:
        return self.op("Reshape", value, self.constant(node.output.shape))

    def _parameters(self, grid: Grid) -> tuple[str, str]:
        return self.constant(grid.scale, np.float32), self.constant(grid.zero, grid.dtype)

    def array(self, array: Any) -> str:
        return self.constant(array, array.dtype)


def _declare(arrays: Mapping[str, Array]) -> list[Any]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in arrays.items()
    ]
