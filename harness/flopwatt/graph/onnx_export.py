"""Writes a graph as an ONNX model, for every runtime that reads one."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, defs, helper, numpy_helper

from flopwatt.graph import onnx_int4
from flopwatt.graph.data import Array
from flopwatt.graph.int4 import Int4Weight
from flopwatt.graph.ir import Graph, Node, Tensor
from flopwatt.graph.onnx_decomposed import FUSED, visible_keys
from flopwatt.graph.onnx_int4 import MICROSOFT, STANDARD_OPSET, Int4Style

# The opsets: from the first where ReduceMean takes axes as an input, to the first with Attention.
OPSETS = range(18, 24)
# Protobuf cannot write 2 GiB; this leaves room for the nodes.
EMBED_LIMIT = 2**31 - 2**26
# Shorter rows are gathered more slowly than one thread copies them all.
_LONG_ROW = 1024

ELEMENT_TYPES: dict[str, int] = {
    "fp32": TensorProto.FLOAT,
    "tf32": TensorProto.FLOAT,
    "fp16": TensorProto.FLOAT16,
    "bf16": TensorProto.BFLOAT16,
    "fp64": TensorProto.DOUBLE,
}


@dataclass(frozen=True)
class Export:
    """A serialised model, and the weights that did not fit in it, by name."""

    model: bytes
    detached: Mapping[str, Array]
    opset: int


def name_of(tensor: Tensor) -> str:
    """A tensor's name in the model. Users' names are not used, since they may repeat."""
    return f"t{tensor.id}"


def export(
    graph: Graph,
    data: Mapping[Tensor, Array],
    precision: str,
    *,
    detach_as: Literal["external", "input"] = "external",
    fold_groups: bool = False,
    copy_rows: bool = False,
    decompose: Collection[str] = (),
    opset: int | None = None,
    packed: Mapping[Tensor, Int4Weight] | None = None,
    int4: Int4Style | None = None,
) -> Export:
    """The model, with the graph's inputs as inputs and its weights as initializers.

    Weights past `EMBED_LIMIT` bytes are declared as external initializers or as further inputs,
    and the caller hands them to the runtime from memory. `fold_groups` is for a runtime that would
    copy keys and values for each query head: unmasked heads that share them become one longer head.
    `copy_rows` is for one that gathers all the rows of a tensor faster than it copies the whole.
    The ops of `FUSED` that are in `decompose` are written as several simple ones.
    `opset` defaults to the lowest that holds the model's ops in its precision.
    The `packed` weights are written in the style `int4`, and `precision` is that of all the rest.
    """
    writer = Writer(precision, fold_groups)
    writer.copy_rows, writer.packed, writer.int4 = copy_rows, packed or {}, int4 or Int4Style()
    for tensor in (source.tensor for source in graph.weights):
        if tensor not in writer.packed:
            writer.weights[name_of(tensor)] = data[tensor].astype(writer.dtype, copy=False)
    for node in graph.nodes:
        writer.lower(node, decomposed=node.op in decompose)
    inputs = [writer.declare(source.tensor) for source in graph.inputs]
    detached: dict[str, Array] = {}
    codes = (each for each in writer.initializers if each.data_type == TensorProto.INT4)
    room = EMBED_LIMIT - sum(len(each.raw_data) for each in codes)
    for name, value in sorted(writer.weights.items(), key=lambda pair: pair[1].nbytes):
        room -= value.nbytes
        if room >= 0:
            writer.initializers.append(numpy_helper.from_array(value, name))
            continue
        detached[name] = value
        element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
        if detach_as == "input":
            inputs.append(helper.make_tensor_value_info(name, element_type, value.shape))
        else:
            external = TensorProto(name=name, data_type=element_type, dims=value.shape)
            external.data_location = TensorProto.EXTERNAL
            external.external_data.add(key="location", value=name)
            writer.initializers.append(external)
    outputs = [writer.declare(tensor) for tensor in graph.outputs]
    op_types = {node.op_type for node in writer.nodes}
    opset = opset or _lowest_opset(op_types, writer.element_type)
    if "DequantizeLinear" in op_types:
        opset = max(opset, STANDARD_OPSET)
    # Use the opset's own IR version, since runtimes may not yet accept the newest.
    model = helper.make_model_gen_version(
        helper.make_graph(writer.nodes, "flopwatt", inputs, outputs),
        opset_imports=[helper.make_opsetid("", opset)],
        producer_name="flopwatt",
    )
    if "MatMulNBits" in op_types:
        model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    model.graph.initializer.extend(writer.initializers)
    return Export(model.SerializeToString(), detached, opset)


def _lowest_opset(op_types: Collection[str], element_type: int) -> int:
    """Providers lag behind the standard: CUDA's has MaxPool only up to opset 21."""
    wanted = f"tensor({TensorProto.DataType.Name(element_type).lower()})"

    def takes(op_type: str, opset: int) -> bool:
        return defs.has(op_type, opset) and any(
            wanted in types.allowed_type_strs
            for types in defs.get_schema(op_type, opset).type_constraints
        )

    # An op that takes the type in no opset is used on other types, as Range is.
    firsts = (next((n for n in OPSETS if takes(op, n)), OPSETS[0]) for op in op_types)
    return max(firsts)


