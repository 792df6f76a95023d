"""Rates with the device kept full: in a burst, and once a power limit has had time to act."""

import math
from dataclasses import dataclass

from flopwatt.backends.base import Prepared
from flopwatt.core.measure.timing import NANO, Clock, Timer, agreed, collector_paused

# An H200 holds its top clock for 45 ms of a large product; then its power cap costs 15%.
BURST_S = 0.025
# Long enough for that cap to be released.
REST_S = 0.2
RAMP_S = 0.3
WINDOW_S = 0.5
# Makes it rare that a window which must reach its length needs a second batch.
_MARGIN = 1.03


@dataclass(frozen=True)
class Lengths:
    """The shortest ramp and window that the power sensors need."""

    ramp_s: float
    window_s: float


@dataclass(frozen=True)
class Window:
    """Calls that were queued without waiting for each. Times are on the timer's clock."""

    # Not whole where the window cuts through the calls of several processes.
    calls: float
    start_s: float
    end_s: float

    @property
    def seconds(self) -> float:
        return self.end_s - self.start_s

    @property
    def calls_per_s(self) -> float:
        return self.calls / self.seconds


def queued(call: Prepared, calls: int, clock: Clock) -> Window:
    """Queue a number of calls. A time limit would fail: minutes of work queue in a moment."""
    run, wait = call.run, call.wait
    # A pipeline's last calls would otherwise leave some of its requests idle.
    calls = call.depth * max(1, math.ceil(calls / call.depth))
    # This also starts the ranks together.
    calls = int(agreed(call, calls))
    with collector_paused():
        start = clock()
        for _ in range(calls - 1):
            run()
        handle = run()
        if wait is not None:
            wait(handle)
        return Window(calls, start * NANO, clock() * NANO)


def calls_in(seconds: float, calls_per_s: float) -> int:
    return max(1, round(seconds * calls_per_s))


def ramp(call: Prepared, calls_per_s: float, seconds: float, clock: Clock) -> float:
    """Keep the device full for `seconds`, from a guess at its rate. Returns the rate reached."""
    spent = 0.0
    while spent < seconds:
        window = queued(call, calls_in(seconds / 3, calls_per_s), clock)
        spent += agreed(call, window.seconds)
        calls_per_s = window.calls_per_s
    return calls_per_s


def sustain(
    call: Prepared,
    calls_per_s: float,
    timer: Timer,
    ramp_s: float = RAMP_S,
    window_s: float = WINDOW_S,
) -> Window:
    """The window that follows the ramp, with no pause between them."""
    rate = ramp(call, calls_per_s, ramp_s, timer.clock)
    return queued(call, max(2 * call.depth, calls_in(window_s, rate)), timer.clock)


def sustain_for(call: Prepared, calls_per_s: float, timer: Timer, least: Lengths) -> Window:
    """As `sustain`, but calls that come faster than in the ramp do not cut the window short."""
    seconds = max(WINDOW_S, least.window_s)
    rate = ramp(call, calls_per_s, least.ramp_s, timer.clock)
    window = queued(call, max(2 * call.depth, calls_in(_MARGIN * seconds, rate)), timer.clock)
    while agreed(call, seconds - window.seconds) > 0:
        calls = calls_in(_MARGIN * seconds - window.seconds, window.calls_per_s)
        more = queued(call, calls, timer.clock)
        window = Window(window.calls + more.calls, window.start_s, more.end_s)
    return window


def burst(call: Prepared, calls_per_s: float, timer: Timer) -> Window:
    timer.sleep(REST_S)
    # The first launch after a rest wakes the device, and the host's caches.
    queued(call, 1, timer.clock)
    return queued(call, calls_in(BURST_S, calls_per_s), timer.clock)
