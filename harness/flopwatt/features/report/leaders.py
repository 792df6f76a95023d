"""Which target leads on a workload, judged only on cases that every contestant ran."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from flopwatt.analysis.entries import ResultEntry, TargetKey, grouped
from flopwatt.features.report.figures import Figure
from flopwatt.schema.result import Result


class Standing(NamedTuple):
    target: TargetKey
    # The geometric mean over the cases. Its bounds are the means of theirs, which errs wide.
    figure: Figure
    # One for each case.
    entries: list[ResultEntry]


class Contest(NamedTuple):
    # Best first.
    standings: list[Standing]
    # The targets that have a figure, but not for all of these cases.
    absent: list[TargetKey]
    # How many of the cases the first target has the best figure for.
    wins: int

    @property
    def bounded(self) -> bool:
        """Whether every target has an interval. A single round gives none."""
        return all(standing.figure.low is not None for standing in self.standings)

    @property
    def close(self) -> list[Standing]:
        """The others whose interval reaches the first's."""
        first, *others = self.standings
        high = first.figure.high
        return [s for s in others if high and s.figure.low and s.figure.low <= high]


def contests(
    found: Sequence[ResultEntry], cost: Callable[[Result], Figure | None]
) -> list[Contest]:
    """Of one family's latest entries, where less is better.

    The widest field comes first. Targets that it leaves out get further contests, on their cases.
    """
    figured = [(entry, figure) for entry in found if (figure := cost(entry.result))]
    cases = [
        {entry.target: (entry, figure) for entry, figure in group}
        for group in grouped(figured, lambda pair: pair[0].work).values()
    ]
    everyone = list(dict.fromkeys(entry.target for entry, _ in figured))
    waiting, held = set(everyone), []
    while waiting:
        field = max((case for case in cases if waiting & case.keys()), key=len)
        shared = [case for case in cases if field.keys() <= case.keys()]
        standings = [
            Standing(t, _mean([case[t][1] for case in shared]), [case[t][0] for case in shared])
            for t in field
        ]
        standings.sort(key=lambda standing: standing.figure.value)
        first = standings[0].target
        wins = sum(case[first][1].value == min(case[t][1].value for t in field) for case in shared)
        held.append(Contest(standings, [t for t in everyone if t not in field], wins))
        waiting -= field.keys()
    return held


def _mean(figures: Sequence[Figure]) -> Figure:
    value = geometric_mean(figure.value for figure in figures)
    bounds = [(figure.low, figure.high) for figure in figures if figure.low and figure.high]
    if len(bounds) < len(figures):
        return Figure(value)
    lows, highs = zip(*bounds, strict=True)
    return Figure(value, geometric_mean(lows), geometric_mean(highs))
