"""The ratio of two results' figures, from the rounds that they have in common."""

import math
import statistics
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from flopwatt.analysis.noise import (
    Noise,
    between_rounds,
    noise_of,
    together,
    with_own,
    within_turns,
)
from flopwatt.analysis.series import Series, energy_by_scope, latency_of, near_median
from flopwatt.analysis.stats import ratio_of
from flopwatt.schema.metric import Metric
from flopwatt.schema.run import Run, Settings

# The share of cases in which equal results may be ranked apart: under the 5% that is promised,
# since real noise is not normal.
_MISSES = 0.042
# A run with a budget looks again after each round, and each look may err. Its first look gets this
# share of the risk, and later ones less in proportion to their rounds.
_FIRST_LOOK = 1 / 3
_USUAL_ROUNDS = 3
# Three calm rounds of a noisy target pass for calm, and pull a small pool down with them. Without
# this many of the pool's degrees of freedom, five targets with one such are still ranked safely.
_WITHHELD_DEGREES = 3


class Ratio(NamedTuple):
    ratio: float
    low: float | None = None
    high: float | None = None
    rounds: int = 0
    in_turns: bool = False


class _Common(NamedTuple):
    """The rounds that two series have in common, in logarithms."""

    differences: list[float]
    # Each side's figure in each of those rounds.
    figures: list[tuple[float, float]]
    in_turns: bool

    def centres(self) -> tuple[float, float]:
        """The mean of the differences, and the difference of the two sides' medians."""
        first, second = map(statistics.median, zip(*self.figures, strict=True))
        return sum(self.differences) / len(self.differences), first - second


class Ratios:
    """Compares any two of a run's series, which are named by their places."""

    def __init__(self, series: Sequence[Series], settings: Settings) -> None:
        self.series = series
        self._planned = settings.rounds or _USUAL_ROUNDS
        self._looks_again = bool(settings.budget_s)

    def estimate(self, a: int, b: int) -> float:
        """The first divided by the second."""
        return self._estimate(a, b, self._common(a, b))

    def of(self, a: int, b: int, comparisons: float) -> Ratio:
        """With an interval whose risk of a miss is shared among so many comparisons."""
        common = self._common(a, b)
        if (rounds := len(common.differences)) < 2:
            ratio = self._estimate(a, b, common)
            return Ratio(ratio, *_from_bounds(self.series[a], self.series[b]), rounds)
        noise = own = noise_of(common.differences)
        expected = self._within_turns if common.in_turns else self._between_rounds
        if a in expected and b in expected:
            variance, degrees = together(expected[a], expected[b])
            # The pool of rounds apart also counts what they have in common, which a ratio lacks.
            degrees -= _WITHHELD_DEGREES + (0 if common.in_turns else own.degrees)
            noise = with_own(Noise(variance, max(own.degrees, degrees)), own)
        half = noise.reach(rounds, self._misses(rounds) / comparisons)
        # Widened to hold the ratio of the same rounds' medians, so no verdict goes against them.
        mean, medians = common.centres()
        low, high = min(mean - half, medians), max(mean + half, medians)
        ratio = ratio_of(near_median(mean, medians))
        return Ratio(ratio, ratio_of(low), ratio_of(high), rounds, common.in_turns)

    @cached_property
    def _within_turns(self) -> dict[int, Noise]:
        return within_turns(self.series)

    @cached_property
    def _between_rounds(self) -> dict[int, Noise]:
        return between_rounds(self.series)

    def _misses(self, rounds: int) -> float:
        if not self._looks_again:
            return _MISSES
        return _MISSES * _FIRST_LOOK * min(1, max(2, self._planned) / rounds)

    def _estimate(self, a: int, b: int, common: _Common) -> float:
        if common.differences:
            mean, medians = common.centres()
            # One round has no interval to hold the medians, so no lead may go against them.
            return ratio_of(medians if len(common.differences) == 1 else near_median(mean, medians))
        return ratio_of(math.log(self.series[a].stated) - math.log(self.series[b].stated))

    def _common(self, a: int, b: int) -> _Common:
        """The rounds in which they took turns, unless most of their rounds were apart."""
        first, second = self.series[a], self.series[b]
        shared = [(own, second.turns[g]) for g, own in first.turns.items() if g in second.turns]
        most = min(len(first.logs), len(second.logs))
        if 2 * len(shared) > most:
            differences = [x[0] - y[0] for x, y in shared]
            return _Common(differences, [(x[1], y[1]) for x, y in shared], in_turns=True)
        if len(first.logs) <= len(second.logs):
            figures = _nearest_in_time(first, second, self._planned)
        else:
            figures = [(x, y) for y, x in _nearest_in_time(second, first, self._planned)]
        return _Common([x - y for x, y in figures], figures, in_turns=False)


def ratios_in(run: Run, metric: Metric = Metric.LATENCY) -> Ratios:
    """Among the run's `ok` bench results, by latency or by energy."""
    read = {Metric.LATENCY: latency_of, Metric.ENERGY: energy_by_scope}[metric]
    timed = (result for result in run.results if result.ok and result.is_bench)
    return Ratios([each for result in timed for each in read(result)], run.settings)


def _nearest_in_time(few: Series, many: Series, planned: int) -> list[tuple[float, float]]:
    """Each round of `few` with one of `many`, so that the machine's drift falls on both.

    The planned rounds match in order. A result may sit out some of the extra ones.
    """
    own, theirs = ([r.started for r in each.result.rounds] for each in (few, many))
    spare, skipped, matched = len(many.logs) - len(few.logs), 0, []
    for n, log in enumerate(few.logs):
        while n >= planned and skipped < spare:
            mine, this, following = own[n], theirs[n + skipped], theirs[n + skipped + 1]
            if not (mine and this and following) or abs(following - mine) >= abs(this - mine):
                break
            skipped += 1
        matched.append((log, many.logs[n + skipped]))
    return matched


def _from_bounds(a: Series, b: Series) -> tuple[float | None, float | None]:
    """For records that state their intervals and leave out their rounds."""
    if a.low and a.high and b.low and b.high:
        return a.low / b.high, a.high / b.low
    return None, None
