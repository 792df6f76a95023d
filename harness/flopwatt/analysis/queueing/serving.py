"""The batching rule: the one loop that drives both a real device and a simulated one."""

import math
from array import array
from bisect import bisect_right
from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np
from numpy.typing import NDArray

from flopwatt.analysis.queueing.arrivals import Policy, Times
from flopwatt.analysis.queueing.overload import PATIENCE_S, QueueBacklog
from flopwatt.analysis.stats import SAMPLES_NEEDED

# Once this share of requests is late, the target is certainly missed. A p99 allows half of it.
_CERTAIN_MISS = 0.02


class Server(Protocol):
    """Times are seconds from the start of the schedule."""

    def ready(self, due: float) -> float:
        """Wait until `due`, unless it has passed. Returns the time."""

    def run(self, count: int) -> float:
        """Serve `count` requests as one batch. Returns the time at which they are done."""


@dataclass(frozen=True)
class Batches:
    """What was served, in order. `arrivals` has one entry a request, the others one a batch."""

    arrivals: Times
    counts: NDArray[np.int64]
    # When each batch was allowed to start, and when it started.
    allowed: Times
    starts: Times
    ends: Times
    # The queue that the last batch left.
    backlog: QueueBacklog
    gave_up_overloaded: bool
    gave_up_late: bool


def serve(
    arrivals: Times, rate: float, policy: Policy, server: Server, target_p99_s: float | None = None
) -> Batches:
    """Serve a schedule, until it ends, the queue cannot recover, or the target cannot be met."""
    # Indexing a view gives plain floats, several times as fast as NumPy's own.
    times = cast("list[float]", arrivals.data)
    most, max_wait_s = policy.max_batch, policy.max_wait_s
    requests = len(times) - most + 1
    limit_s = math.inf if target_p99_s is None else target_p99_s
    most_late, supported = _CERTAIN_MISS * requests, SAMPLES_NEEDED[99]
    counts, allowed, starts, ends = array("q"), array("d"), array("d"), array("d")
    ready, run = server.ready, server.run
    backlog = QueueBacklog(most / rate)
    served = late = 0
    end = 0.0
    overloaded = missed = False
    while served < requests and not (overloaded or missed):
        oldest, filled = times[served], times[served + most - 1]
        due = oldest + max_wait_s
        if filled < due:
            due = filled
        queued = due <= end
        if queued:
            due = end
        start = ready(due)
        count = most
        if filled > start:
            count = bisect_right(times, start, served, served + most) - served
        end = run(count)
        counts.append(count)
        allowed.append(due)
        starts.append(start)
        ends.append(end)
        if end - oldest > limit_s:
            late += bisect_right(times, end - limit_s, served, served + count) - served
        served += count
        missed = late > most_late and supported <= served < requests
        if queued and count == most:
            backlog.add(end - due)
            overloaded = backlog.seconds > PATIENCE_S and backlog.is_hopeless(end)
        elif backlog.batches:
            backlog.clear()
    return Batches(
        arrivals[:served],
        np.asarray(counts),
        np.asarray(allowed),
        np.asarray(starts),
        np.asarray(ends),
        backlog,
        overloaded,
        missed,
    )
