"""Which of the runs that a command was given count, and which machine made each."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from flopwatt.schema.run import Run
from flopwatt.series.machines import Machines
from flopwatt.series.revisions import commit_of, on_main_branch

# The runs of each file, folder or store, by its name. Runs with no names count as one folder.
GivenRuns = Mapping[str, Iterable[Run]] | Iterable[Run]
# More files than this come from a shell's pattern, and were not chosen one by one.
_MOST_CHOSEN = 8
# With fewer commits they may be a survey of machines, and not a history.
_FEWEST_COMMITS = 3


class SelectedRuns(NamedTuple):
    # The runs that count, by their file, folder or store. No list is empty.
    sources: dict[str, list[Run]]
    machines: Machines
    # A sentence for whatever was left out, or counted as one machine.
    notes: list[str]

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.sources.values() for run in runs]


def by_source(given: GivenRuns) -> Mapping[str, Iterable[Run]]:
    return given if isinstance(given, Mapping) else {"": given}


def select(given: GivenRuns, keep_files_apart: bool = False) -> SelectedRuns:
    """Each source has its own main branch, so a run that is named counts.

    A history that a shell's pattern names is one folder, unless `keep_files_apart`.
    """
    named = without_copies(given)
    judged = named if keep_files_apart else _history_joined(named)
    sources, notes = dict[str, list[Run]](), []
    for name, runs in judged.items():
        kept, left_out = on_main_branch(runs)
        sources |= {name: kept} if kept else {}
        notes += [f"{name}: {note}" if len(named) > 1 else note for note in left_out]
    machines = Machines(*sources.values())
    return SelectedRuns(sources, machines, [*notes, *machines.notes()])


def _history_joined(named: dict[str, list[Run]]) -> dict[str, list[Run]]:
    files = {name: runs[0] for name, runs in named.items() if len(runs) == 1}
    commits = set(filter(None, map(commit_of, files.values())))
    if len(files) <= _MOST_CHOSEN or len(commits) < _FEWEST_COMMITS:
        return named
    others = {name: runs for name, runs in named.items() if name not in files}
    return {f"{len(files):,} files, taken as one folder": list(files.values()), **others}


def without_copies(given: GivenRuns) -> dict[str, list[Run]]:
    """A run in several sources stays with the smallest, such as a file named beside its folder."""
    named = {name: list(runs) for name, runs in by_source(given).items()}
    kept: dict[str, list[Run]] = {name: [] for name in named}
    by_id: dict[tuple[str, str], list[Run]] = {}
    for name in sorted(named, key=lambda name: len(named[name])):
        for run in named[name]:
            if run not in (namesakes := by_id.setdefault((run.id, run.machine.host), [])):
                namesakes.append(run)
                kept[name].append(run)
    return kept
