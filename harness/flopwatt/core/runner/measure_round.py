"""The task that times a held call in one unbroken round."""

from functools import partial

from msgspec import Struct

from flopwatt.core.measure.device_time import awaiting_profiler, without_profiler
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.sustain import Lengths
from flopwatt.core.runner.held import free_call, free_host_data, held_call


class MeasureRound(Struct, frozen=True):
    """Time a held call. It stays held only if it can be profiled."""

    key: int
    lengths: Lengths | None
    # Whether a sensor counts the power of the host, and so that of other processes.
    host_metered: bool
    cpu_sample_s: float
    # The ids of the other ranks' processes on this machine, whose work is no other load.
    fellows: tuple[int, ...] = ()

    def perform(self) -> Outcome:
        from flopwatt.core.measure.surroundings import watch_surroundings
        from flopwatt.core.measure.trial import measure

        with held_call(self.key) as held:
            item, verified = held.item, held.verified
            cores = (item.threads if verified.proof.on_cpu else 1) * (1 + len(self.fellows))
            needed = None if self.host_metered else cores
            lookout = partial(watch_surroundings, needed, fellows=self.fellows)
            peak = held.ready.peak
            outcome = measure(verified, peak, self.lengths, lookout, item.paced, self.cpu_sample_s)
        if not verified.proof.on_cpu and item.case.ranks:
            outcome = without_profiler(outcome)
        elif not verified.proof.on_cpu:
            outcome = awaiting_profiler(outcome, verified.calls[0])
        if outcome.held:
            free_host_data(self.key)
        else:
            free_call(self.key)
        return outcome
