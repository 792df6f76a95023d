"""What instances achieved together. Only the time in which all of them were running counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from msgspec import Struct

from flopwatt.core.measure.sustain import Window


class Stretch(Struct, frozen=True):
    """One instance's unbroken work, in steps. Times are on the clock that all processes share."""

    start_s: float
    end_s: float
    # How long each step took. What lies between steps is spread over them.
    steps_s: list[float]
    # The calls in each step. Empty where each is one call.
    calls: list[float] = []

    def edges(self) -> "np.ndarray[tuple[int], np.dtype[np.float64]]":
        # A coarse clock may read zero.
        taken = np.cumsum([0.0, *np.maximum(self.steps_s, 1e-9)])
        return np.asarray(self.start_s + taken * ((self.end_s - self.start_s) / taken[-1]))

    def calls_between(self, start_s: float, end_s: float) -> float:
        """A call that is cut by either time counts in part."""
        done = [0.0, *accumulate(self.calls)] if self.calls else range(len(self.steps_s) + 1)
        before, after = np.interp([start_s, end_s], self.edges(), done)
        return float(after - before)

    def steps_between(self, start_s: float, end_s: float) -> list[float]:
        """Those that lie at least half inside, or else the one that lies most inside."""
        edges = self.edges()
        inside = np.diff(np.clip(edges, start_s, end_s))
        chosen = (inside > 0) & (inside >= np.diff(edges) / 2)
        chosen[inside.argmax()] = True
        return [self.steps_s[index] for index in np.flatnonzero(chosen)]


def common_window(stretches: Sequence[Stretch], ramp_s: float = 0.0) -> Window | None:
    """The calls of all, from `ramp_s` after the last began until the first ended."""
    start_s = max(each.start_s for each in stretches) + ramp_s
    end_s = min(each.end_s for each in stretches)
    if end_s <= start_s:
        return None
    return Window(sum(each.calls_between(start_s, end_s) for each in stretches), start_s, end_s)


@dataclass
class Turns:
    """The turns that one setting has had in a trial."""

    # The seconds of each instance's calls.
    times: list[list[float]]
    calls: float = 0.0
    seconds: float = 0.0
    count: int = 0

    def add(self, stretches: Sequence[Stretch]) -> None:
        if (window := common_window(stretches)) is None:
            return
        for times, stretch in zip(self.times, stretches, strict=True):
            times += stretch.steps_between(window.start_s, window.end_s)
        self.calls += window.calls
        self.seconds += window.seconds
        self.count += 1
