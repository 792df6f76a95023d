"""The figure that stands for a series on one machine, and for several like machines."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.features.report.figures import BoundedFigure
from flopwatt.output.caveats import NO_LINK
from flopwatt.schema.result import Result
from flopwatt.series.current import Current
from flopwatt.series.entries import ResultEntry

Read = Callable[[Result], BoundedFigure | None]

# With more like machines than this, a chart draws only their median.
MOST_LIKE_MACHINES = 8


class Standing(NamedTuple):
    machine: str
    figure: BoundedFigure
    # The results that the figure is the median of, oldest first.
    entries: Sequence[ResultEntry]
    # Where this is the median of like machines: all of them, lowest figure first.
    peers: Sequence["Standing"] = ()

    @property
    def entry(self) -> ResultEntry:
        return self.entries[-1]


def by_version(states: Iterable[Current]) -> Iterator[list[Current]]:
    """The states that differ only in their fingerprint, oldest first."""
    groups = grouped(states, lambda s: (s.latest.target, s.latest.work[:2], s.machine, s.branch))
    for group in groups.values():
        yield sorted(group, key=lambda state: state.latest.started)


def by_wiring(states: Iterable[Current]) -> dict[str, list[Current]]:
    """Those of one case that may be ranked together, by words to add to its title."""
    return {
        f", on {nodes:,} nodes" * (nodes > 1) + f", {NO_LINK.label}" * no_link: own
        for (no_link, nodes), own in grouped(states, lambda s: s.latest.result.wiring).items()
    }


def standings(states: Iterable[Current], read: Read) -> list[Standing]:
    """As in `compare`, repeats give their median and the widest of their bounds."""
    found = []
    for state in states:
        if not (latest := read(state.latest.result)):
            continue
        if len(state.repeats) == 1:
            found.append(Standing(state.machine, latest, state.repeats))
            continue
        pairs = [(entry, figure) for entry in state.repeats if (figure := read(entry.result))]
        entries, figures = zip(*pairs, strict=True)
        found.append(Standing(state.machine, _merged(figures), entries))
    return found


def typical(alike: Sequence[Standing]) -> Standing:
    """The median machine. Of two in the middle, the one with the lower figure."""
    if len(alike) == 1:
        return alike[0]
    ordered = sorted(alike, key=lambda standing: standing.figure.value)
    return ordered[(len(ordered) - 1) // 2]._replace(peers=ordered)


def drawn(states: Iterable[Current], read: Read) -> list[Standing]:
    """What a chart draws: every machine, or the median of many like ones."""
    found = []
    for alike in grouped(states, lambda state: (state.latest.series, state.branch)).values():
        each = standings(alike, read)
        found += [typical(each)] if len(each) > MOST_LIKE_MACHINES else each
    return found


def _merged(figures: Sequence[BoundedFigure]) -> BoundedFigure:
    value = median(figure.value for figure in figures)
    bounds = [(figure.low, figure.high) for figure in figures if figure.low and figure.high]
    if len(bounds) < len(figures):
        return BoundedFigure(value)
    return BoundedFigure(value, min(low for low, _ in bounds), max(high for _, high in bounds))