class Writer:
    """Collects nodes and constants. Values are passed around by name."""

    def __init__(self, precision: str, fold_groups: bool) -> None:
        self.fold_groups = fold_groups
        self.copy_rows = False
        self.packed: Mapping[Tensor, Int4Weight] = {}
        self.int4 = Int4Style()
        self.element_type = ELEMENT_TYPES[precision]
        self.dtype = helper.tensor_dtype_to_np_dtype(self.element_type)
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        # The constants that may be too large to go inside the model, by name.
        self.weights: dict[str, Array] = {}

    def declare(self, tensor: Tensor) -> ValueInfoProto:
        return helper.make_tensor_value_info(name_of(tensor), self.element_type, tensor.shape)

    def lower(self, node: Node, *, decomposed: bool) -> None:
        write = FUSED[node.op].decompose if decomposed else OPS[node.op]
        write(self, node, *map(name_of, node.inputs))
        self.nodes[-1].output[0] = name_of(node.output)

    def op(self, op_type: str, *inputs: str, **attrs: Any) -> str:
        name = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, **attrs))
        return f"{name}_out"

    def constant(self, value: float | Sequence[float], dtype: Any = np.int64) -> str:
        name = f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name


def _linear(w: Writer, node: Node, x: str, weight: str, *bias: str) -> str:
    if (packed := w.packed.get(node.inputs[1])) is not None:
        product = onnx_int4.product(w, x, weight, packed.codes, packed.scales)
        return w.op("Add", product, *bias) if bias else product
    if len(node.output.shape) == 2:
        return w.op("Gemm", x, weight, *bias, transB=1)
    # Gemm takes only matrices. The reshapes move no data, and the weight is not transposed.
    rows = w.op("Reshape", x, w.constant([-1, node.inputs[0].shape[-1]]))
    product = w.op("Gemm", rows, weight, *bias, transB=1)
    return w.op("Reshape", product, w.constant(node.output.shape))


def _attention(w: Writer, node: Node, q: str, k: str, v: str) -> str:
    (batch, heads, q_len, dim), (_, kv_heads, kv_len, _) = (t.shape for t in node.inputs[:2])
    # A lone query is the last one, and sees every key.
    if not node.attrs["causal"] or q_len == 1:
        if w.fold_groups and heads > kv_heads:
            folded = w.op("Reshape", q, w.constant([batch, kv_heads, -1, dim]))
            return w.op("Reshape", w.op("Attention", folded, k, v), w.constant(node.output.shape))
        return w.op("Attention", q, k, v)
    if q_len == kv_len:
        return w.op("Attention", q, k, v, is_causal=1)
    # `is_causal` aligns top-left.
    return w.op("Attention", q, k, v, visible_keys(w, q_len, kv_len))


def _window(node: Node, kernel: Sequence[int]) -> dict[str, Sequence[int]]:
    stride, padding = node.attrs["stride"], node.attrs["padding"]
    return {"kernel_shape": kernel, "strides": [stride] * 2, "pads": [padding] * 4}


def _conv2d(w: Writer, node: Node, *inputs: str) -> str:
    window = _window(node, node.inputs[1].shape[2:])
    return w.op("Conv", *inputs, group=node.attrs["groups"], **window)


def _upsample(w: Writer, node: Node, x: str) -> str:
    scale = node.attrs["scale"]
    scales = w.constant([1, 1, scale, scale], np.float32)
    # The runtimes' fast paths match on these modes.
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return w.op("Resize", x, "", scales, mode="nearest", **modes)


def _slice(w: Writer, node: Node, x: str) -> str:
    return w.op("Slice", x, *(w.constant([node.attrs[key]]) for key in ("start", "stop", "axis")))


def _copy(w: Writer, node: Node, x: str) -> str:
    rows = node.output.shape[0]
    if w.copy_rows and node.output.size // rows >= _LONG_ROW:
        return w.op("Gather", x, w.constant(range(rows)))
    return w.op("Identity", x)


def _add_scaled(w: Writer, node: Node, a: str, b: str) -> str:
    return w.op("Add", a, w.op("Mul", b, w.constant(node.attrs["scale"], w.dtype)))


def _plain(op_type: str, **attrs: Any) -> Callable[..., str]:
    return lambda w, node, *inputs: w.op(op_type, *inputs, **attrs)


def _norm(op_type: str) -> Callable[..., str]:
    return lambda w, node, *inputs: w.op(op_type, *inputs, epsilon=float(node.attrs["eps"]))


# The last ONNX node that each entry adds gives the result.
OPS: dict[str, Callable[..., str]] = {
    "matmul": _plain("MatMul"),
    "linear": _linear,
    "attention": _attention,
    "conv2d": _conv2d,
    "max_pool": lambda w, n, x: w.op("MaxPool", x, **_window(n, [n.attrs["kernel"]] * 2)),
    "global_avg_pool": lambda w, n, x: w.op("Flatten", w.op("GlobalAveragePool", x)),
    "upsample": _upsample,
    "add": _plain("Add"),
    "mul": _plain("Mul"),
    "add_scaled": _add_scaled,
    "copy": _copy,
    "relu": _plain("Relu"),
    "sigmoid": _plain("Sigmoid"),
    "silu": lambda w, n, x: w.op("Mul", x, w.op("Sigmoid", x)),
    "gelu": _plain("Gelu"),
    "softmax": _plain("Softmax", axis=-1),
    "layernorm": _norm("LayerNormalization"),
    "rmsnorm": _norm("RMSNormalization"),
    "concat": lambda w, n, *parts: w.op("Concat", *parts, axis=n.attrs["axis"]),
    "slice": _slice,
    "reshape": lambda w, n, x: w.op("Reshape", x, w.constant(n.attrs["shape"])),
    "transpose": lambda w, n, x: w.op("Transpose", x, perm=n.attrs["axes"]),
}
