"""Which cases take which precision on which target."""

from flopwatt.core.plan.records import CALLABLE, GRAPH, Case, Target
from flopwatt.forms.callable.benchmark import UNSTATED

# Defined for a graph that is one matrix product.
_FOR_PRODUCTS = ("fp64", "int8", "fp8")
# These also quantise a convolutional graph to int8.
_QUANTISERS = ("onnxruntime", "openvino")


def lacking(case: Case, target: Target) -> str | None:
    """Why the case cannot run in its precision on the target, if it cannot."""
    precision, has = case.precision, target.device.precisions
    if precision == UNSTATED:
        return None
    # A benchmark's own code may compute in what no graph does on that target.
    if case.form == CALLABLE and precision not in ("fp32", "tf32", "fp16", "bf16"):
        return None
    if case.form == GRAPH and (reason := _undefined(case, target.backend)):
        return reason
    # Devices do not list the likes of int4: what counts is the type that the model computes in.
    if case.model and case.model.quantised:
        precision = case.model.arithmetic
    if precision in has:
        return None
    if (target.backend, precision) == ("numpy", "int8"):
        return "NumPy multiplies integers in a scalar loop, which says nothing of the CPU"
    reason = f"{target.name} has no {precision}, only {', '.join(has)}"
    return f"{reason}; tf32 is a mode of some GPUs' matrix units" if precision == "tf32" else reason


def _undefined(case: Case, backend: str) -> str | None:
    if case.precision not in _FOR_PRODUCTS or (case.ops == ("matmul",) and not case.is_model):
        return None
    if case.precision != "int8":
        return f"{case.precision} is for a single matrix product, such as gemm"
    if "conv2d" not in case.ops:
        return "int8 is for a single matrix product, such as gemm, and for convolutional networks"
    if backend not in _QUANTISERS:
        return f"{backend} runs only gemm in int8; {' and '.join(_QUANTISERS)} run convolutions too"
    return None
