"""How long each step of a trial will take, from the most similar one that has been seen."""

from collections.abc import Hashable, Mapping, Sequence
from enum import Enum, auto

from flopwatt.core.plan.records import Item


class Step(Enum):
    # Starting a worker and loading its runtime.
    START = auto()
    # With any conversion.
    REFERENCE = auto()
    # With its first check and warm-up.
    PREPARE = auto()
    CALL = auto()


# Guesses, until a step has been seen. These are about a small model's on a laptop.
_GUESSES_S = {Step.START: 2.0, Step.REFERENCE: 0.5, Step.PREPARE: 0.7, Step.CALL: 0.01}
_COMPILE_S, _CONVERT_S = 20.0, 5.0


class Durations:
    def __init__(self, startup_s: Mapping[str, float]) -> None:
        """`startup_s` has how long each backend took to load while the run was planned."""
        self._seen: dict[Hashable, float] = {(Step.START, b): s for b, s in startup_s.items()}
        self._referenced: set[Hashable] = set()
        # What a setting's timing takes beyond its calls: waking, resting, and checking its outputs.
        self.beside_turns_s = 0.0

    def of(self, step: Step, item: Item) -> float:
        if step == Step.REFERENCE and _version(item) in self._referenced:
            return 0.0
        known = (self._seen[key] for key in _keys(step, item) if key in self._seen)
        return next(known, _guess(step, item)) * _size(step, item)

    def learn(self, step: Step, item: Item, seconds: float) -> None:
        if step == Step.REFERENCE:
            if _version(item) in self._referenced:
                return
            self._referenced.add(_version(item))
        self._seen |= dict.fromkeys(_keys(step, item), seconds / _size(step, item))

    def learn_lateness(self, seconds: float) -> None:
        """A timing ended that much later than expected for each setting. Half may be chance."""
        self.beside_turns_s = max(0.0, self.beside_turns_s + seconds / 2)

    def cut_short(self, step: Step, item: Item, seconds: float) -> None:
        """It was not done after that long, so it may well need as long again."""
        if (least := 2 * seconds) > self.of(step, item):
            self._seen |= dict.fromkeys(_keys(step, item)[:2], least / _size(step, item))


def _keys(step: Step, item: Item) -> Sequence[Hashable]:
    """From the very same step to the least similar one that is still a guide."""
    if step == Step.START:
        return [(step, item.target.backend)]
    kind = step, item.target.name, item.case.precision, tuple(sorted(item.options.items()))
    return [(*kind, item.case.id, item.threads), kind, (step, _guess(step, item))]


def _guess(step: Step, item: Item) -> float:
    if step == Step.PREPARE and item.options.get("mode") == "compile":
        return _COMPILE_S
    if step == Step.REFERENCE and "conversion" in item.options:
        return _CONVERT_S
    return _GUESSES_S[step]


def _size(step: Step, item: Item) -> int:
    return (item.case.batch or 1) if step == Step.CALL else 1


def _version(item: Item) -> Hashable:
    return item.case.id, item.target.backend, item.options.get("conversion")
