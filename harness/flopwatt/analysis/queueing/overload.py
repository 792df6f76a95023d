"""Tells a queue that keeps growing from one that is merely long.

The length of a queue cannot: a stall, a burst or a long `max_wait` makes one too. So the test is
whether the device takes longer over a batch than its requests take to arrive. The slowest batch is
always left out, since one stall says nothing of capacity.
"""

import math

import numpy as np
from numpy.typing import NDArray

# How long a device must fall behind before the test of that rate is abandoned.
PATIENCE_S = 3.0
# The limit for a device that has already kept up for a long time: the cause may be another process
# that will soon end.
_PROVEN_PATIENCE_S = 10.0
_FEWEST_BATCHES = 3
# A finding must cover at least this share of a rate's test to count for all of it.
TELLING_SHARE = 0.25
# The size of batches that are not full follows the rate, but only to within this factor.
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
        # The margin is wide because this test runs after every batch, and a backlog tends to start
        # with slow batches.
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
    """Whether the tested rate was more than the device can take, however slightly.

    `sizes` are the sizes that batches are padded to, and the last is a full batch. If there were
    too few batches to tell, `rate` is compared with `capacity_per_s`, the rate of back-to-back
    calls.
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
