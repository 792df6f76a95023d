"""A training step of a graph: what it takes and gives, its work and its memory.

A step takes the graph's sources and then a cotangent for each of `seeded`. It returns the graph's
outputs and then the gradient of each of `trained`.
"""

import hashlib
from collections.abc import Set
from dataclasses import replace

from msgspec import structs

from flopwatt.graph.ir import Graph, GraphSource, Node, Tensor
from flopwatt.graph.work import ELEMENT_BYTES, count, flops, memory_needed
from flopwatt.schema.result import Work

# Other precisions are defined only for a forward pass.
PRECISIONS = ("fp32", "tf32", "fp16", "bf16")

# Ops grouped by what their backward pass reads. For any other op, it reads the operands.
_READ_THE_OTHER_OPERAND = frozenset({"matmul", "linear", "conv2d", "mul"})
_READ_THEIR_RESULT = frozenset({"relu", "sigmoid", "softmax"})
_VIEWS = frozenset({"reshape", "transpose"})
_READ_NOTHING = _VIEWS | {"add", "concat", "slice", "upsample", "global_avg_pool", "copy"}


def trained(graph: Graph) -> tuple[GraphSource, ...]:
    """The sources whose gradients a step computes."""
    return graph.weights or graph.inputs


def seeded(graph: Graph) -> tuple[Tensor, ...]:
    """The outputs that the backward pass starts from: those that depend on a trained source."""
    needing = _needing_gradients(graph)
    return tuple(tensor for tensor in graph.outputs if tensor in needing)


def cotangents(graph: Graph) -> tuple[GraphSource, ...]:
    """The gradient that arrives at each of `seeded`, as from a loss."""
    first = len(graph.sources) + len(graph.nodes)
    return tuple(
        GraphSource(Tensor(first + index, output.shape), f"cotangent {index}", False, 0.0, 1.0)
        for index, output in enumerate(seeded(graph))
    )


def with_cotangents(graph: Graph) -> Graph:
    """A graph whose sources are a step's operands."""
    return replace(graph, sources=(*graph.sources, *cotangents(graph)))


def results(graph: Graph) -> tuple[Tensor, ...]:
    """For each value that a step returns, the tensor whose shape and layout it has."""
    return (*graph.outputs, *(source.tensor for source in trained(graph)))


def step_fingerprint(graph: Graph, precision: str, ranks: int = 1) -> str:
    step = "train" if ranks == 1 else f"train on {ranks} ranks"
    return hashlib.sha256(f"{step} {graph.fingerprint(precision)}".encode()).hexdigest()[:16]


def step_work(graph: Graph, precision: str, ranks: int = 1) -> Work:
    """That of all the ranks, without their reduction.

    It adds to the bytes each cotangent, each gradient, and each saved value twice.
    """
    forward, needing = count(graph, precision), _needing_gradients(graph)
    moved = _ends(graph) + 2 * _saved(graph)
    return structs.replace(
        forward,
        flops=ranks * sum(flops(node) + _backward_flops(node, needing) for node in graph.nodes),
        bytes=ranks * ((forward.bytes or 0) + moved * ELEMENT_BYTES[precision]),
        items=ranks * forward.items,
        ranks=ranks,
    )


def step_memory(graph: Graph, precision: str, ranks: int = 1) -> int:
    """One rank's: that of inference, plus gradients, saved values and one op's working space."""
    inner = {node.output for node in graph.nodes} - set(graph.outputs)
    passing = max(sum(t.size for t in {*n.inputs, n.output} & inner) for n in graph.nodes)
    # A reduction gathers the gradients in buffers of its own.
    buckets = sum(source.tensor.size for source in graph.weights) if ranks > 1 else 0
    added = _ends(graph) + _saved(graph) + passing + buckets
    return memory_needed(graph, precision) + added * ELEMENT_BYTES[precision]


def _needing_gradients(graph: Graph) -> set[Tensor]:
    needing = {source.tensor for source in trained(graph)}
    for node in graph.nodes:
        if not needing.isdisjoint(node.inputs):
            needing.add(node.output)
    return needing


def _backward_flops(node: Node, needing: Set[Tensor]) -> int:
    needs = [tensor in needing for tensor in node.inputs]
    if node.op == "attention":
        q, k, v = needs
        # Two products forward and four back: for q, k, v and the scores. What a fused kernel
        # computes a second time is not counted.
        return flops(node) * (q + k + v + (q or k)) // 2
    return flops(node) * sum(needs[:2])


def _ends(graph: Graph) -> int:
    """The elements of the cotangents and the gradients."""
    return sum(source.tensor.size for source in (*cotangents(graph), *trained(graph)))


def _saved(graph: Graph) -> int:
    """The elements of the intermediate values that the backward pass reads."""
    needing = _needing_gradients(graph)
    owners: dict[Tensor, Tensor] = {}
    saved: set[Tensor] = set()
    for node in graph.nodes:
        if node.op in _VIEWS:
            owners[node.output] = owners.get(node.inputs[0], node.inputs[0])
        if node.output in needing:
            saved.update(owners.get(tensor, tensor) for tensor in _read_back(node, needing))
    resident = {*(owners.get(t, t) for t in graph.outputs), *(s.tensor for s in graph.sources)}
    return sum(tensor.size for tensor in saved - resident)


def _read_back(node: Node, needing: Set[Tensor]) -> tuple[Tensor, ...]:
    if node.op in _READ_THE_OTHER_OPERAND:
        a, b = node.inputs[:2]
        return tuple(read for read, other in ((a, b), (b, a)) if other in needing)
    if node.op in _READ_THEIR_RESULT:
        return (node.output,)
    if node.op == "attention":
        return (*node.inputs, node.output)
    return () if node.op in _READ_NOTHING else node.inputs
