"""The worker's side of a soak: it holds one case, and answers with each stretch of its load."""

from collections.abc import Iterator

from flopwatt.core.measure.timing import Timer
from flopwatt.core.runner.setup import Ready, ready
from flopwatt.core.workers.messages import BeginSoak, NextStep, PrepareSoak, SoakQuestion
from flopwatt.features.soak.loop import Load, Step

# A worker prepares one case in its life.
_HELD: list[tuple[Ready, Load]] = []
_STEPS: list[Iterator[Step]] = []


def soak(question: SoakQuestion) -> object:
    match question:
        case PrepareSoak(item, threads, reference):
            case = ready(item, threads, reference)
            with case.located():
                _HELD.append((case, Load(case.prepare(), case.proof, Timer())))
            return _HELD[-1][1].entry
        case BeginSoak(start_s, duration_s):
            _STEPS.append(_HELD[-1][1].steps(start_s, duration_s))
            return True
        case NextStep():
            with _HELD[-1][0].located():
                return next(_STEPS[-1], None)
