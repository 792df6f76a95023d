"""Each rank's seeded input, and the check of its output. Only workers import this.

An input repeats a short pattern of positive whole numbers, whose sums are exact in any order. So
any process can work out any rank's output from the patterns alone, and compare it bit for bit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from flopwatt.forms.collective.operations import Block, Operation
from flopwatt.graph.data import DTYPES, Array, aligned_empty

# Every whole number up to 2 to this power is exact.
_SIGNIFICAND_BITS = {"fp64": 53, "fp32": 24, "fp16": 11, "bf16": 8}
# An addend takes at least this many values, even where that leaves room for few addends.
_FEWEST_VALUES = 4
# Odd, so that data which moves by a power of two never lands on itself.
_SHORTEST_PERIOD = 4099
# How many repeats are compared at a time, which bounds the memory of a check.
_REPEATS = 256


@dataclass(frozen=True, kw_only=True)
class Messages:
    """What the ranks of one case send, and what they must receive."""

    operation: Operation
    ranks: int
    # The elements of one block.
    block: int
    precision: str

    def input(self, rank: int) -> Array:
        size = self.block * self.operation.input_blocks(self.ranks)
        data = aligned_empty((size,), DTYPES[self.precision])
        pattern = self._pattern(rank).astype(data.dtype)
        whole = size - size % pattern.size
        data[:whole].reshape(-1, pattern.size)[:] = pattern
        data[whole:] = pattern[: size - whole]
        return data

    def check(self, rank: int, output: Array) -> None:
        """Raises `ValueError` unless every element is right."""
        blocks = self.operation.output(rank, self.ranks)
        if output.shape != (size := self.block * len(blocks),):
            raise ValueError(f"the output of rank {rank} has shape {output.shape}, not ({size},)")
        if not np.can_cast(DTYPES[self.precision], output.dtype):
            raise ValueError(f"the output of rank {rank} is {output.dtype}, not {self.precision}")
        wrong, first = 0, ""
        for index, (block, got) in enumerate(
            zip(blocks, output.reshape(-1, self.block), strict=True)
        ):
            pattern = self._expected(block).astype(output.dtype)
            differing, at = _differences(got, pattern)
            if differing and not wrong:
                first = (
                    f"element {index * self.block + at:,} is {float(got[at]):.17g}, "
                    f"not {float(pattern[at % pattern.size]):.17g}"
                )
            wrong += differing
        if wrong:
            raise ValueError(f"rank {rank} has {wrong:,} of {size:,} elements wrong: {first}")

    @cached_property
    def _period(self) -> int:
        """No two blocks of an input begin at the same place in its pattern."""
        periods = count(max(_SHORTEST_PERIOD, self.ranks | 1), 2)
        return next(period for period in periods if math.gcd(period, self.block) == 1)

    def _pattern(self, rank: int) -> Array:
        largest = 2 ** _SIGNIFICAND_BITS[self.precision]
        addends = min(self.ranks, largest // _FEWEST_VALUES) if self.operation.sums else 1
        values = np.random.default_rng(rank).integers(1, largest // addends + 1, self._period)
        if self.operation.sums and addends < self.ranks:
            # More would round, so the ranks take turns to add to an element.
            values[(rank - addends * np.arange(self._period)) % self.ranks >= addends] = 0
        return values

    def _expected(self, block: Block) -> Array:
        total = np.zeros(self._period, np.int64)
        for sender in block.senders:
            total += self._pattern(sender)
        return np.roll(total, -block.position * self.block)


def _differences(got: Array, pattern: Array) -> tuple[int, int]:
    """How many elements differ from the repeated pattern, and where the first is."""
    # As integers, since NumPy compares 16-bit floats slowly.
    bits = f"u{got.itemsize}"
    expected = np.tile(pattern.view(bits), min(_REPEATS, got.size // pattern.size + 1))
    differing = first = 0
    for start in range(0, got.size, expected.size):
        part = got[start : start + expected.size].view(bits)
        differs = part != expected[: part.size]
        if not differing:
            first = start + int(differs.argmax())
        differing += int(np.count_nonzero(differs))
    return differing, first


def check_all(messages: Messages, ranks: Sequence[int], outputs: Sequence[Array]) -> float:
    """The error of those ranks' outputs, which is zero or else a `ValueError`."""
    if len(outputs) != len(ranks):
        raise ValueError(f"the backend gave {len(outputs)} outputs for {len(ranks)} ranks")
    for rank, output in zip(ranks, outputs, strict=True):
        messages.check(rank, output)
    return 0.0
