"""Seeded weights for a model of which only the shape is known."""

import math
import zlib

import numpy as np
import torch

# More than any matrix has rows, so that no two of them are equal.
_STARTS = 2**21


class RandomMatrices:
    """Each row is a run of numbers from one pool, so billions are made at the speed of a copy.

    NumPy draws the pool and the places, and so every device gets the same matrices.
    """

    def __init__(self, seed: int, *, longest_row: int, device: torch.device) -> None:
        self._seed = seed
        pool = np.random.default_rng(seed).standard_normal(_STARTS + longest_row, np.float32)
        self._pool = torch.from_numpy(pool).to(device)

    def draw(self, name: str, shape: torch.Size, dtype: torch.dtype, inputs: int) -> torch.Tensor:
        """A product of that many `inputs` keeps their size, so attention is far from uniform."""
        rows = math.prod(shape[:-1])
        generator = np.random.default_rng([self._seed, zlib.crc32(name.encode())])
        starts = torch.from_numpy(generator.choice(_STARTS, rows, replace=rows > _STARTS))
        runs: torch.Tensor = (self._pool * inputs**-0.5).to(dtype).unfold(0, shape[-1], 1)
        return runs[starts.to(runs.device)].view(shape)
