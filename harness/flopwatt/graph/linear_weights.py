"""Which weights of a graph can be stored in a special form. It needs no data."""

from dataclasses import replace

from flopwatt.graph.elements import Element
from flopwatt.graph.ir import Graph, GraphSource

INT4 = "int4"
DEFAULT_GROUP = 32


def linear_weights(graph: Graph) -> tuple[GraphSource, ...]:
    """The weights that are the matrix of `linear` ops, and that nothing else reads."""
    read_otherwise = {
        tensor
        for node in graph.nodes
        for place, tensor in enumerate(node.inputs)
        if (node.op, place) != ("linear", 1)
    }
    return tuple(source for source in graph.weights if source.tensor not in read_otherwise)


def op_left_out(graph: Graph) -> str | None:
    """The first op that multiplies by a weight which is not among the `linear_weights`."""
    chosen = linear_weights(graph)
    others = {source.tensor for source in graph.weights if source not in chosen}
    for node in graph.nodes:
        # A weight that is transposed, masked or joined to another is still a weight.
        if others.issuperset(node.inputs):
            others.add(node.output)
    products = (node for node in graph.nodes if node.op in ("conv2d", "matmul", "linear"))
    return next((node.op for node in products if not others.isdisjoint(node.inputs[:2])), None)


def with_element(graph: Graph, element: Element) -> Graph:
    """The graph with that element in each of its `linear_weights`."""
    chosen = linear_weights(graph)
    sources = (replace(s, element=element) if s in chosen else s for s in graph.sources)
    return replace(graph, sources=tuple(sources))


def with_int4(graph: Graph, group: int = DEFAULT_GROUP) -> Graph:
    return with_element(graph, Element.named(INT4, group=group))


def int4_weights(graph: Graph) -> tuple[GraphSource, ...]:
    return tuple(s for s in graph.weights if s.element and s.element.name == INT4)


def sparse_weights(graph: Graph) -> tuple[GraphSource, ...]:
    return tuple(s for s in graph.weights if s.element and s.element.sparsity)
