"""The worker's side of a trial. One worker may hold the calls of several settings.

Only a call itself is timed, never its asynchronous pipeline, so that latency and throughput are
those of the same work. Instances do what a pipeline's streams would.
"""

import time

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.core.measure.memory import release
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.sustain import calls_in, queued
from flopwatt.core.measure.timing import NANO
from flopwatt.core.runner.held import free_call, held_call
from flopwatt.features.tune.machine.overlap import Stretch
from flopwatt.schema.cautions import Caution

# A process is at rest once it uses under this share of a core. Some clocks tick every 4 ms.
_REST_SHARE, _REST_STEP_S, _REST_LIMIT_S = 0.25, 0.005, 0.3
# An accelerator's queue empties between steps, which costs under 0.1% of one this long.
_STEP_S = 0.1


class Rest(Struct, frozen=True):
    """Wait until the threads of the last call have stopped spinning."""

    def perform(self) -> None:
        deadline = time.monotonic() + _REST_LIMIT_S
        while time.monotonic() < deadline:
            before = time.process_time()
            time.sleep(_REST_STEP_S)
            if time.process_time() - before < _REST_SHARE * _REST_STEP_S:
                return


class Resume(Struct, frozen=True):
    """Restore the process-wide switches of a call, which another may have changed."""

    key: int

    def perform(self) -> None:
        with held_call(self.key) as held:
            if (resume := held.verified.calls[0].resume) is not None:
                resume()


class WarmUp(Struct, frozen=True):
    key: int

    def perform(self) -> float:
        """About how long a call takes."""
        from flopwatt.core.measure.slices import SliceTimer

        with held_call(self.key) as held:
            held.verified.refuse_reset("a search")
            return held.state(SliceTimer).warm_up()


class TakeTurn(Struct, frozen=True):
    """Time single calls."""

    key: int
    seconds: float

    def perform(self) -> Stretch:
        from flopwatt.core.measure.slices import SliceTimer

        with held_call(self.key) as held:
            start_s, samples = held.state(SliceTimer).dated_slice(self.seconds)
        steps_s = [nanoseconds * NANO for nanoseconds in samples.nanoseconds]
        return Stretch(start_s, start_s + samples.elapsed_s, steps_s)


class KeepFull(Struct, frozen=True):
    """Queue calls without waiting for each, until a time on the clock that processes share."""

    key: int
    until_s: float

    def perform(self) -> Stretch:
        from flopwatt.core.measure.cold import rotating

        with held_call(self.key) as held:
            call, clock = rotating(held.verified.calls), held.verified.timer.clock
            steps = [queued(call, 1, clock)]
            while (last := steps[-1]).end_s < self.until_s:
                steps.append(queued(call, calls_in(_STEP_S, last.calls_per_s), clock))
        steps_s, calls = [step.seconds for step in steps], [step.calls for step in steps]
        return Stretch(steps[0].start_s, last.end_s, steps_s, calls)


class Recheck(Struct, frozen=True):
    key: int

    def perform(self) -> Outcome:
        from flopwatt.core.measure.slices import SliceTimer

        with held_call(self.key) as held:
            outcome = held.verified.check_again()
            settled = held.state(SliceTimer).warmed.settled
        return replace(outcome, warnings=(*outcome.warnings, *[Caution.UNSETTLED] * (not settled)))


class NameMethod(Struct, frozen=True):
    """How `KeepFull` keeps the device full."""

    key: int

    def perform(self) -> str:
        from flopwatt.core.measure.trial import method_of

        with held_call(self.key) as held:
            return method_of(held.verified.calls[0], held.verified.calls[0])


class Free(Struct, frozen=True):
    key: int

    def perform(self) -> Outcome:
        """The first check. A test that encloses the call ends now, and gives its own in place."""
        with held_call(self.key) as held:
            outcome = held.verified.outcome
        del held
        free_call(self.key)
        release()
        return outcome
