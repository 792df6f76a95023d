"""Sends requests to a device at scheduled times, whether or not it has kept up."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from flopwatt.analysis.queueing.arrivals import MAX_REQUESTS, SEED, Policy, dealt
from flopwatt.analysis.queueing.point import summarise
from flopwatt.analysis.queueing.serving import Batches, serve
from flopwatt.core.measure.pacing import FEWEST_PACED, PACED_S, PACED_SHARE, Pacer, punctual_timers
from flopwatt.core.measure.timing import NANO, Timer, collector_paused
from flopwatt.schema.load import LoadPoint, Service

KEPT_SAMPLES = 256


@dataclass(frozen=True)
class ServedStretch:
    point: LoadPoint
    # Of the sizes that were used, smallest first.
    service: tuple[Service, ...]
    # On the timer's clock.
    start_s: float
    end_s: float
    # What the last call of each size returned.
    handles: dict[int, object]
    batches: Batches


class _Live:
    def __init__(
        self, calls: Mapping[int, Callable[[], object]], sizes: list[int], timer: Timer
    ) -> None:
        self.calls, self.sizes, self.clock = calls, sizes, timer.clock
        self.handles: dict[int, object] = {}
        self.pacer = Pacer(timer)
        self.origin = timer.clock()

    def ready(self, due: float) -> float:
        now = (self.pacer.wait_until(self.origin + round(due / NANO)) - self.origin) * NANO
        # Rounding to the clock's step must not put it before the arrival that it waited for.
        return now if now > due else due

    def run(self, count: int) -> float:
        size = self.sizes[bisect_left(self.sizes, count)]
        handle = self.calls[size]()
        end = self.clock()
        # After the clock is read, so that freeing the previous output is not timed.
        self.handles[size] = handle
        return (end - self.origin) * NANO


def _service(batches: Batches, sizes: list[int]) -> tuple[Service, ...]:
    seconds = np.maximum(batches.ends - batches.starts, 0)
    padded = np.searchsorted(sizes, batches.counts)
    found = []
    for index, size in enumerate(sizes):
        taken = seconds[padded == index]
        if count := len(taken):
            kept = np.linspace(0, count - 1, min(count, KEPT_SAMPLES)).round().astype(int)
            samples = tuple(taken[kept].round(9).tolist())
            found.append(
                Service(batch=size, count=count, mean_s=float(taken.mean()), samples_s=samples)
            )
    return tuple(found)


def offer(
    calls: Mapping[int, Callable[[], object]],
    rate: float,
    requests: int,
    policy: Policy,
    timer: Timer,
    *,
    target_p99_s: float | None = None,
    capacity_per_s: float = math.inf,
    seed: int = SEED,
    share: tuple[int, int] = (0, 1),
) -> ServedStretch:
    """Offer `requests`, but at most MAX_REQUESTS, at `rate` a second.

    `calls` has a warm, blocking, whole request for each batch size; a batch between two sizes is
    padded to the larger. With `target_p99_s` the stretch ends once that is certainly missed.
    Only its `share` of the requests comes to this device, as in `dealt`.
    """
    sizes = policy.sizes(calls)
    arrivals = dealt(rate, min(requests, MAX_REQUESTS), policy, share, seed)
    rate /= share[1]
    with collector_paused(), punctual_timers():
        live = _Live(calls, sizes, timer)
        batches = serve(arrivals, rate, policy, live, target_p99_s)
    point = summarise(batches, rate, policy, sizes, capacity_per_s)
    start_s = live.origin * NANO
    return ServedStretch(
        replace(point, spin_share=live.pacer.spun_ns * NANO / point.duration_s),
        _service(batches, sizes),
        start_s,
        start_s + point.duration_s,
        live.handles,
        batches,
    )


def paced_seconds(call: Callable[[], object], median_s: float, timer: Timer) -> float | None:
    """The mean time of a call under a half load. Caches cool and clocks fall while it waits."""
    rate = PACED_SHARE / median_s
    if (requests := int(rate * PACED_S)) < FEWEST_PACED:
        return None
    (service,) = offer({1: call}, rate, requests, Policy(), timer).service
    return service.mean_s
