"""Runs as lines in time: one for each series, machine and branch, with its steps and failures."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.steps import Level, fit_levels
from flopwatt.analysis.verdicts import Difference
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run
from flopwatt.series.differences import differences, link_differences
from flopwatt.series.entries import ResultEntry, SeriesKey
from flopwatt.series.machines import Machines
from flopwatt.series.revisions import branch_of, commit_of, is_dirty

# An `ok` result's figure, and what the figure covers. Those that differ in that share no fit.
Reader = Callable[[Result], tuple[float | None, str | None]]


class Point(NamedTuple):
    entry: ResultEntry
    value: float


class Step(NamedTuple):
    before: Level
    after: Level

    @property
    def factor(self) -> float:
        return self.after.value / self.before.value


class Outage(NamedTuple):
    """Failed results with no `ok` one between them."""

    last_ok: ResultEntry | None
    failed: list[ResultEntry]
    # Whether the line has had no `ok` result since, and no other has replaced it.
    ongoing: bool


@dataclass(frozen=True)
class Line:
    series: SeriesKey
    machine: str
    branch: str | None
    # Every result that is `ok` or failed, in the order of their commits.
    entries: list[ResultEntry]
    # Those with a figure. Levels index into these.
    points: list[Point]
    # Empty if the line is too short.
    levels: list[Level]
    noise: float | None
    # The latest points, if they have left the last level but are too few to be a step.
    unsettled: list[Point]
    # How many figures were left out, since they cover something other than the latest does.
    other_basis: int
    # Whether the case went on with another fingerprint or device, so that this is all in the past.
    replaced: bool

    def steps(self, threshold: float) -> list[Step]:
        return steps_between(self.levels, threshold)

    def drift(self, threshold: float) -> float:
        """The factor that the steps under the threshold make together."""
        small = (Step(*pair).factor for pair in pairwise(self.levels))
        return math.prod(factor for factor in small if not exceeds(factor, threshold))

    def around(self, step: Step) -> tuple[ResultEntry, ResultEntry]:
        """The last result before the step, and the first after it."""
        return self.points[step.after.start - 1].entry, self.points[step.after.start].entry

    def widest(self, step: Step) -> tuple[ResultEntry, ResultEntry]:
        """As `around`, but far enough apart to hold the step despite the noise."""
        return self.points[step.after.earliest - 1].entry, self.points[step.after.latest].entry

    def outages(self) -> list[Outage]:
        found, last_ok = [], None
        for ok, stretch in groupby(self.entries, lambda entry: entry.result.ok):
            alike = list(stretch)
            if ok:
                last_ok = alike[-1]
            else:
                ongoing = alike[-1] is self.entries[-1] and not self.replaced
                found.append(Outage(last_ok, alike, ongoing))
        return found


def exceeds(factor: float, threshold: float) -> bool:
    return max(factor, 1 / factor) > 1 + threshold


def steps_between(levels: Sequence[Level], threshold: float) -> list[Step]:
    found = (Step(*pair) for pair in pairwise(levels))
    return [step for step in found if exceeds(step.factor, threshold)]


def lines(found: Sequence[ResultEntry], machines: Machines, read: Reader) -> list[Line]:
    """The lines of the benchmarks in `found`, which is oldest first."""
    runs = {id(entry.run): entry.run for entry in found}
    places = {key: (machines.name(run), branch_of(run)) for key, run in runs.items()}
    ranks = {
        id(run): rank
        for alike in grouped(runs.values(), lambda run: places[id(run)]).values()
        for rank, run in enumerate(by_commit(alike))
    }
    tried = (e for e in found if e.result.kind == "bench" and (e.result.ok or e.result.failed))
    alike = grouped(tried, lambda e: (e.target[:4], e.family, e.result.case, places[id(e.run)]))
    drawn = []
    for (*_, place), group in alike.items():
        split = _by_series(sorted(group, key=lambda entry: ranks[id(entry.run)]))
        last_start = max(ranks[id(entries[0].run)] for entries in split.values())
        drawn += [
            _line(series, *place, entries, read, ranks[id(entries[-1].run)] < last_start)
            for series, entries in split.items()
        ]
    return drawn


def by_commit(runs: Sequence[Run]) -> list[Run]:
    """One branch's runs, given oldest first, in the order of their commits.

    A rerun joins the first run of its commit. Then those that know their commit's time trade places
    by it, since the time of a commit cannot be compared with that of a run.
    """
    alike = grouped(runs, lambda run: (not is_dirty(run) and commit_of(run)) or id(run)).values()
    times = {id(same): next(filter(None, map(_committed, same)), 0.0) for same in alike}
    dated = iter(sorted((same for same in alike if times[id(same)]), key=lambda s: times[id(s)]))
    return [run for same in alike for run in (next(dated) if times[id(same)] else same)]


def _committed(run: Run) -> float | None:
    git = run.git
    return (
        git.committed.timestamp()
        if git and git.committed and git.commit == commit_of(run)
        else None
    )


def reordered(found: Sequence[Line]) -> Iterator[str]:
    """A note, if commits were measured out of turn."""
    pairs = (pair for line in found for pair in pairwise(line.entries))
    if any(first.started > then.started for first, then in pairs):
        yield (
            "Some commits were measured again later, or out of turn. Steps and failures follow "
            "the order of the commits, not the dates of the runs."
        )


def _by_series(group: list[ResultEntry]) -> dict[SeriesKey, list[ResultEntry]]:
    """A result may fail before it learns its fingerprint or device. It joins its neighbour's."""
    near = next((entry for entry in group if entry.result.ok), group[0]).series
    found: dict[SeriesKey, list[ResultEntry]] = {}
    for entry in group:
        series, result = entry.series, entry.result
        if result.ok or not (
            result.fingerprint in (None, near.fingerprint)
            and result.device_name in (None, near.target.device_name)
        ):
            near = series
        found.setdefault(near, []).append(entry)
    return found


def _line(
    series: SeriesKey,
    machine: str,
    branch: str | None,
    entries: list[ResultEntry],
    read: Reader,
    replaced: bool,
) -> Line:
    readings = ((entry, *read(entry.result)) for entry in entries if entry.result.ok)
    usable = [
        (Point(e, value), basis) for e, value, basis in readings if value and 0 < value < math.inf
    ]
    points = [point for point, basis in usable if basis == usable[-1][1]]
    fit = fit_levels([point.value for point in points])
    return Line(
        series=series,
        machine=machine,
        branch=branch,
        entries=entries,
        points=points,
        levels=fit.levels if fit else [],
        noise=fit.noise if fit else None,
        unsettled=points[len(points) - fit.unsettled :] if fit else [],
        other_basis=len(usable) - len(points),
        replaced=replaced,
    )


def own_differences(changes: Sequence[Difference], after: ResultEntry) -> list[Difference]:
    """The differences that bear on a result: all but the packages of its run's other backends."""
    own = after.result.backend
    others = tuple({result.backend for result in after.run.results}) if changes else ()
    return [c for c in changes if c.name.startswith(own) or not c.name.startswith(others)]


def changed_between(before: ResultEntry, after: ResultEntry) -> list[Difference]:
    own = own_differences(differences(before.run, after.run), after)
    return [*link_differences(before.result, after.result), *own]
