"""A matrix product of 8-bit operands. Neither call has a wider kernel to fall back on in a GPU."""

from collections.abc import Mapping
from functools import partial

import torch

from flopwatt.backends.base import Unsupported
from flopwatt.graph.ir import Graph, Tensor
from flopwatt.graph.program import Step, straight_line

RESULTS = {"int8": torch.int32, "fp8": torch.bfloat16}
# On a GPU, n and k must be multiples of the first number, and m must be above the second.
_GPU_SIZES = {"int8": (8, 16), "fp8": (16, 0)}


def lower(
    graph: Graph, values: Mapping[Tensor, torch.Tensor], precision: str, *, for_compiler: bool
) -> tuple[Step, list[torch.Tensor]]:
    """The call and its operands. The second is column-major, as the fast kernels need it."""
    if not graph.is_lone_product:
        raise Unsupported(f"torch runs only a single matrix product in {precision}")
    (node,) = graph.nodes
    left, right = node.inputs
    a, b = values[left], values[right].t() if graph.is_linear else values[right]
    if a.ndim != 2:
        raise Unsupported(f"torch has no batched product in {precision}")
    if a.device.type == "cuda":
        _check_sizes(precision, a.shape[0], b.shape[1], a.shape[1])
    call: Step = torch._int_mm
    if a.is_floating_point():
        a, b = _native_fp8(a), _native_fp8(b)
        one = torch.ones((), dtype=torch.float32, device=a.device)
        call = partial(torch._scaled_mm, scale_a=one, scale_b=one, out_dtype=RESULTS["fp8"])
    if not for_compiler:
        out = torch.empty(node.output.shape, dtype=RESULTS[precision], device=a.device)
        call = partial(call, out=out)
    held = {left: a, right: b.t().contiguous().t()}
    return straight_line(graph, lambda _: call), [held[source.tensor] for source in graph.sources]


def _check_sizes(precision: str, m: int, n: int, k: int) -> None:
    step, rows = _GPU_SIZES[precision]
    if n % step or k % step:
        raise Unsupported(f"on a GPU, torch needs n and k in multiples of {step} for {precision}")
    if m <= rows:
        raise Unsupported(f"on a GPU, torch needs m above {rows} for {precision}")


def _native_fp8(x: torch.Tensor) -> torch.Tensor:
    """An MI300 has an e4m3 of its own, which holds every value of the standard one up to 240."""
    if torch.version.hip and x.device.type == "cuda":
        family = torch.cuda.get_device_properties(x.device.index).gcnArchName
        if family.startswith("gfx94"):
            return x.float().to(torch.float8_e4m3fnuz)
    return x
