"""The worker's side of a run."""

from functools import partial

from msgspec import Struct

from flopwatt.backends.base import Profile
from flopwatt.core.measure.device_time import awaiting_profiler, profile_call
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.sustain import Lengths
from flopwatt.core.runner.held import free_call, free_host_data, held_call
from flopwatt.core.runner.turns import WarmUp


class MeasureRound(Struct, frozen=True):
    """Time a held call. It stays held only if it can be profiled."""

    key: int
    lengths: Lengths | None
    # Whether a sensor counts the power of the host, and so that of other processes.
    host_metered: bool
    cpu_sample_s: float

    def perform(self) -> Outcome:
        from flopwatt.core.measure.surroundings import watch_surroundings
        from flopwatt.core.measure.trial import measure

        with held_call(self.key) as held:
            item, verified = held.item, held.verified
            cores = item.threads if verified.proof.on_cpu else 1
            lookout = partial(watch_surroundings, None if self.host_metered else cores)
            peak = held.ready.peak
            outcome = measure(verified, peak, self.lengths, lookout, item.paced, self.cpu_sample_s)
        if not verified.proof.on_cpu:
            outcome = awaiting_profiler(outcome, verified.calls[0])
        if outcome.held:
            free_host_data(self.key)
        else:
            free_call(self.key)
        return outcome


class BeginTurns(Struct, frozen=True):
    """Warm the held call up, and say about how long it takes."""

    def perform(self) -> float:
        with held_call() as held:
            held.ready.peak.restart()
        return WarmUp().perform()


class FinishTurns(Struct, frozen=True):
    """Make a whole round of the held call's slices, and free it."""

    lengths: Lengths | None
    # If not, the latency is taken from an unbroken loop.
    in_turns: bool

    def perform(self) -> Outcome:
        from flopwatt.core.measure.slices import SliceTimer
        from flopwatt.core.measure.trial import complete_round

        with held_call() as held:
            free_call()
            timed = held.state(SliceTimer).timed(in_turns=self.in_turns)
            peak, paced = held.ready.peak, held.item.paced
            return complete_round(held.verified, timed, peak, self.lengths, paced)


class ProfileRound(Struct, frozen=True):
    """Profile a held call, or say why that cannot be done, and free it."""

    key: int
    latency_s: float

    def perform(self) -> Profile | str:
        from flopwatt.core.measure.cold import rotating

        with held_call(self.key) as held:
            free_call(self.key)
            return profile_call(rotating(held.verified.calls), self.latency_s, held.verified.timer)
