"""The float64 gradients that a training step's are compared with, and how far they may differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flopwatt.graph.data import Array
from flopwatt.graph.ir import Graph, GraphSource
from flopwatt.graph.reference import Expected, Reference
from flopwatt.graph.training import trained

# Values kept of all the gradients together, and of each at least.
MAX_VALUES, _MIN_VALUES = 2**19, 2**10
# A gradient this far below the largest is zero but for float64's rounding, as a key's bias's is.
_VANISHED = 1e-11

# Each limit lies between a measured honest error and a planted fault's: see docs/training.md.
# The backward pass rounds as often again as the forward pass, and its sums cancel more.
_BACKWARD_FACTOR = 2
# Where rounding moves a value across a ReLU's zero, or changes the winner of a pool, its whole
# share of the gradient comes or goes. The error is then the root of the rounding, not its size.
_KINKS = frozenset({"relu", "max_pool"})
_KINKED = {"fp32": 3e-2, "tf32": 0.25, "fp16": 0.25, "bf16": 0.45}


def gradient_tolerance(graph: Graph, precision: str, forward: float) -> float:
    """The relative L2 error allowed in any one gradient, given that allowed in the outputs."""
    smooth = _BACKWARD_FACTOR * forward
    kinked = any(node.op in _KINKS for node in graph.nodes)
    return max(_KINKED[precision], smooth) if kinked else smooth


def sample(gradients: Sequence[Array], max_values: int = MAX_VALUES) -> Reference:
    """Each gradient flattened: whole where it is small, else at seeded places all over it."""
    share = max(_MIN_VALUES, max_values // len(gradients))
    kept = []
    for index, gradient in enumerate(gradients):
        places = None
        if gradient.size > share:
            places = np.sort(np.random.default_rng(index).choice(gradient.size, share, False))
        values = gradient.ravel() if places is None else gradient.flat[places]
        kept.append(Expected((gradient.size,), (places,), values))
    return Reference(tuple(kept))


@dataclass(frozen=True, eq=False)
class StepReference:
    """What a training step should return."""

    graph: Graph
    forward: Reference
    # As `sample` gives them.
    gradients: Reference

    def to_bytes(self) -> bytes:
        return Reference((*self.forward.outputs, *self.gradients.outputs)).to_bytes()

    @classmethod
    def from_bytes(cls, graph: Graph, data: bytes) -> Self:
        stored, count = Reference.from_bytes(data).outputs, len(graph.outputs)
        return cls(graph, Reference(stored[:count]), Reference(stored[count:]))

    def scaled(self, factor: float) -> Self:
        """For cotangents that are `factor` times as large."""
        gradients = (replace(each, values=factor * each.values) for each in self.gradients.outputs)
        return replace(self, gradients=Reference(tuple(gradients)))

    def forward_error(self, results: Sequence[Array]) -> float:
        return self.forward.error(results[: len(self.graph.outputs)])

    def worst_gradient(self, results: Sequence[Array]) -> tuple[float, str]:
        """The largest error of one gradient against its own norm, and which gradient that is.

        Raises `ValueError` if they differ from the graph's in number or shape.
        """
        sources, given = trained(self.graph), results[len(self.graph.outputs) :]
        if len(given) != len(sources):
            raise ValueError(f"expected {len(sources)} gradient(s), but got {len(given)}")
        largest = max(_rms(expected.values) for expected in self.gradients.outputs)
        errors = []
        for source, expected, gradient in zip(sources, self.gradients.outputs, given, strict=True):
            if gradient.shape != source.tensor.shape:
                raise ValueError(f"{_name(sources, source)} has the shape {gradient.shape}")
            errors.append(_error(expected, gradient.reshape(-1), largest))
        worst = max(errors)
        return worst, _name(sources, sources[errors.index(worst)])


def _error(expected: Expected, gradient: Array, largest: float) -> float:
    if _rms(expected.values) >= _VANISHED * largest:
        return expected.error(gradient)
    # A zero gradient has no norm to divide by, so the largest gradient is used.
    noise = _rms(gradient.astype(np.float64))
    return noise / largest if math.isfinite(noise) else math.inf


def _rms(values: Array) -> float:
    return math.sqrt(np.square(values).mean())


def _name(sources: Sequence[GraphSource], source: GraphSource) -> str:
    """With its position, since names may repeat."""
    place = f"{sources.index(source) + 1} of {len(sources)}"
    return f"the gradient of {source.name} ({place}, shape {source.tensor.shape})"
