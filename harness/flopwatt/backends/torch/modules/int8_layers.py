"""Finds the layers of an exported graph that integer kernels can run, and rounds their weights."""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

aten = torch.ops.aten

# Without VNNI, x86 kernels add pairs of products in 16 bits, and 2 x 255 x 64 just fits. The bit
# is taken from the weights, since a transformer's activations need all eight.
_LARGEST_WEIGHT = 64
_CONVOLUTIONS = frozenset(
    {aten.conv1d.default, aten.conv2d.default, aten.conv3d.default, aten.convolution.default}
    | {aten.conv1d.padding, aten.conv2d.padding, aten.conv3d.padding}
)
# The names of each product's activation, weight and bias. These weights are (inputs, outputs).
_PRODUCTS: dict[object, tuple[str, str, str]] = {
    aten.addmm.default: ("mat1", "mat2", "self"),
    aten.mm.default: ("self", "mat2", ""),
    aten.matmul.default: ("self", "other", ""),
}
# What lies between a parameter and its layer, in attention's packed weights for example.
_REARRANGEMENTS = frozenset(
    {aten.t, aten.permute, aten.transpose, aten.numpy_T, aten.view, aten.reshape, aten.slice}
    | {aten.split, aten.split_with_sizes, aten.chunk, operator.getitem}
)


@dataclass(frozen=True, kw_only=True)
class Layer:
    """A convolution or matrix product whose weight and bias are constants."""

    node: Node
    activation: Node
    # In int8, with output channels first, and the scale of each channel.
    weight: torch.Tensor
    scales: torch.Tensor
    bias: torch.Tensor | None
    # A convolution's stride, padding, dilation and groups. None for a matrix product.
    geometry: tuple[list[int], list[int], list[int], int] | None


def layers_of(module: GraphModule) -> list[Layer]:
    return [layer for node in module.graph.nodes if (layer := _layer(module, node))]


def arguments(node: Node) -> dict[str, Any]:
    """An aten call's arguments by name, with their defaults."""
    declared = node.target._schema.arguments  # type: ignore[union-attr]
    given = dict(zip((argument.name for argument in declared), node.args, strict=False))
    return {argument.name: argument.default_value for argument in declared} | given | node.kwargs


def constant(module: GraphModule, node: Any) -> Any:
    """The value of a parameter or buffer, or of a rearrangement of one. Otherwise None."""
    if not isinstance(node, Node):
        return None
    if node.op == "get_attr":
        return operator.attrgetter(str(node.target))(module)
    op: Any = getattr(node.target, "overloadpacket", node.target)
    if op not in _REARRANGEMENTS or len(node.all_input_nodes) != 1:
        return None
    value = constant(module, node.args[0])
    return None if value is None else op(value, *node.args[1:], **node.kwargs)


def per_channel(values: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return values.reshape(-1, *[1] * (weight.ndim - 1))


def _layer(module: GraphModule, node: Node) -> Layer | None:
    convolves = node.target in _CONVOLUTIONS
    if not (convolves or node.target in _PRODUCTS or node.target == aten.linear.default):
        return None
    given = arguments(node)
    activation, weight_node, bias_node = map(
        given.get, _PRODUCTS.get(node.target, ("input", "weight", "bias"))
    )
    weight, bias = constant(module, weight_node), constant(module, bias_node)
    if weight is None or weight.dtype != torch.float32 or (bias is None) != (bias_node is None):
        return None
    if not convolves and (weight.ndim != 2 or given.get("alpha", 1) != 1):
        return None
    if node.target in _PRODUCTS:
        weight = weight.T
    if bias is not None and (bias.shape != weight.shape[:1] or given.get("beta", 1) != 1):
        return None
    geometry = _geometry(given, weight) if convolves else None
    if convolves and geometry is None:
        return None
    scales = weight.flatten(1).abs().amax(1).clamp_min(1e-20) / _LARGEST_WEIGHT
    rounded = (weight / per_channel(scales, weight)).round_().to(torch.int8).contiguous()
    assert isinstance(activation, Node)
    return Layer(
        node=node,
        activation=activation,
        weight=rounded,
        scales=scales,
        bias=bias,
        geometry=geometry,
    )


def _geometry(
    given: dict[str, Any], weight: torch.Tensor
) -> tuple[list[int], list[int], list[int], int] | None:
    """None where the kernels cannot do it: transposed, without a batch, or padded unevenly."""
    if given.get("transposed") or given["input"].meta["val"].ndim != weight.ndim:
        return None

    def each(values: list[int]) -> list[int]:
        return list(values) * ((weight.ndim - 2) // len(values))

    dilation, padding = each(given["dilation"]), given["padding"]
    if padding == "same":
        spans = [step * (side - 1) for step, side in zip(dilation, weight.shape[2:], strict=True)]
        if any(span % 2 for span in spans):
            return None
        padding = [span // 2 for span in spans]
    padding = [0] if padding == "valid" else padding
    return each(given["stride"]), each(padding), dilation, given["groups"]
