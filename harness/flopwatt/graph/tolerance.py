"""The relative L2 error above which a result is wrong.

Each default lies between two measured errors: that of correct runs ("honest" below), and that of
a fault added on purpose.
"""

import math

from flopwatt.graph.ir import Graph, Tensor
from flopwatt.graph.quantizable import is_quantized, is_single_op
from flopwatt.graph.workload import Workload

# Honest: up to 2.6e-6, on CPUs and an H200. Computed in TF32 or fp16: at least 2e-4.
FP32 = 5e-5

SINGLE_OP = {
    "fp32": FP32,
    # It keeps the digits of fp16. Honest: 2.9e-4. Computed in bf16: 2.3e-3.
    "tf32": 1.2e-3,
    # Honest: 2.1e-4, or up to 9.7e-4 where attention rounds each step. Computed in bf16: 1.6e-3.
    "fp16": 1.2e-3,
    # Honest: 1.7e-3, or up to 6e-3 where attention rounds each step. Computed in fp8: 4.6e-2.
    "bf16": 1.2e-2,
}

# Runtimes round every intermediate value. The figures are the detector's, with 63 convolutions.
DEEP = {
    "fp32": FP32,
    "tf32": 1e-2,
    # Honest: 1.7e-3 to 4.2e-3. Computed in bf16: at least 1.4e-2.
    "fp16": 1e-2,
    # Honest: 1.4e-2 to 5.1e-2. Computed in fp8: 0.26. First bias dropped: at least 0.6.
    "bf16": 0.1,
}

# The precisions that only a matrix product takes.
PRODUCT = {
    # Honest: about 1e-15. With only the result rounded to fp32: 2.5e-8.
    "fp64": 1e-12,
    # Integer sums are exact, or off by 3e-8 if a runtime holds them in fp32.
    "int8": 1e-7,
    # The operands are exact. Honest: 1.7e-3, from the bf16 result. Operands in e5m2: 8e-2.
    "fp8": SINGLE_OP["bf16"],
}

# One op, on its quantised operands. Honest: 9e-5, from ties. A scale off by 1%: over 1e-2.
QUANTIZED_OP = 5e-3
# A network, against floats: for one layer, and at most. The detector's honest error is 0.08 to
# 0.16, and at least 0.46 with the scale of any one layer doubled.
QUANTIZED_LAYER, QUANTIZED_DEEP = 0.05, 0.3

# One op on int4 weights whose activations the runtime rounds to int8, and a deep graph of them.
# Honest: 5.5e-3, or 9.1e-3 for the worst row of a weight, and 1.1e-2 for the transformer. A row of
# 14,336 with one scale doubled: at least 2.1e-2.
# A zero point off by one in the transformer: 0.13.
INT8_ACTIVATIONS, INT8_ACTIVATIONS_DEEP = 2e-2, 0.1

# These only choose or move values.
_EXACT = frozenset({"relu", "max_pool", "upsample", "concat", "slice", "reshape", "transpose"})


def tolerance(workload: Workload, graph: Graph, precision: str) -> float:
    """The workload's own limit, or else the default for a graph of this depth."""
    return workload.tolerance.get(precision, default_tolerance(graph, precision))


def int4_tolerance(workload: Workload, graph: Graph, activations: str | None) -> float:
    """The weights are exact, so the limit is that of the type that the activations had."""
    if "int4" in workload.tolerance:
        return workload.tolerance["int4"]
    if activations == "int8":
        return min(INT8_ACTIVATIONS * math.sqrt(_depth(graph)), INT8_ACTIVATIONS_DEEP)
    # GPUs' fp16 kernels for such weights may sum in fp16 too, which loses about what bf16 does.
    return tolerance(workload, graph, activations if activations in ("fp32", "tf32") else "bf16")


def default_tolerance(graph: Graph, precision: str) -> float:
    """Rounding error grows as the square root of the depth, up to the limit in `DEEP`."""
    quantized = is_quantized(graph, precision)
    if quantized and is_single_op(graph):
        return QUANTIZED_OP
    if precision in PRODUCT and not quantized:
        return PRODUCT[precision]
    depth = _depth(graph)
    if quantized:
        return min(QUANTIZED_LAYER * math.sqrt(depth), QUANTIZED_DEEP)
    return min(SINGLE_OP[precision] * math.sqrt(depth), DEEP[precision])


def _depth(graph: Graph) -> int:
    """The most roundings on the way to an output."""
    roundings: dict[Tensor, int] = {}
    for node in graph.nodes:
        before = max(roundings.get(tensor, 0) for tensor in node.inputs)
        roundings[node.output] = before + (node.op not in _EXACT)
    return max(1, *(roundings[tensor] for tensor in graph.outputs))
