"""Works out which of a model's nodes each delegate took, and which are real work."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

_MEASURES = frozenset({"SHAPE", "RANK"})
# These touch no element. TRANSPOSE, CONCATENATION and SLICE do, and on data they count as work.
_VIEWS = frozenset({"RESHAPE", "SQUEEZE", "EXPAND_DIMS"})
_CONVERSIONS = frozenset({"QUANTIZE", "DEQUANTIZE"})
# On weights, these run once.
_UNPACKING = frozenset({"DEQUANTIZE", "DENSIFY"})
# A tensor of more elements than a tensor has dimensions is data.
_MAX_RANK = 16


class Node(NamedTuple):
    op: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def taken_by(part: Node, nodes: Sequence[Node]) -> set[Node]:
    """The nodes that `part` replaced. LiteRT shows only the tensors that enter and leave it."""
    taken, wanted = set(), set(part.outputs)
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            taken.add(node)
            wanted.update(set(node.inputs) - set(part.inputs))
    # No node outside can read a tensor that does not leave, such as a variable's new value.
    inner: set[int] = set()
    for node in nodes:
        if node in taken or (node.op not in _UNPACKING and not inner.isdisjoint(node.inputs)):
            taken.add(node)
            inner.update(set(node.outputs) - set(part.outputs) if node.op not in _UNPACKING else ())
    return taken


def real_work(
    nodes: Sequence[Node],
    inputs: Collection[int],
    outputs: Collection[int],
    elements: Mapping[int, int],
) -> set[Node]:
    """All but views, shape arithmetic, unpacked weights and converted inputs and outputs."""
    data, work = set(inputs), set()
    for node in nodes:
        if node.op in _MEASURES:
            continue
        large = any(elements.get(tensor, 0) > _MAX_RANK for tensor in node.outputs)
        if data.isdisjoint(node.inputs) and (node.op in _UNPACKING or not large):
            continue
        data.update(node.outputs)
        at_edge = node.op in _CONVERSIONS and (
            node.inputs[0] in inputs or node.outputs[0] in outputs
        )
        if node.op not in _VIEWS and not at_edge:
            work.add(node)
    return work
