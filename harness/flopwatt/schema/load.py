"""What `load` adds to a result: latency and power at each rate of requests that was offered."""

from enum import StrEnum

from msgspec import Struct

from flopwatt.schema.power import Energy

POISSON, FIXED = "poisson", "fixed"
# Begins the reason of whatever --budget left undone.
NO_TIME = "the budget ended"


class Miss(StrEnum):
    """Why a load test fails. This is worked out from the record, and is not stored."""

    OVERLOADED = "overloaded"
    LATE = "misses the target"
    UNTOLD = "too few requests to judge the target"
    NO_RATE = "no rate meets the target"


class Service(Struct, frozen=True, kw_only=True):
    """How long the device took over a batch of one size, with its upload and download."""

    batch: int
    count: int
    mean_s: float
    # At most 256, evenly spaced.
    samples_s: tuple[float, ...] = ()


class LoadPoint(Struct, frozen=True, kw_only=True):
    """One stretch at one rate. A request's latency runs from its scheduled arrival."""

    offered_per_s: float
    achieved_per_s: float
    # Those that were completed.
    requests: int
    duration_s: float
    # The queue kept growing. Latencies are then null, since they depend on the duration.
    overloaded: bool = False
    # A percentile is null if there are too few requests for it.
    mean_s: float | None = None
    median_s: float | None = None
    p90_s: float | None = None
    p99_s: float | None = None
    max_s: float | None = None
    # From a request's arrival until its batch starts.
    mean_wait_s: float | None = None
    mean_batch: float | None = None
    # The share of the time in which a batch was being served.
    utilisation: float | None = None
    # Over the whole stretch, idle time included. Its calls and items are requests.
    energy: Energy | None = None
    # The share of the time in which the harness kept a core busy, to start a batch on time.
    spin_share: float | None = None
    # Stopped as soon as the target was certain to be missed. The figures cover the requests so far.
    stopped_early: bool = False
    # Why a latency is null.
    reason: str | None = None

    def miss(self, target_p99_s: float | None) -> Miss | None:
        if self.overloaded:
            return Miss.OVERLOADED
        if target_p99_s is None:
            return None
        if self.stopped_early or (self.p99_s is not None and self.p99_s > target_p99_s):
            return Miss.LATE
        return Miss.UNTOLD if self.p99_s is None else None


class Load(Struct, frozen=True, kw_only=True):
    """One device serving requests, each of which is one call's worth of the case."""

    # `poisson` or `fixed`.
    arrivals: str = POISSON
    max_batch: int = 1
    # How long the oldest request may wait for its batch to fill.
    max_wait_s: float = 0.0
    # Whether upload and download are in a request's time.
    transfers: bool = True
    # The rates that the user gave. Other points were tried by the search.
    rates_per_s: tuple[float, ...] = ()
    # The limit of `--p99`, and the highest rate that was seen to meet it.
    target_p99_s: float | None = None
    highest_per_s: float | None = None
    # Why there is no highest rate, or why it is only a lower bound.
    reason: str | None = None
    # By offered rate, lowest first.
    points: tuple[LoadPoint, ...] = ()
    # The sizes that were prepared. A batch between two is padded to the larger.
    service: tuple[Service, ...] = ()

    @property
    def misses(self) -> list[tuple[float | None, Miss]]:
        """Each given rate that missed, and why. A search misses only by finding no rate."""
        if not self.rates_per_s:
            unmet = self.target_p99_s is not None and self.highest_per_s is None
            return [(None, Miss.NO_RATE)] if unmet else []
        given = (point for point in self.points if point.offered_per_s in self.rates_per_s)
        return [(p.offered_per_s, miss) for p in given if (miss := p.miss(self.target_p99_s))]
