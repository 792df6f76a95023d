"""Seeded inputs and weights, the same in every process."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flopwatt.graph.elements import supplied
from flopwatt.graph.ir import Graph, GraphSource, Tensor
from flopwatt.graph.sparsity import prune

Array = NDArray[Any]


class _Dtypes(dict[str, np.dtype[Any]]):
    """Adds ml_dtypes' types on first use, since importing it takes most of a second."""

    def __missing__(self, precision: str) -> np.dtype[Any]:
        name = {"bf16": "bfloat16", "fp8": "float8_e4m3fn"}[precision]
        return self.setdefault(precision, np.dtype(getattr(import_module("ml_dtypes"), name)))


DTYPES = _Dtypes(
    fp64=np.dtype(np.float64),
    fp32=np.dtype(np.float32),
    # Stored as fp32; the hardware rounds operands as it multiplies them.
    tf32=np.dtype(np.float32),
    fp16=np.dtype(np.float16),
    int8=np.dtype(np.int8),
    int32=np.dtype(np.int32),
)
# The largest e4m3 number. The format has no infinity, so anything beyond it becomes NaN.
_FP8_MAX = 448.0

# Runtimes take their fastest path, and share memory without a copy, only at this alignment.
ALIGNMENT = 64
# Each chunk has its own random stream, so that threads can fill a tensor in any order.
_CHUNK = 2**20


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An uninitialised C-order array that starts on a cache line."""
    size = Tensor(0, shape).size * dtype.itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def source_dtype(graph: Graph, precision: str) -> np.dtype[Any]:
    return DTYPES[supplied(graph, precision).operands.name]


def output_dtype(graph: Graph, precision: str) -> np.dtype[Any]:
    return DTYPES[supplied(graph, precision).outputs.name]


def generate(graph: Graph, precision: str, threads: int = 1) -> dict[Tensor, Array]:
    """A value for each source, rounded to `precision`. Integers span their whole range.

    A 2:4 weight is the dense case's, pruned.
    """
    dtype = source_dtype(graph, precision)
    data = {s.tensor: aligned_empty(s.tensor.shape, dtype) for s in graph.sources}

    def fill(source: GraphSource, start: int) -> None:
        part = data[source.tensor].reshape(-1)[start : start + _CHUNK]
        draw(part, source, start)
        if source.element and source.element.sparsity:
            prune(part)

    def draw(part: Array, source: GraphSource, start: int) -> None:
        random = np.random.default_rng([source.tensor.id, start])
        if dtype == np.int8:
            part[:] = random.integers(-128, 128, part.size, np.int8)
            return
        # Values that fp32 holds exactly would hide a runtime's rounding of fp64 operands.
        values: Array = random.standard_normal(
            part.size, np.float64 if precision == "fp64" else np.float32
        )
        values *= np.float32(source.std)
        values += np.float32(source.mean)
        part[:] = values.clip(-_FP8_MAX, _FP8_MAX) if precision == "fp8" else values

    chunks = [(s, start) for s in graph.sources for start in range(0, s.tensor.size, _CHUNK)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda chunk: fill(*chunk), chunks))
    return data


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
