"""Which rungs of the ladders are worth a trial, going by those that were tried."""

import math
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise

from flopwatt.features.tune.search.axes import Axes
from flopwatt.features.tune.search.estimates import Estimates
from flopwatt.schema.tune import Figures, Setting

# A ladder that rises by less over two rungs has levelled off.
_LEVEL = 0.05
_NEED_MEMORY = ("batch", "instances")


class Ladders:
    """Settings are named by their places, as in `Axes`."""

    def __init__(self, axes: Axes) -> None:
        self._settings, self._ladders = axes.settings, list(axes.ladders())

    def too_long(self, figures: Mapping[Setting, Figures], p99_s: float) -> Iterator[int]:
        """Batches of over twice the items that the quickest setting so far does within the p99."""
        most = max((s.batch * p99_s / f.latency_s for s, f in figures.items()), default=math.inf)
        for name, ladder in self._ladders:
            if name == "batch":
                yield from (n for n in ladder[1:] if self._settings[n].batch > 2 * most)

    def idle(self, open_below: Collection[int]) -> Iterator[int]:
        """Those that leave cores idle, unless the rung with more instances is one of these."""
        for name, ladder in self._ladders:
            if name == "instances":
                yield from (low for low, high in pairwise(ladder) if high not in open_below)

    def beside(self, places: Collection[int]) -> Iterator[int]:
        """The rungs just above and below these."""
        for _, ladder in self._ladders:
            for n, place in enumerate(ladder):
                if place in places:
                    yield from ladder[max(0, n - 1) : n] + ladder[n + 1 : n + 2]

    def beyond(
        self, tried: Collection[int], failed: Collection[int], estimates: Estimates
    ) -> Iterator[int]:
        """The rungs above the highest that was tried, where it failed, fell or levelled off."""
        doubt = 2 * math.sqrt(2) * estimates.noise
        for name, ladder in self._ladders:
            if not (rungs := [n for n, place in enumerate(ladder) if place in tried]):
                continue
            top = rungs.pop()
            if ladder[top] in failed:
                ended = top > 0 and name in _NEED_MEMORY
            else:
                most = estimates.scores[ladder[top]] + doubt
                rises = {top - n: most - estimates.scores[ladder[n]] for n in rungs}
                ended = any(rise < (_LEVEL if steps > 1 else 0) for steps, rise in rises.items())
            if ended:
                yield from ladder[top + 1 :]
