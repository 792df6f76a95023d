"""Tells a queue that keeps growing from one that is merely long.

The length of a queue cannot: a stall, a burst or a long `max_wait` makes one too. So the test is
whether the device takes longer over a batch than its requests take to arrive. The slowest batch is
always left out, since one stall says nothing of capacity.
"""

import math

import numpy as np
from numpy.typing import NDArray

# How long a device must fall behind before the stretch is abandoned.
PATIENCE_S = 3.0
# The same for one that has kept up for longer than that: a busy neighbour may soon be gone.
_PROVEN_PATIENCE_S = 10.0
_FEWEST_BATCHES = 3
# The share of a stretch that can speak for all of it.
TELLING_SHARE = 0.25
# Where batches are not full yet, their size follows the rate, and matches it only this closely.
_UNFILLED_MARGIN = 1.02
_UNFILLED_BATCHES = 20
_ROUNDING = 1 + 1e-6


class QueueBacklog:
    """The latest unbroken series of full batches that had to wait for the device."""

    __slots__ = ("arrival_s", "batches", "longest", "seconds", "squares")

    def __init__(self, arrival_s: float) -> None:
        # The mean time in which a full batch arrives.
        self.arrival_s = arrival_s
        self.clear()

    def clear(self) -> None:
        self.batches = 0
        # The sums are of all but the longest.
        self.longest = self.seconds = self.squares = 0.0

    def add(self, seconds: float) -> None:
        self.batches += 1
        if seconds > self.longest:
            seconds, self.longest = self.longest, seconds
        self.seconds += seconds
        self.squares += seconds * seconds

    def is_growing(self) -> bool:
        count = self.batches - 1
        if count < _FEWEST_BATCHES:
            return False
        mean = self.seconds / count
        error = math.sqrt(max(0.0, self.squares / count - mean * mean) / (count - 1))
        # Wide, since it is asked after every batch, and slow batches are what starts a backlog.
        return mean - (4 + 16 / math.sqrt(count)) * error > self.arrival_s * _ROUNDING

    def is_hopeless(self, elapsed_s: float) -> bool:
        return self.seconds > min(elapsed_s / 2, _PROVEN_PATIENCE_S) and self.is_growing()


def _usual(seconds: NDArray[np.float64]) -> float:
    return float((seconds.sum() - seconds.max()) / (len(seconds) - 1))


def beyond_capacity(
    rate: float,
    counts: NDArray[np.int64],
    seconds: NDArray[np.float64],
    sizes: list[int],
    capacity_per_s: float,
) -> bool:
    """Whether a finished stretch had more load than the device can take, however slightly.

    `sizes` are those to which a batch is padded, and the last is that of a full one.
    `capacity_per_s`, of calls in a row, decides where the stretch has too few batches to.
    """
    most = sizes[-1]
    full = seconds[counts == most]
    if len(full) >= _FEWEST_BATCHES and len(full) * most >= TELLING_SHARE * counts.sum():
        return bool(counts[-1] == most) and rate * _usual(full) > most * _ROUNDING
    if len(counts) < _UNFILLED_BATCHES:
        return rate > capacity_per_s * _ROUNDING
    padded = np.searchsorted(sizes, counts)
    for index, size in enumerate(sizes):
        taken = seconds[padded == index]
        if len(taken) == 0:
            continue
        usual_s = _usual(taken) if len(taken) > 1 else float(taken[0])
        if rate * usual_s <= size * _UNFILLED_MARGIN:
            return False
    return True
