"""Which of the runs that a command was given count, and which machine made each."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from flopwatt.schema.run import Run
from flopwatt.series.machines import Machines
from flopwatt.series.revisions import on_main_branch

# The runs of each file, folder or store, by its name. Runs with no names count as one folder.
GivenRuns = Mapping[str, Iterable[Run]] | Iterable[Run]


class SelectedSource(NamedTuple):
    """The runs of one file, folder or store that count. Never empty."""

    name: str
    runs: list[Run]
    machines: Machines


class SelectedRuns(NamedTuple):
    sources: list[SelectedSource]
    # A sentence for whatever was left out, or counted as one machine.
    notes: list[str]

    @property
    def runs(self) -> list[Run]:
        return [run for source in self.sources for run in source.runs]


def by_source(given: GivenRuns) -> Mapping[str, Iterable[Run]]:
    return given if isinstance(given, Mapping) else {"": given}


def select(given: GivenRuns) -> SelectedRuns:
    """Each source is judged alone, so a run that is named always counts, under its own host."""
    named = {name: list(runs) for name, runs in by_source(given).items()}
    sources, notes = [], []
    for name, runs in _without_copies(named).items():
        kept, left_out = on_main_branch(runs)
        machines = Machines(kept)
        sources += [SelectedSource(name, kept, machines)] if kept else []
        where = f"{name}: " if len(named) > 1 else ""
        notes += [where + note for note in (*left_out, *machines.notes())]
    return SelectedRuns(sources, notes)


def _without_copies(named: Mapping[str, list[Run]]) -> dict[str, list[Run]]:
    """A run in several sources stays with the smallest, such as a file named beside its folder."""
    kept: dict[str, list[Run]] = {name: [] for name in named}
    by_id: dict[tuple[str, str], list[Run]] = {}
    for name in sorted(named, key=lambda name: len(named[name])):
        for run in named[name]:
            if run not in (namesakes := by_id.setdefault((run.id, run.machine.host), [])):
                namesakes.append(run)
                kept[name].append(run)
    return kept
