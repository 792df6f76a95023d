"""Wakes on time, with as little spinning as that takes: a spinning core adds to a CPU's watts."""

import ctypes
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from flopwatt.core.measure.timing import NANO, Timer

# A model is also timed with rests between its calls: for this long, busy for this share of it.
PACED_S, PACED_SHARE = 0.3, 0.5
# A call too long for so many hardly notices a rest.
FEWEST_PACED = 8

_PR_SET_TIMERSLACK, _PR_GET_TIMERSLACK = 29, 30
# A wake-up later than this is a stall. Spinning long enough to hide it would cost too much.
MOST_SPIN_NS = 300_000
# The margin grows 3 times as fast as it shrinks, so it settles where 3 wake-ups in 4 are on time.
_LONGER_NS, _SHORTER_NS = 3_000, 1_000
_TRIALS, _TRIAL_NS = 7, 500_000
# This many equal readings in a row mean that the clock is too coarse to spin on.
_STILL_READINGS = 16


@contextmanager
def punctual_timers() -> Iterator[None]:
    """Turn off the 50 µs by which Linux may extend a sleep, which we would have to spin for."""
    if sys.platform != "linux":
        yield
        return
    prctl = ctypes.CDLL(None).prctl
    prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    slack = prctl(_PR_GET_TIMERSLACK, 0, 0, 0, 0)
    if slack > 0:
        prctl(_PR_SET_TIMERSLACK, 1, 0, 0, 0)
    try:
        yield
    finally:
        if slack > 0:
            prctl(_PR_SET_TIMERSLACK, slack, 0, 0, 0)


class Pacer:
    """Sleeps until just before a moment, then spins. The margin follows how late sleeps end."""

    def __init__(self, timer: Timer) -> None:
        self._clock, self._sleep = timer.clock, timer.sleep
        self.spun_ns = 0
        late = statistics.median_low(self._lateness() for _ in range(_TRIALS))
        self._margin_ns = min(max(late, 0), MOST_SPIN_NS)

    def _lateness(self) -> int:
        start = self._clock()
        self._sleep(_TRIAL_NS * NANO)
        return self._clock() - start - _TRIAL_NS

    def wait_until(self, moment: int) -> int:
        """Returns the clock's reading, which is never before `moment`."""
        clock = self._clock
        now = clock()
        if now >= moment:
            return now
        margin = self._margin_ns
        if moment - now > margin:
            self._sleep((moment - now - margin) * NANO)
            now = clock()
            step = _LONGER_NS if now > moment else -_SHORTER_NS
            self._margin_ns = min(max(margin + step, 0), MOST_SPIN_NS)
        woke, still = now, 0
        while now < moment and still < _STILL_READINGS:
            before, now = now, clock()
            still = still + 1 if now == before else 0
        self.spun_ns += now - woke
        while now < moment:
            self._sleep((moment - now) * NANO)
            now = clock()
        return now
