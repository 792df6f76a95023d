"""The worker's side of a run."""

from functools import partial

from msgspec import Struct

from flopwatt.backends.base import Profile
from flopwatt.core.measure.device_time import awaiting_profiler, profile_call
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.sustain import Lengths
from flopwatt.core.runner.held import free_call, free_host_data, held_call


class MeasureRound(Struct, frozen=True):
    """Time a held call. It stays held only if it can be profiled."""

    key: int
    lengths: Lengths | None
    # Whether a sensor counts the power of the host, and so that of other processes.
    host_metered: bool

    def perform(self) -> Outcome:
        from flopwatt.core.measure.surroundings import watch_surroundings
        from flopwatt.core.measure.trial import measure

        with held_call(self.key) as held:
            item, verified = held.item, held.verified
            cores = item.threads if verified.proof.on_cpu else 1
            lookout = partial(watch_surroundings, None if self.host_metered else cores)
            outcome = measure(verified, held.ready.peak, self.lengths, lookout, item.paced)
        if not verified.proof.on_cpu:
            outcome = awaiting_profiler(outcome, verified.calls[0])
        if outcome.held:
            free_host_data(self.key)
        else:
            free_call(self.key)
        return outcome


class ProfileRound(Struct, frozen=True):
    """Profile a held call, or say why that cannot be done, and free it."""

    key: int
    latency_s: float

    def perform(self) -> Profile | str:
        from flopwatt.core.measure.cold import rotating

        with held_call(self.key) as held:
            free_call(self.key)
            return profile_call(rotating(held.verified.calls), self.latency_s, held.verified.timer)
