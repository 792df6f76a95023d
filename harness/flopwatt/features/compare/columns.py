"""The columns of a comparison: one for each target of each machine in each RUN argument."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from msgspec import Struct

from flopwatt.analysis.grouping import grouped
from flopwatt.features.compare.groups import column_target
from flopwatt.features.compare.headings import ColumnKey, HeadingFacts, headings
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.result import CONVERSION, THREADS
from flopwatt.series.comparable import is_comparable
from flopwatt.series.current import Current, current
from flopwatt.series.entries import ResultEntry, entries
from flopwatt.series.revisions import branch_of, revision_of
from flopwatt.series.selection import SelectedRuns


class TargetColumn(Struct, frozen=True, kw_only=True):
    letter: str
    label: str
    hardware: str
    host: str
    backend: str
    device: str
    device_name: str | None
    options: dict[str, str]
    # The ids of the runs that its results come from, oldest first.
    runs: tuple[str, ...]
    # The RUN arguments that hold those runs.
    sources: tuple[str, ...] = ()
    # The node's name, or the host's, or one name for a runner's many.
    machine: str = ""
    branch: str | None = None
    commits: tuple[str, ...] = ()
    threads: int | None = None


class ColumnResults(NamedTuple):
    key: ColumnKey
    sources: list[str]
    # Oldest first.
    states: list[Current]


def columns_of(selected: SelectedRuns) -> list[tuple[TargetColumn, list[Current]]]:
    found = _joined([column for name in selected.sources for column in _columns_in(name, selected)])
    used = [_used(column.states) for column in found]
    facts = [
        HeadingFacts(column.key, _commits(own), own[-1].run, column.sources[0])
        for column, own in zip(found, used, strict=True)
    ]
    columns = []
    for index, label in enumerate(headings(facts)):
        (key, names, states), (_, run, result) = found[index], used[index][-1]
        column = TargetColumn(
            letter=_letter(index),
            label=label,
            hardware=key.target.hardware,
            host=run.machine.host,
            backend=result.backend,
            device=key.target.name.partition(":")[2] if result.is_joint else result.device,
            device_name=result.device_name,
            options={
                name: value
                for name, value in result.options.items()
                if name != CONVERSION or (name, value) in key.target.options
            },
            runs=tuple(dict.fromkeys(entry.run.id for entry in used[index])),
            sources=tuple(names),
            machine=key.machine,
            branch=key.branch,
            commits=facts[index].commits,
            threads=key.target.threads,
        )
        columns.append((column, states))
    return columns


def _columns_in(source: str, selected: SelectedRuns) -> list[ColumnResults]:
    found = entries(filter(is_comparable, selected.sources[source]))
    found = [entry for entry in found if not entry.result.is_tune]
    # A conversion goes with its case, and needs a column only beside another of the same case.
    cases = {entry.result.case for entry in found if entry.result.conversion}
    ways = grouped(
        (entry for entry in found if entry.result.case in cases),
        lambda entry: (entry.target.unconverted, entry.result.case),
    )
    apart = {target for (target, _), own in ways.items() if len({e.target for e in own}) > 1}

    def key(entry: ResultEntry) -> ColumnKey:
        target, (_, run, result) = column_target(entry), entry
        if result.conversion and target.unconverted not in apart:
            target = target.unconverted
        cache, version = result.options.get("cache"), run.software.get(result.backend)
        return ColumnKey(target, cache, selected.machines.name(run), branch_of(run), version)

    return [
        ColumnResults(key, [source], current(own, selected.machines))
        for key, own in grouped(found, key).items()
    ]


def _joined(columns: Sequence[ColumnResults]) -> list[ColumnResults]:
    """Sources of one commit with no case in common, such as a run and a soak, fill one column."""
    kept: list[ColumnResults] = []
    alike: dict[object, list[tuple[ColumnResults, set[tuple[str, str]]]]] = {}
    for column in columns:
        cases = {(s.latest.result.case, s.latest.result.kind) for s in column.states}
        earlier = alike.setdefault((column.key, _commits(_used(column.states))), [])
        for other, taken in earlier:
            if taken.isdisjoint(cases):
                other.sources.extend(column.sources)
                other.states.extend(column.states)
                taken |= cases
                break
        else:
            earlier.append((column, cases))
            kept.append(column)
    return kept


def _used(states: Sequence[Current]) -> list[ResultEntry]:
    found = (entry for state in states for entry in state.repeats or [state.latest])
    return sorted(found, key=lambda entry: entry.started)


def _commits(found: Sequence[ResultEntry]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (revision_of(entry.run) for entry in found))))


def find_column(columns: Sequence[TargetColumn], name: str) -> int:
    """The index of the one column that `name` selects, by letter, label or descriptive words."""
    words = set(name.split())
    matches = (
        [c for c in columns if name in (c.letter, c.label)]
        or [c for c in columns if name in c.sources]
        or [c for c in columns if words and words <= _names(c)]
    )
    if not matches:
        raise unknown("baseline", name, (column.label for column in columns))
    # Where the name fits one target in several runs, the run that was named first is meant.
    targets = {(c.hardware, c.host, c.backend, c.device, *c.options.items()) for c in matches}
    if len(targets) > 1 or len({c.sources for c in matches}) < len(matches):
        raise UserError(
            f"The baseline {name!r} fits {len(matches)} targets.",
            f"Give one's letter or label: {'; '.join(f'{c.letter} {c.label}' for c in matches)}.",
        )
    return columns.index(matches[0])


def _names(column: TargetColumn) -> set[str | None]:
    devices = {column.device, column.device.partition(":")[0]}
    return {
        *(column.hardware, column.host, column.machine, column.backend, column.branch),
        *(*column.runs, *column.sources, *column.commits, *devices),
        *(f"{column.backend}:{device}" for device in devices),
        *(f"{key}={value}" for key, value in column.options.items()),
        f"{THREADS}={column.threads}" if column.threads else None,
    }


def _letter(index: int) -> str:
    """A to Z, then AA, as in a spreadsheet."""
    rest, last = divmod(index, len(ascii_uppercase))
    return (_letter(rest - 1) if rest else "") + ascii_uppercase[last]
