"""Which graphs and devices take 2:4 weights, and the parameter `sparsity`."""

from dataclasses import replace

from flopwatt.core.plan.records import Item
from flopwatt.graph.elements import stored
from flopwatt.graph.ir import Graph
from flopwatt.graph.linear_weights import INT4, linear_weights, op_left_out, with_element
from flopwatt.graph.workload import Parameter
from flopwatt.schema.errors import UserError
from flopwatt.schema.precision import DENSE, TWO_OF_FOUR

SPARSITY = Parameter(
    "sparsity", str, DENSE, optional=True, choices=(DENSE, TWO_OF_FOUR), gives_way=True
)
_PRECISIONS = ("fp16", "bf16", "int8", "fp8")


def sparse_graph(graph: Graph, workload: str, precision: str) -> Graph:
    """With its `linear` weights in 2:4. Raises `UserError` if that would not be a sparse graph."""
    weights = linear_weights(graph)
    remedy = "Leave sparsity out, or run `linear` or `transformer`."
    if not weights:
        raise UserError(
            f"{workload} has no 2:4 form, which is for the constant weights of `linear` ops.",
            remedy,
        )
    if op := op_left_out(graph):
        raise UserError(
            f"{workload} has no 2:4 form: the weights of a {op} in it would stay dense.", remedy
        )
    for source in weights:
        if (length := source.tensor.shape[1]) % 4:
            raise UserError(
                f"{workload} has a weight with rows of {length} values, which 2:4 cannot divide "
                "into fours.",
                "Choose sizes that make n and k multiples of 32, which suits every kernel.",
            )
    element = stored(graph, precision).of(weights[0])
    return with_element(graph, replace(element, sparsity=TWO_OF_FOUR))


def missing_sparsity(item: Item) -> str | None:
    """Why the item's target cannot run its 2:4 case, if it cannot."""
    case, target = item.case, item.target
    if case.precision == INT4:
        return "no runtime has a kernel for weights that are both int4 and 2:4"
    if TWO_OF_FOUR not in target.device.weight_formats:
        if target.backend == "torch" and target.device.kind in ("cuda", "rocm"):
            return "2:4 needs an Ampere, MI300 or later card, and a torch with its sparse library"
        return f"{target.name} would just multiply the zeros; 2:4 runs on torch with CUDA or ROCm"
    if case.precision not in _PRECISIONS:
        return f"2:4 runs in {', '.join(_PRECISIONS)}, and not in {case.precision}"
    return None
