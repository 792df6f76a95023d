"""Rewrites an exported graph so that its layers run on integer kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from flopwatt.backends.torch.modules import int8_kernels
from flopwatt.backends.torch.modules.int8_kernels import Range
from flopwatt.backends.torch.modules.int8_layers import (
    Layer,
    arguments,
    aten,
    constant,
    per_channel,
)

# The key in a kernel's `Node.meta` of the name of the layer that it computes.
LAYER = "int8_layer"
_BATCH_NORMS = (aten.batch_norm.default, aten._native_batch_norm_legit_no_training.default)
_RELUS = (aten.relu.default, aten.relu_.default)


def rewritten(
    module: GraphModule, layers: Sequence[Layer], ranges: Mapping[str, Range] | None
) -> GraphModule:
    """A module of flat inputs and outputs, which shares the weights that stay in floats.

    `ranges` are by the activation's name.
    """
    graph = Graph()
    copies: dict[Node, Node] = {}
    graph.output(graph.graph_copy(module.graph, copies))
    activation_of = {layer.node: layer.activation for layer in layers}
    # Each activation's bytes, which all the layers that read it share.
    rounded: dict[Node, Node] = {}
    for layer in layers:
        source, known = layer.activation, ranges or {}
        folded, chain = _with_batch_norm(module, layer)
        relu = _only_user(chain[-1], _RELUS)
        chain += [relu] if relu else []
        last = chain[-1]
        only_layers_read = all(activation_of.get(user) is last for user in last.users)
        output = known.get(last.name) if only_layers_read else None
        with graph.inserting_before(copies[layer.node]):
            if source not in rounded:
                rounder = int8_kernels.rounder(known.get(source.name))
                rounded[source] = graph.call_function(rounder, (copies[source],))
            kernel = int8_kernels.kernel(folded, "relu" if relu else "none", output)
            call = graph.call_function(kernel, (rounded[source],))
        call.meta[LAYER] = layer.node.name
        copies[last].replace_all_uses_with(call)
        for node in reversed(chain):
            graph.erase_node(copies[node])
        copies[last] = call
        if output:
            rounded[last] = call
    for node in reversed(graph.nodes):
        if not node.users and constant(module, node) is not None:
            graph.erase_node(node)
        elif node.target in (aten.view.default, aten._unsafe_view.default):
            # The kernels put channels last, which a view may not be able to take.
            node.target = aten.reshape.default
    return GraphModule(module, graph)


def _only_user(node: Node, ops: Sequence[object]) -> Node | None:
    users = list(node.users)
    return users[0] if len(users) == 1 and users[0].target in ops else None


def _with_batch_norm(module: GraphModule, layer: Layer) -> tuple[Layer, list[Node]]:
    """The layer with any batch norm that follows folded in, and the nodes that it then replaces."""
    alone = layer, [layer.node]
    norm = _only_user(layer.node, _BATCH_NORMS) if layer.geometry else None
    if norm is None or (given := arguments(norm)).get("training"):
        return alone
    # The decomposed op gives a tuple, whose first item is the result.
    items = [] if norm.target == aten.batch_norm.default else list(norm.users)
    defaults = {"running_mean": None, "running_var": None, "weight": 1.0, "bias": 0.0}
    values: list[Any] = [
        constant(module, given[name]) if given[name] else default
        for name, default in defaults.items()
    ]
    if any(value is None for value in values) or len(items) > 1:
        return alone
    mean, variance, gain, shift = values
    gain = gain * torch.rsqrt(variance + given["eps"])
    folded = replace(
        layer,
        weight=layer.weight
        * per_channel(torch.where(gain < 0, -1, 1).to(torch.int8), layer.weight),
        scales=layer.scales * gain.abs(),
        bias=((0.0 if layer.bias is None else layer.bias) - mean) * gain + shift,
    )
    return folded, [layer.node, norm, *items]
