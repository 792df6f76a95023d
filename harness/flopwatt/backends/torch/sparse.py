"""Linear layers with 2:4 weights, on cuSPARSELt or hipSPARSELt.

This calls the op behind `to_sparse_semi_structured` itself. That tensor subclass dispatches,
transposes and pads in Python on every call, and in some releases has no wide result for 8 bits.
The op takes only a compressed weight, so it has no dense kernel to fall back on.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from msgspec.structs import replace
from torch import Tensor
from torch.nn import functional

from flopwatt.backends.base import Unsupported
from flopwatt.backends.torch.profiling import operators_run
from flopwatt.graph.ir import Node
from flopwatt.graph.program import Step
from flopwatt.schema.result import Ran

KERNEL = "_cslt_sparse_mm"

# By the operands' type: the result's, where that is wider.
_RESULTS = {
    torch.float16: None,
    torch.bfloat16: None,
    torch.int8: torch.int32,
    torch.float8_e4m3fn: torch.bfloat16,
}
# By an element's bytes: n and k must be multiples of this, and m of half of it.
_TILES = {2: 16, 1: 32}

# The fastest algorithm for each product. Cold copies and equal layers must not each search again.
_algorithms: dict[tuple[object, ...], int] = {}


def compress(weight: Tensor) -> Tensor:
    """The kept half of a pruned weight, and their positions. Raises `Unsupported`."""
    if weight.dtype not in _RESULTS:
        raise Unsupported("torch's 2:4 kernels take only fp16, bf16, int8 and fp8")
    if weight.dtype == torch.float8_e4m3fn and not _has_fp8(weight.device):
        raise Unsupported("torch's 2:4 kernels take fp8 only on NVIDIA cards from Hopper on")
    (n, k), tile = weight.shape, _TILES[weight.itemsize]
    if n % tile or k % tile:
        raise Unsupported(
            f"torch's 2:4 kernels need n and k in multiples of {tile}, and a weight is {n} × {k}"
        )
    return torch._cslt_compress(weight)


def _has_fp8(device: torch.device) -> bool:
    return not torch.version.hip and torch.cuda.get_device_capability(device.index) >= (9, 0)


def lone_layer(x: Tensor, compressed: Tensor) -> tuple[Step, list[Tensor]]:
    """The bare op and its operands. The input is padded here, and the result has as many rows."""
    m, k = x.shape
    rows = x.new_zeros(_whole_tiles(m, compressed), k)
    rows[:m] = x
    return _product(compressed, len(rows), k), [compressed, rows.t()]


def layer(node: Node, compressed: Tensor) -> Step:
    """Within a network. It takes the input, the compressed weight and any bias."""
    shape, k = node.output.shape, node.inputs[0].shape[-1]
    m = math.prod(shape[:-1])
    lacking = _whole_tiles(m, compressed) - m
    product = _product(compressed, m + lacking, k)

    def call(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        rows = functional.pad(x.reshape(m, k), (0, 0, 0, lacking)) if lacking else x.reshape(m, k)
        result: Tensor = product(weight, rows.contiguous().t(), bias)
        return (result[:m] if lacking else result).view(shape)

    return call


def read_back(ran: Ran, call: Callable[[], object], products: int) -> Ran:
    """Raises `Unsupported` unless one call goes to the sparse kernel for each product."""
    if (seen := operators_run(call)[f"aten::{KERNEL}"]) < products:
        raise Unsupported(f"torch ran its 2:4 kernel for only {seen} of {products} products")
    return replace(ran, kernels=(KERNEL,))


def _whole_tiles(m: int, compressed: Tensor) -> int:
    return m + -m % (_TILES[compressed.itemsize] // 2)


def _product(compressed: Tensor, m: int, k: int) -> Step:
    """The sparse operand must come first, so the kernel computes W xᵀ and writes it transposed."""
    out_dtype = _RESULTS[compressed.dtype]
    key = (compressed.device, compressed.dtype, compressed.shape, m, k)
    if key not in _algorithms:
        # Zeros would draw less power, and so run at higher clocks than the real data.
        rows = torch.randint(-4, 5, (m, k), dtype=torch.int8, device=compressed.device)
        _algorithms[key] = torch._cslt_sparse_mm_search(
            compressed, rows.to(compressed.dtype).t(), out_dtype=out_dtype, transpose_result=True
        )
    return partial(
        torch._cslt_sparse_mm, out_dtype=out_dtype, transpose_result=True, alg_id=_algorithms[key]
    )
