"""Times a call in short slices, so that other processes can be timed between them."""

import statistics

from msgspec.structs import replace

from flopwatt.analysis.stats import SAMPLES_NEEDED
from flopwatt.core.measure.cold import rotating
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.timing import (
    CPU_SAMPLE_S,
    MIN_CALLS,
    NANO,
    SLICE_S,
    Samples,
    Warmed,
    sample,
    warmed_up,
)
from flopwatt.core.measure.trial import TimedCall, round_of
from flopwatt.core.measure.verified import VerifiedCall
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Status

# Not timed: another process has filled the caches, and this one's threads must wake.
WAKING_S = 0.002
# Such a call is too long for that to matter, and outlasts two blocks of a warm-up.
_LONG_CALL_S = 0.05


class SliceTimer:
    def __init__(self, verified: VerifiedCall) -> None:
        self._verified, self._clock = verified, verified.timer.clock
        self._call = rotating(verified.calls)
        self._times: list[int] = []
        self._elapsed_s = 0.0
        self._warmed = Warmed(settled=True, call_s=0.0)

    def warm_up(self) -> float:
        """About how long a call takes, in seconds."""
        self._warmed = warmed_up(self._call, self._clock, SLICE_S, _LONG_CALL_S)
        return self._warmed.call_s

    def time_slice(self) -> float:
        """The slice's median, in seconds."""
        self._wake()
        return statistics.median(self._sample(SLICE_S).nanoseconds) * NANO

    @property
    def warmed(self) -> Warmed:
        return self._warmed

    def dated_slice(self, seconds: float) -> tuple[float, Samples]:
        """When it began and its samples, for a slice that other processes run at the same time."""
        self._wake()
        return self._clock() * NANO, sample(self._call, seconds, clock=self._clock)

    def timed(self, *, in_turns: bool) -> TimedCall:
        """The slices, with any calls that they lack for the percentiles of an unbroken loop.

        If not `in_turns`, that loop is run in their place.
        """
        if not in_turns:
            self._times, self._elapsed_s = [], 0.0
            self._wake()
            self._sample(CPU_SAMPLE_S, MIN_CALLS)
        elif (lacking := self._wanted() - len(self._times)) > 0:
            self._wake()
            self._sample(0, lacking)
        return TimedCall(self._call, Samples(self._times, self._elapsed_s), self._warmed.settled)

    def _wanted(self) -> int:
        unbroken = CPU_SAMPLE_S * len(self._times) / max(self._elapsed_s, NANO)
        return max([MIN_CALLS, *(n for n in SAMPLES_NEEDED.values() if n <= unbroken)])

    def _wake(self) -> None:
        if self._warmed.call_s < _LONG_CALL_S:
            sample(self._call, WAKING_S, clock=self._clock)

    def _sample(self, seconds: float, min_calls: int = 1) -> Samples:
        samples = sample(self._call, seconds, min_calls, self._clock)
        self._times += samples.nanoseconds
        self._elapsed_s += samples.elapsed_s
        return samples

    def finish(self) -> Outcome:
        """Verify the call again, and make a round that has only the slices' latency."""
        outcome = self._verified.check_again()
        if outcome.status != Status.OK:
            return outcome
        measured = round_of(Samples(self._times, max(sum(self._times), 1) * NANO))
        # Slices never keep an accelerator full, so they give no throughput.
        measured = replace(
            measured, started=self._verified.started, calls_per_s=None, throughput_method=None
        )
        warnings = () if self._warmed.settled else (Caution.UNSETTLED,)
        return replace(outcome, round=measured, warnings=(*outcome.warnings, *warnings))
