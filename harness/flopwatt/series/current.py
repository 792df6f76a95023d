"""Where each series stands now, on each machine and branch."""

from collections.abc import Sequence
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.series.entries import ResultEntry
from flopwatt.series.machines import Machines
from flopwatt.series.revisions import branch_of, commit_of, is_dirty


class Current(NamedTuple):
    """The latest state of one series on one machine and branch."""

    machine: str
    branch: str | None
    # The newest result, even if it failed.
    latest: ResultEntry
    # The `ok` results that measured what the newest did, oldest first and ending with it. Only
    # these may be merged into one figure. Empty if the newest is not `ok`.
    repeats: list[ResultEntry]
    # How many earlier results are of other code, software or tags, or failed.
    superseded: int


def current(found: Sequence[ResultEntry], machines: Machines) -> list[Current]:
    """`found` is oldest first. Work with another fingerprint is another series, and is kept."""
    groups = grouped(found, lambda e: (e.series, machines.name(e.run), branch_of(e.run)))
    states = []
    for (_, machine, branch), history in groups.items():
        latest = history[-1]
        repeats = [entry for entry in history[:-1] if is_repeat(entry, latest)]
        repeats += [latest] if latest.result.ok else []
        superseded = len(history) - max(len(repeats), 1)
        states.append(Current(machine, branch, latest, repeats, superseded))
    return states


def superseded_notes(earlier: int) -> list[str]:
    if not earlier:
        return []
    results = "result" if earlier == 1 else "results"
    return [
        f"Left out {earlier:,} earlier {results}: a later run of the case had other code, "
        "software or tags, or one of the two was not ok."
    ]


def is_repeat(entry: ResultEntry, other: ResultEntry) -> bool:
    """Whether two results of a series are `ok`, and nothing recorded tells their runs apart."""
    ours, theirs = entry.run.software, other.run.software
    return (
        entry.result.ok
        and other.result.ok
        and _conditions(entry) == _conditions(other)
        # A run lists only the software that it used.
        and all(ours[name] == theirs[name] for name in ours.keys() & theirs.keys())
    )


def _conditions(entry: ResultEntry) -> tuple[object, ...]:
    _, run, result = entry
    version = run.software.get(result.backend)
    # Uncommitted edits to the user's own modules show in their digests.
    return commit_of(run), is_dirty(run), run.modules, run.tags, version, result.emulated
