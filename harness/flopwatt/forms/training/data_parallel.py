"""Each rank's data in a data-parallel step, chosen so that one reference checks every rank.

A gradient is linear in the cotangents. Each rank's are a known multiple of the one-device step's,
so the mean of the ranks' gradients is that step's times the mean of the multiples.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from flopwatt.graph.data import Array, aligned_copy
from flopwatt.graph.ir import Graph, Tensor
from flopwatt.graph.training import cotangents


def multiples(ranks: int) -> list[float]:
    """Each rank's. They are powers of two, which scale any float without rounding.

    None is near their mean, so an unreduced gradient shows. Their sum is about the root of their
    number: a larger one would hide a missing rank, and a smaller one would magnify rounding.
    """
    if ranks == 2:
        return [1.0, -0.25]
    negative = round((ranks - math.sqrt(ranks)) / 2)
    # Shuffled, so that a reduction's partial sums stay small in whatever order it takes the ranks.
    order = np.random.default_rng(ranks).permutation(ranks)
    return [-1.0 if place < negative else 1.0 for place in order]


def rank_data(
    graph: Graph, data: Mapping[Tensor, Array], factors: Sequence[float]
) -> list[dict[Tensor, Array]]:
    """For each factor, `data` with its cotangents multiplied by that. Equal arrays are shared."""

    def scaled(factor: float) -> dict[Tensor, Array]:
        own = {source.tensor: aligned_copy(data[source.tensor]) for source in cotangents(graph)}
        for values in own.values():
            values *= values.dtype.type(factor)
        return {**data, **own}

    made = {factor: dict(data) if factor == 1 else scaled(factor) for factor in set(factors)}
    return [made[factor] for factor in factors]
