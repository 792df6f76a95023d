"""Where a result's throughput is far from what its latency implies, and the recorded cause."""

import statistics
from enum import StrEnum
from typing import NamedTuple

from flopwatt.schema.cautions import Caution, reworded
from flopwatt.schema.result import Result
from flopwatt.schema.roofline import LAUNCH

# A mean and a median of the same calls often differ by less than this factor.
_NOTABLE = 1.2


class Cause(StrEnum):
    QUEUED = "queued calls overlap"
    PIPELINED = "asynchronous requests overlap"
    HIDDEN_LAUNCH = "launch-bound, and queued calls overlap"
    LONG_TAIL = "a long tail of slow calls"
    POWER_CAP = "a power cap"
    THERMAL = "thermal throttling"
    OTHER_LOAD = "other load"
    LAUNCH_BOUND = "launch-bound"
    UNKNOWN = "no cause was recorded"


class RateGap(NamedTuple):
    # The sustained calls a second, divided by 1 / latency.
    factor: float
    cause: Cause


def rate_gap(result: Result) -> RateGap | None:
    rate, latency = result.throughput, result.latency_s
    if not (result.is_bench and rate and rate.calls_per_s and latency and latency.median > 0):
        return None
    factor = rate.calls_per_s * latency.median
    if 1 / _NOTABLE < factor < _NOTABLE:
        return None
    warnings = reworded(result.warnings)
    launch_bound = Caution.LAUNCH_BOUND in warnings or (
        result.roofline is not None and result.roofline.bound == LAUNCH
    )
    if factor > 1:
        causes = {
            Cause.PIPELINED: rate.method == "asynchronous requests",
            Cause.HIDDEN_LAUNCH: rate.method == "queued calls" and launch_bound,
            Cause.QUEUED: rate.method == "queued calls",
        }
    else:
        causes = {
            # The tail must account for half of the gap or more.
            Cause.LONG_TAIL: _mean_over_median(result) ** 2 * factor >= 1,
            Cause.POWER_CAP: Caution.POWER_CAPPED in warnings,
            Cause.THERMAL: Caution.THERMAL in warnings,
            Cause.OTHER_LOAD: Caution.OTHER_LOAD in warnings,
            Cause.LAUNCH_BOUND: launch_bound,
        }
    return RateGap(factor, next((cause for cause, seen in causes.items() if seen), Cause.UNKNOWN))


def _mean_over_median(result: Result) -> float:
    rounds = [r for r in result.rounds if r.samples_s and r.median_s > 0]
    return statistics.median([statistics.fmean(r.samples_s) / r.median_s for r in rounds] or [1])
