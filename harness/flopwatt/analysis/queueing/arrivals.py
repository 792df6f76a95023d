"""When requests arrive, how they are batched, and how many of them a figure takes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flopwatt.analysis.stats import SAMPLES_NEEDED
from flopwatt.schema.load import FIXED, POISSON

Times = NDArray[np.float64]

# Limits the memory used at one rate, whatever the rate and duration.
MAX_REQUESTS = 2_000_000
# Of 400 seeds, this one gives the most typical traffic. With 662 to 20,000 requests at 30 to 90%
# load, its p99 is about 4% from that of an endless stream. The median seed is 10% away.
SEED = 369
# Latencies are correlated over about 1 / (1 - load)^2 requests. A p99 needs this many such spans.
_SPANS = 400
# With this many batches, a load 3% over capacity leaves a visible backlog of several batches.
_BATCHES = 100
LEAST_S, MOST_S = 2.0, 20.0


@dataclass(frozen=True)
class Policy:
    """How requests arrive and are batched.

    A batch starts when the device is free and the batch is either full or its oldest request has
    waited `max_wait_s`.
    """

    arrivals: str = POISSON
    max_batch: int = 1
    max_wait_s: float = 0.0

    def __post_init__(self) -> None:
        if self.arrivals not in (POISSON, FIXED) or self.max_batch < 1 or not self.max_wait_s >= 0:
            raise ValueError(f"no queue can follow {self}")

    @property
    def holds_back(self) -> bool:
        """Whether a request may wait on an idle device. Latency can then fall as load rises."""
        return self.max_batch > 1 and self.max_wait_s > 0

    def sizes(self, prepared: Iterable[int]) -> list[int]:
        """The prepared sizes that can be used, smallest first. The last holds a full batch."""
        ordered = sorted(prepared)
        for index, size in enumerate(ordered):
            if size >= self.max_batch:
                return ordered[: index + 1]
        raise ValueError(f"none of the sizes {ordered} holds a batch of {self.max_batch}")


def schedule(rate: float, requests: int, policy: Policy, seed: int = SEED) -> Times:
    """Seconds from the start to each arrival. Number `requests` comes at exactly requests / rate.

    Every rate scales the same draws, so a curve is smooth and twin machines see the same traffic.
    `max_batch - 1` more arrivals follow, or the last batch would wait for a stream that had ended.
    """
    if not (0 < rate < math.inf and 1 <= requests <= MAX_REQUESTS):
        raise ValueError(f"cannot schedule {requests} requests at {rate} a second")
    count = requests + policy.max_batch - 1
    if policy.arrivals == FIXED:
        times = np.arange(1, count + 1, dtype=np.float64)
    else:
        # NumPy keeps this generator's stream the same in every release.
        times = np.random.RandomState(seed).standard_exponential(count)
        np.cumsum(times, out=times)
    times *= requests / rate / times[requests - 1]
    return times


def dealt(
    rate: float, requests: int, policy: Policy, share: tuple[int, int], seed: int = SEED
) -> Times:
    """The `schedule` of one of several queues. `share` is its number from 0, and how many they are.

    The requests are dealt at random, and every queue gets as many.
    """
    number, queues = share
    times = schedule(rate, requests, policy, seed)
    if queues == 1:
        return times
    owners = np.random.RandomState(seed + 1).permutation(requests) % queues
    # The arrivals that follow the last never come, so the queues serve just `requests` in all.
    return np.append(times[:requests][owners == number], [math.inf] * (policy.max_batch - 1))


def requests_needed(
    rate: float,
    policy: Policy,
    capacity_per_s: float | None = None,
    least_s: float = LEAST_S,
    most_s: float = MOST_S,
) -> int:
    """How many requests to send. Near capacity it takes more, as their latencies are correlated.

    The test lasts at most `most_s`, unless `least_s` or the count that a p99 needs asks for more.
    """
    load = 0.8 if capacity_per_s is None else min(rate / capacity_per_s, 0.95)
    # Evenly spaced arrivals build no queue below capacity.
    settled = _SPANS if policy.arrivals == FIXED else _SPANS / (1 - load) ** 2
    wanted = min(max(settled, _BATCHES * policy.max_batch), rate * most_s)
    return math.ceil(min(max(wanted, rate * least_s, SAMPLES_NEEDED[99]), MAX_REQUESTS))
