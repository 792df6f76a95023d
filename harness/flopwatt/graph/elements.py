"""What the inputs, weights and outputs of a graph are made of, in each precision."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from flopwatt.schema.precision import BITS, PRODUCT_RESULTS, multiplies_integers

if TYPE_CHECKING:
    from flopwatt.graph.ir import Graph, GraphSource

# A group's scale, as planning counts it. A backend reports what it really stores.
SCALE_BITS = 16
# 2:4 stores half of the values, and with each its position among the four.
_POSITION_BITS = 2


@dataclass(frozen=True)
class Element:
    """How each value of a tensor is stored."""

    # A precision's name.
    name: str
    bits: int
    # How many consecutive values of a row share one scale. None where there are no scales.
    group: int | None = None
    # `2:4` where two of every four consecutive values of a row are zero. None where it is dense.
    sparsity: str | None = None

    @classmethod
    def named(cls, name: str, *, group: int | None = None, sparsity: str | None = None) -> Element:
        return cls(name, BITS[name], group, sparsity)

    def bytes(self, size: int) -> int:
        """What `size` values take, with their scales and positions."""
        bits = size // 2 * (self.bits + _POSITION_BITS) if self.sparsity else size * self.bits
        scales = math.ceil(size / self.group) if self.group else 0
        return (bits + scales * SCALE_BITS + 7) // 8


class Elements(NamedTuple):
    """The elements of one graph in one precision."""

    # Of its inputs and intermediate values, and of each weight that has none of its own.
    operands: Element
    outputs: Element

    def of(self, source: GraphSource) -> Element:
        return source.element or self.operands


def stored(graph: Graph, precision: str) -> Elements:
    """As a call reads and writes them, which is what its bytes count."""
    if precision == "int4":
        # Only weights have it, each as its own element. All else is counted as 16-bit floats.
        return _elements("bf16")
    if graph.is_lone_product:
        return _elements(precision, PRODUCT_RESULTS.get(precision))
    return _elements(precision)


def supplied(graph: Graph, precision: str) -> Elements:
    """As `Job.data` holds them: in fp32 where the backend is to quantise or narrow them."""
    if precision == "int4" or (multiplies_integers(precision) and not graph.is_lone_product):
        return _elements("fp32")
    return stored(graph, precision)


def _elements(operands: str, outputs: str | None = None) -> Elements:
    return Elements(Element.named(operands), Element.named(outputs or operands))
