"""The device's own time for a call, taken after all of a worker's latencies.

A profiler stays attached to its process, and may slow every launch that follows. So timed calls
are held, and profiled together just before the worker ends.
"""

from collections import deque

from msgspec.structs import replace

from flopwatt.backends.base import NoProfile, Prepared, Profile
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.sustain import REST_S, calls_in, queued
from flopwatt.core.measure.timing import Timer

# Within a burst, so that the figure does not depend on how hot the device already is.
PROFILE_S = 0.02
# Bounds the size of the trace.
MAX_CALLS = 200

NO_PROFILER = "the runtime has no profiler for this device"
NOT_REACHED = "the worker ended before the profiler ran"


class Held:
    """The calls that await the profiler, oldest first."""

    def __init__(self) -> None:
        self._calls: deque[tuple[Prepared, float]] = deque()

    def keep(self, outcome: Outcome, call: Prepared | None) -> Outcome:
        """Hold `call` if it can be profiled, and say so in the outcome."""
        measured = outcome.round
        if call is None or call.profile is None or measured is None:
            return outcome
        self._calls.append((call, measured.median_s))
        return replace(outcome, held=True, round=replace(measured, device_time_reason=NOT_REACHED))

    def profile_next(self, timer: Timer) -> Profile | str:
        """The profile, or why there is none."""
        call, latency_s = self._calls.popleft()
        assert call.profile is not None
        calls = min(MAX_CALLS, calls_in(PROFILE_S, 1 / latency_s))
        if call.resume is not None:
            call.resume()
        timer.sleep(REST_S)
        # Other cases have had the caches since this one was timed.
        queued(call, min(calls, 2), timer.clock)
        try:
            return call.profile(call.run, calls)
        except NoProfile as absence:
            return str(absence)
