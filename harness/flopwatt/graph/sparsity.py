"""2:4 sparsity: of every four weights along a row, the two smallest are zero."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from flopwatt.graph.data import Array


def prune(values: Array) -> None:
    """In place, for contiguous rows whose length is a multiple of 4. Of equals, the first stays."""
    fours = values.reshape(-1, 4)
    # Wider, since int8 cannot hold the magnitude of -128.
    sizes = np.abs(fours.T.astype(np.float64 if values.itemsize == 8 else np.float32, order="C"))
    larger_ones = np.zeros(sizes.shape, np.uint8)
    for first, second in combinations(range(4), 2):
        second_wins = sizes[second] > sizes[first]
        larger_ones[first] += second_wins
        larger_ones[second] += ~second_wins
    fours[larger_ones.T >= 2] = 0
