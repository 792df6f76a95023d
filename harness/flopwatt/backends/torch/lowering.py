"""Chooses each node's fastest form, and each source's memory layout."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from flopwatt.backends.base import Unsupported
from flopwatt.backends.self_registered import TORCH_OWN
from flopwatt.backends.torch import int4, int4_graphs, onednn, sparse
from flopwatt.backends.torch.ops import IN_PLACE, OPS, TAKE_OUT, VIEWS
from flopwatt.graph.ir import Graph, Node, Tensor
from flopwatt.graph.linear_weights import sparse_weights
from flopwatt.graph.program import Step, straight_line

_IMAGE_OPS = frozenset({"conv2d", "max_pool", "global_avg_pool", "upsample"})
_KEEP_LAYOUT = frozenset({*IN_PLACE, "concat", "slice"})


def lower(
    graph: Graph, values: Mapping[Tensor, Any], *, for_compiler: bool = False
) -> tuple[Step, list[Any]]:
    """The graph as a function, and `values` as its operands, which it never changes.

    A value is a tensor, or for a weight in int4 an `int4.Packed`. A 2:4 weight is compressed.
    A compiler gets plain calls: it plans memory itself, and its code must serve other operands.
    """
    lowering = _Lowering(graph, values, for_compiler)
    program = straight_line(graph, lowering.step)
    return program, [lowering.laid_out(source.tensor) for source in graph.sources]


class _Lowering:
    def __init__(self, graph: Graph, values: Mapping[Tensor, Any], plain: bool) -> None:
        self._plain = plain
        self._values = values
        self._outputs = graph.outputs
        self._int4 = {tensor for tensor, value in values.items() if isinstance(value, int4.Packed)}
        self._sparse = {source.tensor for source in sparse_weights(graph)}
        first = next(values[s.tensor] for s in graph.sources if s.tensor not in self._int4)
        self._dtype, self._device = first.dtype, first.device
        # A plugin may have no layout but the plain one, as Ascend's has not.
        self._any_layout = self._device.type in TORCH_OWN
        self._writers = {node.output: node for node in graph.nodes}
        self._readers: dict[Tensor, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for tensor in node.inputs:
                self._readers[tensor].append(node)
        weights = {source.tensor for source in graph.weights} - self._int4 - self._sparse
        layers = [n for n in graph.nodes if n.op in onednn.LAYERS and n.inputs[1] in weights]
        packs = not plain and onednn.packs(self._dtype, self._device)
        # For the result of each packed layer, the activation that it takes over.
        self._packed = {node.output: self._activation(node) for node in layers if packs}
        self._images: set[Tensor] = set()
        for node in reversed(graph.nodes):
            if node.op in _IMAGE_OPS:
                self._images.update(node.inputs[: 1 if node.output in self._packed else 2])
            elif node.op in _KEEP_LAYOUT and node.output in self._images:
                self._images.update(t for t in node.inputs if len(t.shape) == 4)

    def laid_out(self, source: Tensor) -> Any:
        value = self._values[source]
        if source in self._images and self._any_layout:
            return value.contiguous(memory_format=torch.channels_last)
        return value

    def step(self, node: Node) -> Step:
        if node.op not in OPS:
            raise Unsupported(f"the torch backend has no op {node.op!r}")
        if node.op == "linear" and node.inputs[1] in self._int4:
            weight, bare = self._values[node.inputs[1]], node.inputs[0] not in self._writers
            return int4_graphs.layer(node, weight, self._dtype, bare=bare)
        if node.op == "linear" and node.inputs[1] in self._sparse:
            return sparse.layer(node, self._values[node.inputs[1]])
        if node.output in self._packed:
            return onednn.layer(node, self._values[node.inputs[1]], self._packed[node.output])
        if self._packed.get(node.inputs[0]):
            return lambda activated: activated
        if in_place := self._in_place(node):
            return in_place
        call = OPS[node.op](node, self._dtype, self._device)
        return self._as_output(node, call) if node.output in self._outputs else call

    def _activation(self, layer: Node) -> str | None:
        readers = self._readers[layer.output]
        alone = len(readers) == 1 and layer.output not in self._outputs
        return readers[0].op if alone and readers[0].op in onednn.ACTIVATIONS else None

    def _in_place(self, node: Node) -> Step | None:
        call = IN_PLACE.get(node.op)
        if call is None or self._plain:
            return None
        if self._may_overwrite(node, node.inputs[0]):
            return call
        if self._may_overwrite(node, node.inputs[-1]):
            return lambda a, b: call(b, a)
        return None

    def _may_overwrite(self, node: Node, operand: Tensor) -> bool:
        """Whether `operand` owns its memory, fits the result, and is seen by nothing later."""
        writer, readers = self._writers.get(operand), self._readers[operand]
        return (
            writer is not None
            and all(other.op not in VIEWS for other in (writer, *readers))
            and operand.shape == node.output.shape
            and readers[-1] is node
            and operand not in self._outputs
        )

    def _views_a_source(self, node: Node) -> bool:
        writer = self._writers.get(node.inputs[0])
        return writer is None or (writer.op in VIEWS and self._views_a_source(writer))

    def _as_output(self, node: Node, call: Step) -> Step:
        # A view moves no data, and so would be timed as free.
        if node.op == "slice" or (node.op in VIEWS and self._views_a_source(node)):
            return lambda x: call(x).clone(memory_format=torch.contiguous_format)
        if node.op == "transpose":
            return lambda x: call(x).contiguous()
        if node.op == "copy" and not self._plain:
            return torch.empty(node.output.shape, dtype=self._dtype, device=self._device).copy_
        if node.op in TAKE_OUT and not self._plain:
            # The first call sizes an empty tensor, in the layout that suits the operands.
            shape = (0,) if self._any_layout else node.output.shape
            return partial(call, out=torch.empty(shape, dtype=self._dtype, device=self._device))
        return call
