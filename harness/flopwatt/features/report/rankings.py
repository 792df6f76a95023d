"""Ranks the targets of a workload, using only the cases that all ranked targets ran."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.features.report.figures import BoundedFigure
from flopwatt.features.report.standings import Standing, typical
from flopwatt.series.entries import TargetKey


class RankedTarget(NamedTuple):
    target: TargetKey
    # The geometric mean over the cases. Its bounds are the means of the cases' bounds, so they are
    # on the wide side.
    figure: BoundedFigure
    # One for each case.
    standings: list[Standing]


class Ranking(NamedTuple):
    # Best first.
    places: list[RankedTarget]
    # The targets that have a figure, but not for all of these cases.
    absent: list[TargetKey]
    # How many of the cases the first target has the best figure for.
    wins: int

    @property
    def bounded(self) -> bool:
        """Whether every target has an interval. A single round gives none."""
        return all(place.figure.low is not None for place in self.places)

    @property
    def close(self) -> list[RankedTarget]:
        """The other targets whose interval overlaps the first's."""
        first, *others = self.places
        high = first.figure.high
        return [s for s in others if high and s.figure.low and s.figure.low <= high]


def rankings(found: Sequence[Standing]) -> list[Ranking]:
    """Rank one family's targets, lowest figure first. Like machines count by their median.

    The first ranking has as many targets as possible. Targets that it leaves out get further
    rankings, on the cases that they ran.
    """
    cases = [
        {t: typical(alike) for t, alike in grouped(case, lambda each: each.entry.target).items()}
        for case in grouped(found, lambda each: each.entry.work).values()
    ]
    all_targets = list(dict.fromkeys(each.entry.target for each in found))
    waiting, made = set(all_targets), []
    while waiting:
        ranked = max((case for case in cases if waiting & case.keys()), key=len)
        shared = [case for case in cases if ranked.keys() <= case.keys()]
        places = [
            RankedTarget(
                t, _mean([case[t].figure for case in shared]), [case[t] for case in shared]
            )
            for t in ranked
        ]
        places.sort(key=lambda place: place.figure.value)
        first = places[0].target
        wins = sum(
            case[first].figure.value == min(case[t].figure.value for t in ranked) for case in shared
        )
        made.append(Ranking(places, [t for t in all_targets if t not in ranked], wins))
        waiting -= ranked.keys()
    return made


def _mean(figures: Sequence[BoundedFigure]) -> BoundedFigure:
    value = geometric_mean(figure.value for figure in figures)
    bounds = [(figure.low, figure.high) for figure in figures if figure.low and figure.high]
    if len(bounds) < len(figures):
        return BoundedFigure(value)
    lows, highs = zip(*bounds, strict=True)
    return BoundedFigure(value, geometric_mean(lows), geometric_mean(highs))
