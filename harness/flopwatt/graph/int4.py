"""Weights in four bits: the codes and scales that every runtime is given."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flopwatt.graph.data import Array, aligned_copy

# The code that stands for zero.
ZERO_POINT = 8
# The largest number that both bf16 and fp16 hold, and the smallest normal one of fp16.
_LARGEST, _SMALLEST = 65280.0, 2.0**-14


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


def quantise(weight: Array, group: int) -> Int4Weight:
    """A group's largest value gets the code 0, as in ONNX Runtime's quantiser and GGUF's Q4_0."""
    # With the groups along the last axis, each step is one long vector operation.
    columns = np.ascontiguousarray(weight.reshape(-1, group).T, np.float32)
    low, high = columns.min(0), columns.max(0)
    scales = held_in_16_bits(np.where(high > -low, high, low) / -ZERO_POINT)
    steps = np.rint(columns / np.where(scales == 0, np.inf, scales))
    codes = (steps + ZERO_POINT).clip(0, 15).astype(np.uint8)
    pairs = (codes[::2] | codes[1::2] << 4).T
    return Int4Weight(pairs.reshape(len(weight), -1), scales.reshape(len(weight), -1))


def held_in_16_bits(values: Array) -> Array:
    """The nearest float32 values that bf16 and fp16 both hold exactly."""
    bits = values.clip(-_LARGEST, _LARGEST).astype(np.float32, copy=False).view(np.uint32)
    rounded = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
    return np.where(np.abs(rounded) < _SMALLEST, np.float32(0), rounded)
