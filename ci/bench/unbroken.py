"""The task that `turns.py` gives its workers."""

import statistics

from msgspec import Struct

from flopwatt.core.measure.timing import NANO, SLICE_S, sample
from flopwatt.core.runner.held import held_call

# Not timed. It is far longer than caches and threads take to wake.
LEAD_S = 0.06


class TurnThenLoop(Struct, frozen=True):
    """The medians of a turn, and of as many calls once the loop has gone on without a break."""

    def perform(self) -> tuple[float, float]:
        from flopwatt.core.measure.slices import SliceTimer

        with held_call() as held:
            turn_s = held.state(SliceTimer).time_slice()
            (call,) = held.verified.calls
            if turn_s < LEAD_S:
                sample(call, LEAD_S)
            return turn_s, statistics.median(sample(call, SLICE_S).nanoseconds) * NANO
