"""Shares the seconds of --budget among the load tests, and a test's share among its rates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from flopwatt.analysis.queueing.arrivals import LEAST_S
from flopwatt.features.load.demand import P99_REQUESTS

# Kept for ending the workers, saving and printing.
_CLOSING_S = 0.5
# Kept for the fidelity of models, which is judged after the last test.
_FIDELITY_SHARE, _FIDELITY_S = 0.15, 10.0
# A stretch is planned to end before its time does: its outputs are checked, and calls may slow.
_PLANNED_SHARE, _CHECK_S = 0.95, 0.15
# A test that runs this far past its share is stopped, so that a hang cannot take the others'.
_OVERRUN = 1.5
# The probes that a search needs for a useful bracket.
_PROBES = 6
# A single request cannot queue behind another, and gives no rate.
_FEWEST = 2


@dataclass(frozen=True, kw_only=True)
class Share:
    """One test's time, on the monotonic clock. Each time is infinite where there is no budget."""

    seconds: float
    end_s: float
    # Its preparation is stopped at this time.
    prepared_by_s: float
    # The end of the time for all the tests.
    last_s: float

    def load_times(self, now_s: float) -> tuple[float, float]:
        """When its load should end, and when that is stopped, if it begins now."""
        # Having paid for the preparation, it gets a little load even where its share is spent.
        end_s = max(self.end_s, now_s + LEAST_S)
        return min(end_s, self.last_s), min(now_s + _OVERRUN * (end_s - now_s), self.last_s)


@dataclass(frozen=True)
class Budget:
    seconds: float = math.inf
    # When the command started, on the monotonic clock.
    began_s: float = 0.0

    @property
    def end_s(self) -> float:
        """When the last worker must end."""
        return self.began_s + self.seconds - _CLOSING_S

    def share(self, now_s: float, tests: int, *, judged: bool) -> Share:
        """For the first of the `tests` that remain. What it leaves goes to the others."""
        last_s = self.end_s - judged * min(_FIDELITY_SHARE * self.seconds, _FIDELITY_S)
        left_s = max(last_s - now_s, 0.0)
        seconds = left_s / tests
        # Equal shares that are all too short for a preparation would give no result at all.
        prepared_by_s = now_s + max(seconds, left_s / 2)
        return Share(
            seconds=seconds, end_s=now_s + seconds, prepared_by_s=prepared_by_s, last_s=last_s
        )


def requests_within(seconds: float, rate: float, capacity: float) -> float:
    """How many requests are served in that time. A rate above capacity leaves a queue to empty."""
    return max(_PLANNED_SHARE * seconds - _CHECK_S, 0.0) * min(rate, capacity)


def seconds_for(requests: float, rate: float, capacity: float) -> float:
    return (requests / min(rate, capacity) + _CHECK_S) / _PLANNED_SHARE


def rate_requests(
    left_s: float, wanted: Sequence[tuple[float, int]], capacity: float, *, searches: bool
) -> int | None:
    """For the first of the rates that remain, each with the requests that it would have had.

    Each rate's p99 comes first, and the rest is shared. None if the time holds no load.
    """
    (rate, most), count = wanted[0], len(wanted)
    own_s, *later = (seconds_for(min(n, P99_REQUESTS), r, capacity) for r, n in wanted)
    if (spare_s := left_s - own_s - sum(later)) >= 0:
        more_s = spare_s / (count + _PROBES * searches)
        requests = max(requests_within(own_s + more_s, rate, capacity), P99_REQUESTS)
    else:
        unclaimed_s = 0.0 if searches else left_s - sum(later)
        seconds = min(own_s, max(unclaimed_s, left_s / (count + searches)))
        requests = round(requests_within(seconds, rate, capacity), 6)
    return int(min(requests, most)) if requests >= _FEWEST else None


def probe_requests(
    left_s: float, rate: float, capacity: float, *, fewest: int, most: int, done: int
) -> int | None:
    """For a search that has `done` so many probes. None if the time cannot hold the `fewest`."""
    if requests_within(left_s, rate, capacity) < fewest:
        return None
    fair = requests_within(left_s / max(_PROBES - done, 2), rate, capacity)
    return int(min(max(fair, fewest), most))
