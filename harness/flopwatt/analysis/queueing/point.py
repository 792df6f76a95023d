"""The latencies and other figures of a load test at one rate."""

import math
from typing import cast

import numpy as np
from msgspec.structs import replace

from flopwatt.analysis.queueing.arrivals import Policy
from flopwatt.analysis.queueing.overload import TELLING_SHARE, beyond_capacity
from flopwatt.analysis.queueing.serving import Batches
from flopwatt.analysis.stats import SAMPLES_NEEDED, percentile
from flopwatt.schema.load import LoadPoint


def _overloaded(
    batches: Batches, rate: float, policy: Policy, sizes: list[int], capacity: float
) -> bool:
    backlog = batches.backlog
    # A device that slowed down part of the way through may still look fast enough on average.
    slowed = backlog.seconds > TELLING_SHARE * batches.ends[-1] and backlog.is_growing()
    # Counted from when a batch was allowed to start, since the harness's own time uses capacity
    # too.
    seconds = batches.ends - batches.allowed
    return (
        batches.gave_up_overloaded
        or bool(slowed)
        or beyond_capacity(rate, batches.counts, seconds, [*sizes[:-1], policy.max_batch], capacity)
    )


def summarise(
    batches: Batches,
    rate: float,
    policy: Policy,
    sizes: list[int],
    capacity_per_s: float = math.inf,
) -> LoadPoint:
    requests, duration_s = len(batches.arrivals), float(batches.ends[-1])
    point = LoadPoint(
        offered_per_s=rate,
        achieved_per_s=requests / duration_s,
        requests=requests,
        duration_s=duration_s,
        mean_batch=requests / len(batches.counts),
        utilisation=float((batches.ends - batches.starts).sum()) / duration_s,
        stopped_early=batches.gave_up_late,
    )
    if _overloaded(batches, rate, policy, sizes, capacity_per_s):
        reason = "overloaded: requests arrived faster than they were served"
        return replace(point, overloaded=True, reason=reason)
    latencies = np.repeat(batches.ends, batches.counts)
    latencies -= batches.arrivals
    latencies.sort()
    ordered = cast("list[float]", latencies.data)
    waits = np.repeat(batches.starts, batches.counts)
    waits -= batches.arrivals
    needed = SAMPLES_NEEDED[99]
    return replace(
        point,
        mean_s=float(latencies.mean()),
        median_s=(ordered[(requests - 1) // 2] + ordered[requests // 2]) / 2,
        p90_s=percentile(ordered, 90),
        p99_s=percentile(ordered, 99),
        max_s=ordered[-1],
        mean_wait_s=float(waits.mean()),
        reason=f"p99 needs {needed} requests; there were {requests}" if requests < needed else None,
    )


def meets(point: LoadPoint, target_p99_s: float) -> bool:
    return point.p99_s is not None and point.p99_s <= target_p99_s and not point.stopped_early
