"""Which graphs can be quantised statically. It needs no data, so planning can use it."""

from flopwatt.graph.ir import Graph
from flopwatt.schema.precision import multiplies_integers

# An activation times a constant weight, with or without a bias.
PRODUCTS = frozenset({"conv2d", "linear"})
# These only choose or move the values of one tensor.
MOVES = frozenset({"max_pool", "upsample", "slice", "reshape", "transpose"})
_OTHERS = frozenset({"add", "mul", "relu", "sigmoid", "silu", "concat", "global_avg_pool"})


def is_quantized(graph: Graph, precision: str) -> bool:
    """Whether a case is calibrated in fp32 and then run on integers."""
    return multiplies_integers(precision) and not graph.is_linear and is_quantizable(graph)


def is_quantizable(graph: Graph) -> bool:
    """Whether it has a product, all its ops have int8 kernels, and only products read weights."""
    weights = {source.tensor for source in graph.weights}
    return any(node.op in PRODUCTS for node in graph.nodes) and all(
        node.op in PRODUCTS | MOVES | _OTHERS
        and all(
            (tensor in weights) == (index > 0 and node.op in PRODUCTS)
            for index, tensor in enumerate(node.inputs)
        )
        for node in graph.nodes
    )


def is_single_op(graph: Graph) -> bool:
    """One op is checked on its quantised operands; a network, against its float outputs."""
    return len(graph.nodes) == 1
