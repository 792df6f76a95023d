"""The worker's side of a soak: load in short stretches, with the outputs checked between them."""

from collections.abc import Iterator
from dataclasses import replace as altered

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.core.measure.cold import rotating
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.rechecks import Checker
from flopwatt.core.measure.sustain import BURST_S, Window, calls_in, queued
from flopwatt.core.measure.timing import NANO, sample, warm_up
from flopwatt.core.measure.trial import TRIAL_S, fullest, method_of
from flopwatt.core.measure.verified import VerifiedCall
from flopwatt.core.runner.held import held_call
from flopwatt.schema.result import Status

# A stretch is this share of the time so far, so the time of a drop is known to within 10%.
_GROWTH = 0.1
# A short soak needs enough of them to tell a drop from noise.
_FEWEST_STRETCHES = 60
LONGEST_STRETCH_S = 1.0
# The device idles while its output is fetched and compared, and must not cool for it.
_CHECK_SHARE = 0.02
# A pause releases a power cap, which would hide when the first drop came.
_FIRST_CHECK_S = 1.0
# Lengthens the last stretch a little, so that a tiny extra one is rarely needed.
_MARGIN = 1.03


class WarmedUp(Struct, frozen=True):
    """The check of the call after its warm-up, and how the device will be kept full."""

    outcome: Outcome
    method: str | None = None


class SoakStep(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One stretch of load. If its output was checked, that happened after its window."""

    window: Window
    # How many outputs have been checked so far.
    checks: int = 0
    # Set only if the check changed the outcome.
    outcome: Outcome | None = None
    last: bool = False


class WarmUpSoak(Struct, frozen=True):
    def perform(self) -> WarmedUp:
        with held_call() as held:
            return held.state(SoakLoop).warmed_up


class NextStep(Struct, frozen=True):
    """Run one more stretch of load. `start_s` is on the clock that all processes share."""

    start_s: float
    duration_s: float

    def perform(self) -> SoakStep | None:
        with held_call() as held:
            return held.state(SoakLoop).next_step(self.start_s, self.duration_s)


class SoakLoop:
    def __init__(self, verified: VerifiedCall) -> None:
        """Warms up and verifies again. The load may begin only if `warmed_up` is then `ok`."""
        verified.refuse_reset("a soak")
        self._timer = timer = verified.timer
        self._calls = verified.calls
        call = rotating(self._calls)
        warm_up(call, timer.clock)
        trial = sample(call, TRIAL_S, clock=timer.clock)
        full, rate = fullest(call, len(trial.nanoseconds) / trial.elapsed_s, timer)
        if full is not call:
            self._calls = [full]
        self._rate = queued(full, calls_in(BURST_S, rate), timer.clock).calls_per_s
        self._checker = Checker(verified.proof, verified.outcome)
        self.warmed_up = WarmedUp(self._checker.learn(self._calls[0]), method_of(call, full))
        # A new rotation, so that the count of calls tells which copy of the data was used last.
        self._full, self._made = rotating(self._calls), 0
        self._handle: object = None
        self._steps: Iterator[SoakStep] | None = None

    def next_step(self, start_s: float, duration_s: float) -> SoakStep | None:
        """None after the last."""
        self._steps = self._steps or self.steps(start_s, duration_s)
        return next(self._steps, None)

    def steps(self, start_s: float, duration_s: float) -> Iterator[SoakStep]:
        """From `start_s` on the timer's clock, until the time is over or an output is wrong."""
        self._timer.sleep(max(0.0, start_s - self._now()))
        if self._rate * BURST_S > 1:
            # The first launch after a rest wakes the device, and the host's caches.
            self._queue(1)
        check_at_s, last = start_s + _FIRST_CHECK_S, False
        while not last:
            length_s = _stretch_length(self._now() - start_s, duration_s)
            window = self._queue(calls_in(length_s, self._rate))
            self._rate = window.calls_per_s
            last, changed = window.end_s - start_s >= duration_s, None
            if last or window.end_s >= check_at_s:
                maker = self._calls[(self._made - 1) % len(self._calls)]
                changed = self._checker.check(maker, self._handle)
                check_at_s = window.end_s + (self._now() - window.end_s) / _CHECK_SHARE
            if changed is not None and changed.status != Status.OK:
                reason = f"after {window.end_s - start_s:,.1f} s of load, {changed.reason}"
                last, changed = True, replace(changed, reason=reason)
            yield SoakStep(window=window, checks=self._checker.checks, outcome=changed, last=last)

    def _queue(self, calls: int) -> Window:
        """Keeps the last call's handle, so that what is checked was made under load."""
        wait, self._handle = self._full.wait, None

        def keep(handle: object) -> None:
            if wait is not None:
                wait(handle)
            self._handle = handle

        window = queued(altered(self._full, wait=keep), calls, self._timer.clock)
        self._made += round(window.calls)
        return window

    def _now(self) -> float:
        return self._timer.clock() * NANO


def _stretch_length(elapsed_s: float, duration_s: float) -> float:
    longest_s = min(LONGEST_STRETCH_S, duration_s / _FEWEST_STRETCHES)
    length_s = max(BURST_S, min(_GROWTH * elapsed_s, longest_s))
    left_s = duration_s - elapsed_s
    return length_s if left_s > 1.5 * length_s else max(BURST_S, _MARGIN * left_s)
