"""Ranks results that may come from several runs and machines.

Two results are compared within the runs that measured both, so those of one run rank exactly as
`case_rankings` has them. Where no run did, they share no rounds, and their ratio is bounded by
their own intervals.
"""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from flopwatt.analysis.ranking import Standing, standings_among
from flopwatt.analysis.ratios import Ratio, Ratios, ratios_in
from flopwatt.analysis.series import Series
from flopwatt.schema.metric import Metric
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run, Settings

# Each run that counts has all its rounds read, and can only widen the bounds.
MOST_REPEATS = 5


class Rival(NamedTuple):
    # The figure that stands for all its repeats, with no rounds.
    series: Series
    # Oldest first.
    repeats: Sequence[tuple[Run, Result]]


class _RunRatios(NamedTuple):
    ratios: Ratios
    # By the result's `id` and the series' method.
    places: dict[tuple[int, str | None], int]


class Ranker:
    """Ranks by one metric. It reads a run's rounds when they are first needed, and only once."""

    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        self._runs: dict[int, _RunRatios] = {}

    def standings(self, rivals: Sequence[Rival]) -> tuple[Standing, ...]:
        """The best first."""
        return standings_among(self.ratios(rivals), range(len(rivals)))

    def ratios(self, rivals: Sequence[Rival]) -> Ratios:
        return _RatiosAcross(rivals, self)

    def shared(self, a: Rival, b: Rival) -> list[tuple[Ratios, int, int]]:
        """For each recent run that measured both: its ratios, and their places in it."""
        theirs = {id(run): result for run, result in b.repeats[-MOST_REPEATS:]}
        found, method = [], a.series.method
        for run, own in a.repeats[-MOST_REPEATS:]:
            if other := theirs.get(id(run)):
                ratios, places = self._in(run)
                found.append((ratios, places[id(own), method], places[id(other), method]))
        return found

    def _in(self, run: Run) -> _RunRatios:
        if id(run) not in self._runs:
            ratios = ratios_in(run, self._metric)
            places = {(id(each.result), each.method): n for n, each in enumerate(ratios.series)}
            self._runs[id(run)] = _RunRatios(ratios, places)
        return self._runs[id(run)]


class _RatiosAcross(Ratios):
    """Repeats give the median of their ratios and the widest of their bounds."""

    def __init__(self, rivals: Sequence[Rival], ranker: Ranker) -> None:
        super().__init__([rival.series for rival in rivals], Settings())
        self._rivals, self._ranker = rivals, ranker

    def estimate(self, a: int, b: int) -> float:
        if not (shared := self._ranker.shared(self._rivals[a], self._rivals[b])):
            return super().estimate(a, b)
        return median(ratios.estimate(x, y) for ratios, x, y in shared)

    def of(self, a: int, b: int, comparisons: float) -> Ratio:
        if not (shared := self._ranker.shared(self._rivals[a], self._rivals[b])):
            return super().of(a, b, comparisons)
        found = [ratios.of(x, y, comparisons) for ratios, x, y in shared]
        bounds = [(each.low, each.high) for each in found if each.low and each.high]
        bounded = len(bounds) == len(found)
        return Ratio(
            median(each.ratio for each in found),
            min(low for low, _ in bounds) if bounded else None,
            max(high for _, high in bounds) if bounded else None,
            sum(each.rounds for each in found),
            all(each.in_turns for each in found),
        )
