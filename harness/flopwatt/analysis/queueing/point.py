"""The latencies and other figures of a load test at one rate."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import cast

import numpy as np
from msgspec.structs import replace

from flopwatt.analysis.queueing.arrivals import Policy, Times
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
    waits = np.repeat(batches.starts, batches.counts)
    waits -= batches.arrivals
    return _with_latencies(replace(point, mean_wait_s=float(waits.mean())), latencies_of(batches))


def latencies_of(batches: Batches) -> Times:
    latencies = np.repeat(batches.ends, batches.counts)
    latencies -= batches.arrivals
    return latencies


def pooled(points: Sequence[LoadPoint], latencies: Times, rate: float) -> LoadPoint:
    """Of queues that shared one rate. `latencies` has those of all their requests."""
    requests, duration_s = sum(p.requests for p in points), max(p.duration_s for p in points)
    point = LoadPoint(
        offered_per_s=rate,
        achieved_per_s=requests / duration_s,
        requests=requests,
        duration_s=duration_s,
        mean_batch=requests / sum(p.requests / (p.mean_batch or 1) for p in points),
        utilisation=fmean((p.utilisation or 0) * p.duration_s for p in points) / duration_s,
        spin_share=max(p.spin_share or 0 for p in points),
    )
    if behind := next((p for p in points if p.overloaded), None):
        return replace(point, overloaded=True, reason=behind.reason)
    wait_s = sum((p.mean_wait_s or 0) * p.requests for p in points) / requests
    return _with_latencies(replace(point, mean_wait_s=wait_s), latencies)


def _with_latencies(point: LoadPoint, latencies: Times) -> LoadPoint:
    """Sorts them in place."""
    latencies.sort()
    ordered = cast("list[float]", latencies.data)
    requests, needed = len(latencies), SAMPLES_NEEDED[99]
    return replace(
        point,
        mean_s=float(latencies.mean()),
        median_s=(ordered[(requests - 1) // 2] + ordered[requests // 2]) / 2,
        p90_s=percentile(ordered, 90),
        p99_s=percentile(ordered, 99),
        max_s=ordered[-1],
        reason=f"p99 needs {needed} requests; there were {requests}" if requests < needed else None,
    )


def meets(point: LoadPoint, target_p99_s: float) -> bool:
    return point.p99_s is not None and point.p99_s <= target_p99_s and not point.stopped_early
