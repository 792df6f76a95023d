"""Which graphs and devices take int4, and the parameter `group`."""

from flopwatt.backends.built_in import TRAITS
from flopwatt.core.plan.records import Target
from flopwatt.graph.ir import Graph
from flopwatt.graph.linear_weights import (
    DEFAULT_GROUP,
    INT4,
    linear_weights,
    op_left_out,
    with_int4,
)
from flopwatt.graph.workload import Parameter
from flopwatt.schema.errors import UserError

GROUP = Parameter("group", int, DEFAULT_GROUP, optional=True, precisions=(INT4,), gives_way=True)
# No runtime has a kernel for a smaller one.
_LEAST_GROUP = 16


def int4_graph(graph: Graph, workload: str, group: int) -> Graph:
    """With its `linear` weights in int4. Raises `UserError` if that would not be an int4 graph."""
    weights = linear_weights(graph)
    if not weights:
        raise UserError(
            f"{workload} has no int4, which is for the constant weights of `linear` ops.",
            "Choose another precision, or run `linear`, `transformer` or a language model.",
        )
    if op := op_left_out(graph):
        raise UserError(
            f"{workload} has no int4: the weights of a {op} in it would stay in floats.",
            "Choose another precision. int4 is for weights that only `linear` ops read.",
        )
    if group < _LEAST_GROUP or group.bit_count() != 1:
        raise UserError(
            f"Parameter group cannot be {group}.",
            f"Each value of group must be a power of two from {_LEAST_GROUP}, such as 32 or 128.",
        )
    for source in weights:
        if (length := source.tensor.shape[1]) % group:
            largest = length & -length
            smaller = f", or use `-p group={largest}`" if largest >= _LEAST_GROUP else ""
            raise UserError(
                f"{workload} has a weight with rows of {length} values, which int4 cannot divide "
                f"into groups of {group}.",
                f"Choose sizes that make the rows a multiple of {group}{smaller}.",
            )
    return with_int4(graph, group)


def missing_int4(target: Target) -> str | None:
    """Why the target cannot run an int4 graph, if it cannot."""
    if INT4 in target.device.weight_formats:
        return None
    others = [name for name, traits in TRAITS.items() if traits.int4 and name != target.backend]
    return f"{target.name} has no kernel for int4 weights; these have: {', '.join(others)}"
