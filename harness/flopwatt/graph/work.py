"""What one call of a graph does, and the memory that it takes. Nothing here allocates."""

from flopwatt.graph.elements import Elements, stored, supplied
from flopwatt.graph.ir import Graph, Node
from flopwatt.graph.linear_weights import sparse_weights
from flopwatt.schema.precision import BITS, PRECISIONS, TWO_OF_FOUR
from flopwatt.schema.result import Work

ELEMENT_BYTES = {name: BITS[name] // 8 for name in PRECISIONS}


def count(graph: Graph, precision: str) -> Work:
    """Bytes are each source read once and each output written once."""
    return Work(
        flops=sum(flops(node) for node in graph.nodes),
        bytes=_resident(graph, stored(graph, precision)),
        items=graph.items,
        unit=graph.unit,
        parameters=sum(source.tensor.size for source in graph.weights),
        sparsity=TWO_OF_FOUR if sparse_weights(graph) else None,
        group_size=next((s.element.group for s in graph.weights if s.element), None),
        is_linear=graph.is_linear,
    )


def flops(node: Node) -> int:
    """A multiply-add is two FLOPs. Only products, attention and convolution count."""
    match node.op:
        case "matmul" | "linear":
            return 2 * node.output.size * node.inputs[0].shape[-1]
        case "conv2d":
            weight = node.inputs[1]
            return 2 * node.output.size * (weight.size // weight.shape[0])
        case "attention":
            q_len, kv_len = node.inputs[0].shape[2], node.inputs[1].shape[2]
            # Under a mask, the mean of the keys before the first query and all of them, as
            # FlashAttention counts.
            first = kv_len - q_len if node.attrs["causal"] else kv_len
            return 2 * node.output.size * (first + kv_len)
        case _:
            return 0


def memory_needed(graph: Graph, precision: str) -> int:
    """The bytes of the sources, the outputs and the most intermediate values alive at once."""
    last_use = {tensor: node.output for node in graph.nodes for tensor in node.inputs}
    kept = {*graph.outputs, *(source.tensor for source in graph.sources)}
    live = peak = 0
    for node in graph.nodes:
        if node.output not in kept:
            live += node.output.size
        peak = max(peak, live)
        live -= sum(t.size for t in set(node.inputs) - kept if last_use[t] == node.output)
    held = supplied(graph, precision)
    # A pruned weight comes whole, with its zeros, and is compressed beside that.
    whole = sum(source.tensor.size for source in sparse_weights(graph))
    return _resident(graph, held) + held.operands.bytes(peak + whole)


def source_bytes(graph: Graph, elements: Elements) -> int:
    return sum(elements.of(source).bytes(source.tensor.size) for source in graph.sources)


def _resident(graph: Graph, elements: Elements) -> int:
    outputs = sum(tensor.size for tensor in graph.outputs)
    return source_bytes(graph, elements) + elements.outputs.bytes(outputs)
