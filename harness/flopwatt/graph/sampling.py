"""Chooses which elements of the outputs the reference holds."""

import math

import numpy as np

from flopwatt.graph.data import Array
from flopwatt.graph.ir import Graph, Tensor
from flopwatt.graph.selection import Part, Selection, parts, selected_shape

# In float64 FLOPs: under a second of one core.
MAX_COST = 10**10
# 4 MiB of float64, which travels to every worker.
MAX_VALUES = 2**19
# Gathering, converting or exponentiating an element takes about as long as this many FLOPs.
_ELEMENT_COST = 200
# An axis is sampled to save time only if that could cut the cost to this share.
_WORTHWHILE = 0.6
# Always keep the first and last index, where tiles are partial and masks begin and end.
_FEWEST = 2


def choose(graph: Graph, max_cost: int, max_values: int) -> dict[Tensor, Selection]:
    """A selection of each output, within the limits as far as the graph allows.

    The longest axis is halved first, so the sample is a grid that crosses every large tile.
    """
    rank = max(len(tensor.shape) for tensor in graph.outputs)
    caps = {
        axis: max(t.shape[axis] for t in graph.outputs if axis < len(t.shape))
        for axis in range(rank)
    }

    def select(caps: dict[int, int]) -> dict[Tensor, Selection]:
        return {
            t: tuple(_indices(length, caps[axis], axis) for axis, length in enumerate(t.shape))
            for t in graph.outputs
        }

    def cost(caps: dict[int, int]) -> int:
        return sum(_cost(part) for part in parts(graph, select(caps)))

    def longest_first() -> list[int]:
        return sorted((a for a in caps if caps[a] > _FEWEST), key=lambda a: -caps[a])

    def halve(axis: int) -> None:
        caps[axis] = max(_FEWEST, caps[axis] // 2)

    def values() -> int:
        shapes = (tensor.shape for tensor in graph.outputs)
        return sum(math.prod(map(min, shape, caps.values())) for shape in shapes)

    # Indices are drawn below, so no axis may be longer than all that is stored.
    caps.update({axis: min(cap, max(max_values, _FEWEST)) for axis, cap in caps.items()})
    while (now := cost(caps)) > max_cost:
        useful = (a for a in longest_first() if cost({**caps, a: _FEWEST}) <= _WORTHWHILE * now)
        if (axis := next(useful, None)) is None:
            break
        halve(axis)
    while values() > max_values and (axes := longest_first()):
        halve(axes[0])
    return select(caps)


def _indices(length: int, count: int, axis: int) -> Array | None:
    """The first, the last, and a seeded one from each of equal stretches between them."""
    if count >= length:
        return None
    edges = np.linspace(1, length - 1, count - 1).astype(np.int64)
    inner = np.random.default_rng([length, count, axis]).integers(edges[:-1], edges[1:])
    return np.concatenate([[0], inner, [length - 1]])


def _cost(part: Part) -> int:
    node = part.node
    size = math.prod(selected_shape(node.output, part.output))
    shapes = [selected_shape(*pair) for pair in zip(node.inputs, part.inputs, strict=True)]
    cost = _ELEMENT_COST * (size + sum(map(math.prod, shapes)))
    match node.op:
        case "matmul" | "linear":
            cost += 2 * size * shapes[0][-1]
        case "conv2d":
            window = math.prod(shapes[1][2:])
            unfolded = size // shapes[1][0] * shapes[0][1] * window
            cost += 2 * size * shapes[1][1] * window + _ELEMENT_COST // 2 * unfolded
        case "attention":
            _, _, keys, dim = shapes[1]
            cost += size // dim * keys * (4 * dim + _ELEMENT_COST)
    return cost
