"""The worker's side of a run."""

from msgspec import Struct

from flopwatt.backends.base import Profile
from flopwatt.core.measure.device_time import profile_call
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.sustain import Lengths
from flopwatt.core.runner.held import free_call, held_call
from flopwatt.core.runner.turns import WarmUp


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
