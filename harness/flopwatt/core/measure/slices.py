"""Times a call in short slices, so that other processes can be timed between them."""

import statistics

from msgspec.structs import replace

from flopwatt.core.measure.cold import rotating
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.timing import NANO, Samples, sample, warm_up
from flopwatt.core.measure.trial import round_of
from flopwatt.core.measure.verified import VerifiedCall
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Status

# Shorter than most changes of a shared machine's speed.
SLICE_S = 0.02
# Not timed: another process has filled the caches, and this one's threads must wake.
_WAKING_S = 0.002


class SliceTimer:
    def __init__(self, verified: VerifiedCall) -> None:
        self._verified, self._clock = verified, verified.timer.clock
        self._call = rotating(verified.calls)
        self._times: list[int] = []
        self._settled = True

    def warm_up(self) -> None:
        self._settled = warm_up(self._call, self._clock)

    def time_slice(self) -> float:
        """The slice's median, in seconds."""
        sample(self._call, _WAKING_S, clock=self._clock)
        times = sample(self._call, SLICE_S, clock=self._clock).nanoseconds
        self._times += times
        return statistics.median(times) * NANO

    def finish(self) -> Outcome:
        """Verify the call again, and make one round of all the slices."""
        outcome = self._verified.check_again()
        if outcome.status != Status.OK:
            return outcome
        measured = round_of(Samples(self._times, max(sum(self._times), 1) * NANO))
        # Slices never keep the device full, so they give no throughput.
        measured = replace(
            measured, started=self._verified.started, calls_per_s=None, throughput_method=None
        )
        warnings = () if self._settled else (Caution.UNSETTLED,)
        return replace(outcome, round=measured, warnings=(*outcome.warnings, *warnings))
