"""Weights in four bits: the codes and scales that every runtime is given."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flopwatt.graph.data import DTYPES, Array, aligned_copy, aligned_empty, generate
from flopwatt.graph.ir import Graph, GraphSource, Tensor
from flopwatt.graph.linear_weights import INT4, int4_weights

# The code that stands for zero.
ZERO_POINT = 8
# The largest number that both bf16 and fp16 hold, and the smallest normal one of fp16.
_LARGEST, _SMALLEST = 65280.0, 2.0**-14
# A weight is drawn and quantised in blocks of rows with about this many values, which stay in the
# cache. It never exists whole in floats.
_BLOCK = 2**17


@dataclass(frozen=True, eq=False)
class Int4Weight:
    """A matrix (n, k) whose values are (code - `ZERO_POINT`) * the scale of their group."""

    # uint8 (n, k / 2): two codes from 0 to 15 in each byte, the first in its low bits.
    codes: Array
    # float32 (n, k / group), with values that bf16 and fp16 hold exactly. They may be negative.
    scales: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), 2 * self.codes.shape[1]

    @property
    def group(self) -> int:
        """How many consecutive values of a row share a scale."""
        return int(self.shape[1] // self.scales.shape[1])

    def rows(self, kept: slice | Array) -> Self:
        return type(self)(self.codes[kept], self.scales[kept])

    def copy(self) -> Self:
        return type(self)(aligned_copy(self.codes), aligned_copy(self.scales))

    def unpacked(self) -> Array:
        """The codes as uint8 (n, k)."""
        wide = self.codes.astype("<u2")
        pairs: Array = ((wide | wide << 4) & 0x0F0F).astype("<u2", copy=False)
        return pairs.view(np.uint8)

    def dequantised(self) -> Array:
        """The values as float32 (n, k), which holds them exactly."""
        steps = (self.unpacked().view(np.int8) - ZERO_POINT).reshape(*self.scales.shape, -1)
        values: Array = steps * self.scales[..., None]
        return values.reshape(self.shape)

    def blocks(self) -> Iterator[Array]:
        """`dequantised`, a few rows at a time."""
        return (self.rows(rows).dequantised() for rows in _blocks(self.shape))


def generate_int4(
    graph: Graph, threads: int = 1
) -> tuple[dict[Tensor, Array], dict[Tensor, Int4Weight]]:
    """`Job.data` and `Job.packed`, the same in every process."""
    weights = int4_weights(graph)
    others = replace(graph, sources=tuple(s for s in graph.sources if s not in weights))
    data = generate(others, INT4, threads)
    for values in data.values():
        flat = values.reshape(-1)
        for start in range(0, flat.size, _BLOCK):
            flat[start : start + _BLOCK] = held_in_16_bits(flat[start : start + _BLOCK])
    with ThreadPoolExecutor(threads) as pool:
        return data, {source.tensor: _generated(source, pool) for source in weights}


def unquantised_blocks(source: GraphSource) -> Iterator[Array]:
    """The float32 values that a weight's codes stand for, a few rows at a time."""
    return (_drawn(source, rows) for rows in _blocks(source.tensor.shape))


def _generated(source: GraphSource, pool: ThreadPoolExecutor) -> Int4Weight:
    assert source.element is not None and source.element.group is not None
    (n, k), group = source.tensor.shape, source.element.group
    codes = aligned_empty((n, k // 2), np.dtype(np.uint8))
    scales = aligned_empty((n, k // group), DTYPES["fp32"])

    def fill(rows: slice) -> None:
        block = quantise(_drawn(source, rows), group)
        codes[rows], scales[rows] = block.codes, block.scales

    list(pool.map(fill, _blocks((n, k))))
    return Int4Weight(codes, scales)


def _blocks(shape: tuple[int, ...]) -> Iterator[slice]:
    n, k = shape
    step = max(1, _BLOCK // k)
    return (slice(start, min(start + step, n)) for start in range(0, n, step))


def _drawn(source: GraphSource, rows: slice) -> Array:
    random = np.random.default_rng([source.tensor.id, rows.start])
    values = random.standard_normal((rows.stop - rows.start, source.tensor.shape[1]), np.float32)
    values *= np.float32(source.std)
    values += np.float32(source.mean)
    return values


def quantise(weight: Array, group: int) -> Int4Weight:
    """A group's largest value gets the code 0, as in ONNX Runtime's quantiser and GGUF's Q4_0."""
    # With the groups along the last axis, each step is one long vector operation.
    columns = np.ascontiguousarray(weight.reshape(-1, group).T, np.float32)
    low, high = columns.min(0), columns.max(0)
    scales = held_in_16_bits(np.where(high > -low, high, low) / -ZERO_POINT)
    steps = np.rint(columns / np.where(scales == 0, np.inf, scales))
    codes = (steps + ZERO_POINT).clip(0, 15).astype(np.uint8)
    pairs = np.ascontiguousarray((codes[::2] | codes[1::2] << 4).T)
    return Int4Weight(pairs.reshape(len(weight), -1), scales.reshape(len(weight), -1))


def held_in_16_bits(values: Array) -> Array:
    """The nearest float32 values that bf16 and fp16 both hold exactly."""
    bits = values.clip(-_LARGEST, _LARGEST).astype(np.float32, copy=False).view(np.uint32)
    rounded = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
    return np.where(np.abs(rounded) < _SMALLEST, np.float32(0), rounded)
