"""Static int8: the scales of a graph, and what its outputs are checked against."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from flopwatt.graph.data import Array, aligned_empty
from flopwatt.graph.ir import Graph, Node, Tensor
from flopwatt.graph.quantizable import MOVES, PRODUCTS, is_single_op
from flopwatt.graph.reference import Reference, reference

# Without VNNI, x86 adds two byte products in 16 bits, and 2 × 255 × 64 is the most that fits.
WEIGHT_LIMIT = 64

# The lowest and highest value of each activation, by its id.
Ranges = Mapping[int, tuple[float, float]]


class Grid(NamedTuple):
    """The 256 values that a tensor can take: `scale * (code - zero)`."""

    scale: float
    zero: int
    signed: bool = False

    @classmethod
    def over(cls, low: float, high: float, *, signed: bool = False) -> Self:
        """A signed grid is centred on zero. Any grid holds zero exactly, since padding is zero."""
        low, high = min(low, 0), max(high, 0)
        if signed or low == -high:
            return cls(_single(max(-low, high) / 127), 0 if signed else 128, signed)
        scale = _single((high - low) / 255)
        return cls(scale, round(-low / scale))

    @property
    def dtype(self) -> np.dtype[np.integer]:
        return np.dtype(np.int8 if self.signed else np.uint8)

    def encode(self, values: Array) -> Array:
        limits, codes = np.iinfo(self.dtype), aligned_empty(values.shape, self.dtype)
        steps = np.rint(values / self.scale)
        steps += self.zero
        codes[...] = steps.clip(limits.min, limits.max, out=steps)
        return codes

    def decode(self, codes: Array) -> Array:
        return (codes.astype(np.float32) - self.zero) * np.float32(self.scale)


class QuantizedConstant(NamedTuple):
    """A constant as integers, with a scale for each output channel."""

    codes: Array
    scales: Array

    def decode(self) -> Array:
        values: Array = self.codes * _by_channel(self.scales.astype(np.float64), self.codes)
        return values


@dataclass(frozen=True)
class Int8Calibration:
    """What is computed once a run, so that every target and round has the same scales."""

    ranges: Ranges
    reference: Reference

    def to_bytes(self) -> bytes:
        return json.dumps(list(self.ranges.items())).encode() + b"\n" + self.reference.to_bytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        head, _, rest = data.partition(b"\n")
        ranges = {tensor: (low, high) for tensor, (low, high) in json.loads(head)}
        return cls(ranges, Reference.from_bytes(rest))


def calibrate(graph: Graph, data: Mapping[Tensor, Array]) -> Int8Calibration:
    """Ranges come from the case's own data, as the float64 reference sees it."""
    ranges: dict[int, tuple[float, float]] = {}

    def observe(tensor: Tensor, values: Array) -> None:
        # Three digits, so that a last-bit difference between maths libraries changes nothing.
        low, high = (float(f"{end:.3g}") for end in (values.min(), values.max()))
        if is_single_op(graph):
            # Signed and unsigned grids then hold the same values, and share one reference.
            low, high = -max(-low, high), max(-low, high)
        ranges[tensor.id] = low, high

    for source in graph.inputs:
        observe(source.tensor, data[source.tensor])
    expected = reference(graph, data, observe=observe)
    if is_single_op(graph):
        expected = _on_codes(graph, data, grids_of(graph, ranges))
    return Int8Calibration(ranges, expected)


def grids_of(graph: Graph, ranges: Ranges, *, signed: bool = False) -> dict[Tensor, Grid]:
    """Each tensor's grid. An op that only moves values keeps its input's grid."""
    grids = {s.tensor: Grid.over(*ranges[s.tensor.id], signed=signed) for s in graph.inputs}
    for node in graph.nodes:
        own = Grid.over(*ranges[node.output.id], signed=signed)
        grids[node.output] = grids[node.inputs[0]] if node.op in MOVES else own
    return grids


def constants_of(node: Node, data: Mapping[Tensor, Array], grid: Grid) -> list[QuantizedConstant]:
    """A product's int8 weight, and any int32 bias. `grid` is that of its input."""
    weight, *biases = (data[tensor] for tensor in node.inputs[1:])
    peaks = np.abs(weight).reshape(len(weight), -1).max(1)
    scales = (np.where(peaks > 0, peaks, 1) / WEIGHT_LIMIT).astype(np.float32)
    coded = [
        QuantizedConstant(np.rint(weight / _by_channel(scales, weight)).astype(np.int8), scales)
    ]
    # The bias joins the sum of products, so it must have their scale.
    scales, limits = scales * np.float32(grid.scale), np.iinfo(np.int32)
    for bias in biases:
        steps = np.rint(bias.astype(np.float64) / scales).clip(limits.min, limits.max)
        coded.append(QuantizedConstant(steps.astype(np.int32), scales))
    return coded


def _on_codes(
    graph: Graph, data: Mapping[Tensor, Array], grids: Mapping[Tensor, Grid]
) -> Reference:
    """One op in float64 on the quantised operands, rounded to the output's grid."""
    (node,) = graph.nodes
    rounded = {t: grids[t].decode(grids[t].encode(data[t])) for t in node.inputs if t in grids}
    if node.op in PRODUCTS:
        constants = constants_of(node, data, grids[node.inputs[0]])
        rounded.update(zip(node.inputs[1:], map(QuantizedConstant.decode, constants), strict=True))
    (exact,), grid = reference(graph, rounded).outputs, grids[node.output]
    values = grid.decode(grid.encode(exact.values)).astype(np.float64)
    return Reference((replace(exact, values=values),))


def _single(scale: float) -> float:
    """The scale as the model stores it. A tensor of zeros still needs a scale above zero."""
    return float(np.float32(scale or 1))


def _by_channel(scales: Array, like: Array) -> Array:
    return scales.reshape(-1, *[1] * (like.ndim - 1))
