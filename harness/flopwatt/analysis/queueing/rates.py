"""The highest rate within a p99 where no load test has been run, and how far to trust it."""

import math
from collections.abc import Mapping, Sequence

from flopwatt.analysis.queueing.arrivals import Policy
from flopwatt.analysis.queueing.curve import LatencyCurve
from flopwatt.analysis.queueing.simulation import REQUESTS

# In nine trials the model was from 55% above what a load test found to at most 13% below it
# (docs/advise.md). These are the rates found, as shares of the model's.
LEAST_SHARE, MOST_SHARE = 0.64, 1.15
# A simulation's time goes by its batches, so a larger batch can afford more requests.
_REQUESTS, _MORE_PER_PLACE = 4000, 1500


def modelled_rate(
    service: Mapping[int, Sequence[float]], p99_s: float, *, max_batch: int | None = None
) -> float | None:
    """The most requests a second that one queue serves within a p99, from a short simulation.

    `service` has the seconds of single calls at each batch size. A batch is padded to the next size
    there, so the full batch's times are enough. None if no rate meets the p99.
    """
    timed = {size: times for size, times in service.items() if len(times)}
    if not timed:
        return None
    policy = Policy(max_batch=max_batch or max(timed))
    requests = min(REQUESTS, _REQUESTS + _MORE_PER_PLACE * (policy.max_batch - 1))
    return LatencyCurve(timed, policy, requests=requests).highest_rate(p99_s).per_s


def rate_range(
    modelled: float, *, met: float = 0.0, below: float = math.inf
) -> tuple[float, float]:
    """The range in which load tests have found a highest rate that was modelled.

    `met` is a rate that passed a load test, and `below` one that failed or the device's capacity.
    """
    return max(met, LEAST_SHARE * modelled), max(met, modelled, min(below, MOST_SHARE * modelled))
