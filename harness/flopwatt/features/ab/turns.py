"""The worker's side of a pair: it holds one case, and times a slice of it when told to."""

import statistics
import sys
from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec.structs import replace

from flopwatt.backends.base import Prepared
from flopwatt.core.measure.cold import rotating
from flopwatt.core.measure.memory import release
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.timing import NANO, Clock, Samples, Timer, call_once, sample, warm_up
from flopwatt.core.measure.trial import round_of
from flopwatt.core.runner.setup import ready
from flopwatt.core.workers.messages import (
    Enter,
    Leave,
    ListImports,
    TimeSlice,
    TurnQuestion,
    WarmUp,
)
from flopwatt.features.ab.outputs import Entered, sketch
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Status

# Shorter than most changes of a shared machine's speed.
SLICE_S = 0.02
# The other side has had the caches, and this one's threads must wake.
_WAKING_S = 0.002


class Contender:
    """One side's call of one case."""

    def __init__(self, source: Iterator[Prepared], proof: Proof, clock: Clock) -> None:
        self._proof, self._clock = proof, clock
        self._started = datetime.now(UTC)
        self._times: list[int] = []
        self._settled = True
        first = next(source)
        outputs = first.fetch(call_once(first))
        outcome = proof.judge(first.inspect(), outputs)
        passed = outcome.status == Status.OK
        self.entered = Entered(outcome, tuple(map(sketch, outputs)) if passed else ())
        self._calls = [first, *source] if passed else [first]
        for replica in self._calls[1:]:
            call_once(replica)
        self._call = rotating(self._calls)

    def warm_up(self) -> None:
        self._settled = warm_up(self._call, self._clock)

    def time_slice(self) -> float:
        sample(self._call, _WAKING_S, clock=self._clock)
        times = sample(self._call, SLICE_S, clock=self._clock).nanoseconds
        self._times += times
        return statistics.median(times) * NANO

    def leave(self) -> Outcome:
        """A call that overwrites its operands passes only the first check."""
        for call in (self._calls[-1], self._calls[0])[len(self._calls) == 1 :]:
            outcome = self._proof.check(call, call_once(call), self.entered.outcome.ran)
            if outcome.status != Status.OK:
                return replace(outcome, reason=f"after repeated calls, {outcome.reason}")
        measured = round_of(Samples(self._times, max(sum(self._times), 1) * NANO))
        # Slices never keep the device full, so they give no throughput.
        measured = replace(
            measured, started=self._started, calls_per_s=None, throughput_method=None
        )
        warnings = () if self._settled else (Caution.UNSETTLED,)
        return replace(outcome, round=measured, warnings=warnings)


_HELD: list[Contender] = []


def take_turn(question: TurnQuestion) -> object:
    match question:
        case Enter(item, threads, reference):
            _HELD.clear()
            release()
            case = ready(item, threads, reference)
            with case.located():
                _HELD.append(Contender(case.prepare(), case.proof, Timer().clock))
            return _HELD[0].entered
        case WarmUp():
            _HELD[0].warm_up()
            return True
        case TimeSlice():
            return _HELD[0].time_slice()
        case Leave():
            return _HELD.pop().leave()
        case ListImports():
            return _imports()


def _imports() -> dict[str, str]:
    files = {}
    for name, module in list(sys.modules.items()):
        # A lazy module would load on any ordinary look at its attributes.
        try:
            file = object.__getattribute__(module, "__dict__").get("__file__")
        except AttributeError:
            continue
        if isinstance(file, str):
            files[name] = file.encode(errors="replace").decode()
    return files
