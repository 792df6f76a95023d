"""The static graph that a workload builds and every backend lowers."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

from flopwatt.graph.elements import Element

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Tensor:
    """A value in a graph. `graph.elements` says what it is made of in each precision."""

    id: int
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class GraphSource:
    """Seeded normal data. A weight is a constant that a runtime may pre-pack; an input is not."""

    tensor: Tensor
    name: str
    weight: bool
    mean: float
    std: float
    # Set for a weight that is not stored as the graph's other operands are.
    element: Element | None = None


@dataclass(frozen=True)
class Node:
    """One op. `attrs` are the keyword arguments of its function in a backend's table."""

    op: str
    inputs: tuple[Tensor, ...]
    output: Tensor
    attrs: Mapping[str, Any]


@dataclass(frozen=True)
class Graph:
    """Nodes in an order in which they can run. Every source and node feeds an output."""

    sources: tuple[GraphSource, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Tensor, ...]
    # What one call completes: images, sequences, matrix products.
    items: int
    # The plural name of those items, set if tables should show their rate.
    unit: str | None = None

    @property
    def inputs(self) -> tuple[GraphSource, ...]:
        return tuple(source for source in self.sources if not source.weight)

    @property
    def weights(self) -> tuple[GraphSource, ...]:
        return tuple(source for source in self.sources if source.weight)

    @property
    def is_product(self) -> bool:
        """Whether it is one `matmul`."""
        return [node.op for node in self.nodes] == ["matmul"]

    @property
    def is_linear(self) -> bool:
        """Whether it is one `linear` of an input matrix and a weight, with no bias."""
        operands = tuple(source.tensor for source in (*self.inputs, *self.weights))
        return (
            [(node.op, node.inputs) for node in self.nodes] == [("linear", operands)]
            and len(self.inputs) == len(self.weights) == 1
            and len(operands[0].shape) == 2
        )

    @property
    def is_lone_product(self) -> bool:
        """Whether it is either of those, for which fp64, int8 and fp8 are defined."""
        return self.is_product or self.is_linear

    def fingerprint(self, precision: str) -> str:
        """A digest of the work. Do not change how it is computed: old runs hold these values."""
        recipe = [
            precision,
            # Six digits, so that a last-bit difference between maths libraries changes nothing.
            [
                [s.tensor.id, s.tensor.shape, s.weight, f"{s.mean:.6g}", f"{s.std:.6g}"]
                + ([astuple(s.element)] if s.element else [])
                for s in self.sources
            ],
            [[n.op, [t.id for t in n.inputs], n.output.id, dict(n.attrs)] for n in self.nodes],
            [tensor.id for tensor in self.outputs],
        ]
        return hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:16]
