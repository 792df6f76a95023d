"""The queue of a device that is known only by its measured service times."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import cycle
from statistics import fmean

import numpy as np

from flopwatt.analysis.queueing.arrivals import MAX_REQUESTS, SEED, Policy, schedule
from flopwatt.analysis.queueing.point import summarise
from flopwatt.analysis.queueing.serving import Batches, serve
from flopwatt.schema.load import LoadPoint

REQUESTS = 20_000
# Simulate at least this many batches. Large ones need more requests to show a tail, and a full
# batch is as quick to simulate as one request.
_BATCHES = 200


def _replayed(samples: Sequence[float], most: int) -> list[float]:
    """The samples in measured order. Slow calls come in bursts, which a shuffle would hide."""
    if len(samples) == 0:
        raise ValueError("a batch size has no service times")
    times = np.asarray(samples, dtype=np.float64)
    if len(times) > most:
        # Take samples evenly from all rounds, and scale them to keep the measured capacity.
        kept = times[np.arange(most) * len(times) // most]
        times = kept * (times.mean() / kept.mean())
    replayed: list[float] = times.tolist()
    return replayed


class _Simulated:
    def __init__(
        self, service: Mapping[int, Sequence[float]], sizes: list[int], requests: int
    ) -> None:
        self.sizes = sizes
        self.times = [cycle(_replayed(service[size], -(-requests // size))) for size in sizes]
        self.now = 0.0

    def ready(self, due: float) -> float:
        self.now = due
        return due

    def run(self, count: int) -> float:
        return self.now + next(self.times[bisect_left(self.sizes, count)])


def capacity(service: Mapping[int, Sequence[float]], policy: Policy) -> float:
    """Requests a second when every batch is full."""
    return policy.max_batch / fmean(service[policy.sizes(service)[-1]])


def enough_requests(policy: Policy, least: int = REQUESTS) -> int:
    return max(least, _BATCHES * policy.max_batch)


def simulate(
    service: Mapping[int, Sequence[float]],
    rate: float,
    policy: Policy,
    requests: int | None = None,
    seed: int = SEED,
) -> LoadPoint:
    """Simulate one rate, repeatably. `service` has the measured seconds for each batch size."""
    batches = simulated_batches(service, rate, policy, requests, seed)
    return summarise(batches, rate, policy, policy.sizes(service))


def simulated_batches(
    service: Mapping[int, Sequence[float]],
    rate: float,
    policy: Policy,
    requests: int | None = None,
    seed: int = 0,
) -> Batches:
    requests = min(requests or enough_requests(policy), MAX_REQUESTS)
    arrivals = schedule(rate, requests, policy, seed)
    return serve(arrivals, rate, policy, _Simulated(service, policy.sizes(service), requests))
