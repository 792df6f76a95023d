"""The time that a call keeps the device busy, measured after all of a worker's latencies.

A profiler stays attached to its process, and may slow every launch that follows. So timed calls
are held, and profiled together just before the worker ends.
"""

from msgspec.structs import replace

from flopwatt.backends.base import NoProfile, Prepared, Profile
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.sustain import REST_S, calls_in, queued
from flopwatt.core.measure.timing import Timer

# No longer than a burst, so that the figure does not depend on how hot the device already is.
PROFILE_S = 0.02
# Bounds the size of the trace.
MAX_CALLS = 200

NO_PROFILER = "the runtime has no profiler for this device"
NOT_REACHED = "the worker ended before the profiler ran"
WITH_RANKS = "a rank's kernels also wait for the other ranks, so their time is not its own"


def awaiting_profiler(outcome: Outcome, call: Prepared) -> Outcome:
    """`outcome`, marked as `held` if its call can be profiled later."""
    if call.profile is None or outcome.round is None:
        return outcome
    return replace(outcome, held=True, round=replace(outcome.round, device_time_reason=NOT_REACHED))


def without_profiler(outcome: Outcome) -> Outcome:
    """For a case with ranks."""
    if outcome.round is None:
        return outcome
    return replace(outcome, round=replace(outcome.round, device_time_reason=WITH_RANKS))


def profile_call(call: Prepared, latency_s: float, timer: Timer) -> Profile | str:
    """The profile, or why there is none."""
    assert call.profile is not None
    calls = min(MAX_CALLS, calls_in(PROFILE_S, 1 / latency_s))
    if call.resume is not None:
        call.resume()
    timer.sleep(REST_S)
    # Other cases have filled the caches since this one was timed.
    queued(call, min(calls, 2), timer.clock)
    try:
        return call.profile(call.run, calls)
    except NoProfile as absence:
        return str(absence)
