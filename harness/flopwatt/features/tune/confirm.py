"""The real load test that confirms a setting within --p99, with all its instances running."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from flopwatt.analysis.queueing import MAX_REQUESTS, Policy, meets
from flopwatt.analysis.queueing.rates import LEAST_SHARE
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.case_worker import CaseWorker
from flopwatt.core.runner.runner import Runner
from flopwatt.features.load.budget import requests_within, seconds_for
from flopwatt.features.load.demand import P99_REQUESTS, Demand, batch_sizes, fewest_requests
from flopwatt.features.load.rate_search import OutOfTime, RateSearch, per_second, short_time
from flopwatt.features.load.record import LoadRecord
from flopwatt.features.load.serving import Rejected, Serving
from flopwatt.schema.load import Load, LoadPoint
from flopwatt.schema.tune import Figures, Objective

# After a miss the rate falls to this share of itself. A fall to over the second is not worth a try.
_LOWER, _TOO_CLOSE = 0.7, 0.9
_ATTEMPTS = 3
# With time to spare a test lasts this long, so that one stall is under 1% of it.
_USUAL_S = 5.0
# For each batch size: its warm-up, and the timing of its calls.
_CALIBRATION_S = 0.7


class Verdict(StrEnum):
    CONFIRMED = "confirmed"
    # Its p99 was over the limit at every rate that was tried.
    MISSED = "missed"
    # It crashed, hung or gave wrong outputs.
    FAILED = "failed"
    # The budget could not hold a test, so nothing speaks for or against the setting.
    UNTESTED = "untested"


@dataclass(frozen=True, kw_only=True)
class Confirmation:
    verdict: Verdict
    confirmed_per_s: float | None = None
    # The queue model's rate, or the confirmed one where a higher rate missed.
    served_per_s: float
    # Why it is not confirmed, or why only at a lower rate.
    reason: str | None = None
    # Of all the instances together. None if no rate was tested, or if the setting failed.
    load: Load | None = None
    # How it failed.
    outcome: Outcome | None = None

    @property
    def lowered(self) -> bool:
        """Whether it passed only after a higher rate had missed."""
        return self.confirmed_per_s == self.served_per_s


def first_rate(served_per_s: float) -> float:
    """As far below the queue model's rate as a load test has been seen to fall."""
    return LEAST_SHARE * served_per_s


def confirm_seconds(served_per_s: float, instances: int = 1, batch: int = 1) -> float:
    """About how long a test that passes takes, once its workers have started and prepared."""
    rate = first_rate(served_per_s)
    load_s = seconds_for(_wanted(rate, batch * instances), rate, math.inf)
    return load_s + _CALIBRATION_S * len(batch_sizes(batch))


def rival_rate(objective: Objective, best: Figures, rival: Figures | None) -> float:
    """The modelled rate below which the best would lose to its rival."""
    if rival is not None and objective is Objective.THROUGHPUT:
        return rival.served_per_s or 0.0
    if rival is not None and objective is Objective.COST and rival.cost_per_million:
        return (best.served_per_s or 0.0) * (best.cost_per_million or 0.0) / rival.cost_per_million
    return 0.0


def cannot_confirm(served_per_s: float, left_s: float) -> str | None:
    """Why so many seconds of load cannot confirm that rate of the queue model's, if they cannot."""
    return _shortfall(first_rate(served_per_s), left_s)


def confirm(
    runner: Runner,
    workers: Sequence[CaseWorker],
    items: Mapping[int, Item],
    *,
    served_per_s: float,
    target_p99_s: float,
    until_s: float,
    rival_per_s: float = 0.0,
) -> Confirmation:
    """Call it within `runner.until(until_s)`, with a fresh worker for each instance.

    `items` has the setting at each batch size to prepare. `rival_per_s` is from `rival_rate`.
    """
    demand = Demand(target_p99_s=target_p99_s, policy=Policy(max_batch=max(items)))
    record = LoadRecord(items[max(items)], demand)
    serving = Serving(runner, workers, record, demand.policy)
    points: list[LoadPoint] = []

    def offer(rate: float, requests: int) -> LoadPoint:
        points.append(serving.offer(rate, requests, target_p99_s))
        return points[-1]

    try:
        serving.prepare(items)
        found = try_rates(
            offer,
            lambda: until_s - time.monotonic(),
            served_per_s=served_per_s,
            rival_per_s=rival_per_s,
            target_p99_s=target_p99_s,
            places=len(workers) * max(items),
        )
    except OutOfTime:
        reason = "the budget ended while its load test was being prepared"
        return Confirmation(verdict=Verdict.UNTESTED, served_per_s=served_per_s, reason=reason)
    except Rejected:
        outcome = record.outcome
        return Confirmation(
            verdict=Verdict.FAILED,
            served_per_s=served_per_s,
            reason=f"its load test failed: {outcome.reason}",
            outcome=outcome,
        )
    if not points:
        return found
    bound = "a lower bound: no higher rate was tested"
    record.conclude(RateSearch(tuple(points[::-1]), found.confirmed_per_s, found.reason or bound))
    return replace(found, load=record.result().load)


def try_rates(
    offer: Callable[[float, int], LoadPoint],
    left_s: Callable[[], float],
    *,
    served_per_s: float,
    rival_per_s: float,
    target_p99_s: float,
    places: int,
) -> Confirmation:
    """Offer one rate, and lower ones while it could still win. `places` is in all full batches."""
    rate, missed, stop = first_rate(served_per_s), None, None
    for _ in range(_ATTEMPTS):
        if stop := _shortfall(rate, seconds := left_s()):
            break
        try:
            point = offer(rate, int(min(_wanted(rate, places), _held(rate, seconds))))
        except OutOfTime:
            stop = f"the budget ended during the load test at {per_second(rate)}"
            break
        if meets(point, target_p99_s):
            return Confirmation(
                verdict=Verdict.CONFIRMED,
                confirmed_per_s=rate,
                served_per_s=rate if missed else served_per_s,
                reason=missed and f"{missed}, so the queue model's rate is too high",
            )
        missed = _miss(point, target_p99_s)
        # The rival would be tested as far below its own modelled rate.
        lower = max(_LOWER * rate, first_rate(rival_per_s))
        if lower > _TOO_CLOSE * rate:
            stop = "at a lower rate it would not be the best"
            break
        rate = lower
    return Confirmation(
        verdict=Verdict.MISSED if missed else Verdict.UNTESTED,
        served_per_s=served_per_s,
        reason="; ".join(filter(None, (missed, stop))),
    )


def _wanted(rate: float, places: int) -> int:
    return min(max(fewest_requests(places), math.ceil(rate * _USUAL_S)), MAX_REQUESTS)


def _held(rate: float, seconds: float) -> float:
    return requests_within(seconds, rate, math.inf)


def _shortfall(rate: float, left_s: float) -> str | None:
    if _held(rate, left_s) >= P99_REQUESTS:
        return None
    return (
        f"a p99 needs {P99_REQUESTS} requests, which take "
        f"{math.ceil(seconds_for(P99_REQUESTS, rate, math.inf)):,} s at {per_second(rate)}, "
        f"and the budget had {math.floor(max(left_s, 0)):,} s left"
    )


def _miss(point: LoadPoint, target_p99_s: float) -> str:
    where = f"in a load test at {per_second(point.offered_per_s)}"
    if point.p99_s is None:
        return f"{where} it could not keep up"
    return f"{where} its p99 was {short_time(point.p99_s)}, over {short_time(target_p99_s)}"
