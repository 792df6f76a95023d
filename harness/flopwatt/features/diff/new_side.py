"""Turns the NEW argument of `diff` into one run, reading only what it must."""

import os
from pathlib import Path

from flopwatt.analysis.grouping import grouped
from flopwatt.commands.sources import RunSource, listed_runs, load, no_runs, usable
from flopwatt.output.streams import say
from flopwatt.output.units import count
from flopwatt.schema.errors import UserError
from flopwatt.schema.folders import empty_files, read_sessions
from flopwatt.schema.run import Run
from flopwatt.schema.slim import SlimRun
from flopwatt.series.candidates import Candidate, in_folder
from flopwatt.store.bucket import Access
from flopwatt.store.listing import is_store, open_run_store

_OTHERS_PASSED = (
    "Soaks and load tests were not considered for NEW, nor were searches for settings. "
    "To compare a soak, name it."
)


def load_new(text: str, access: Access) -> tuple[RunSource, list[str]]:
    """NEW, and a note on how it was chosen."""
    if is_store(text):
        run, runs, passed = _latest_in_store(text, access)
    elif candidates := folder_of_runs(text):
        (run, passed), runs = _latest(candidates, text), len(candidates)
    else:
        return load(text, access), []
    notes = [f"NEW is the latest of the {count(runs, 'run')} in {text}."] if runs > 1 else []
    return RunSource(text, [run], True), notes + [_OTHERS_PASSED] * passed


def folder_of_runs(text: str) -> list[Candidate]:
    """Empty if `text` names anything else, such as a folder of pytest-benchmark's files."""
    if not os.path.isdir(text) or read_sessions(Path(text)):  # noqa: PTH112
        return []
    say(*(f"Skipped: {file} is empty." for file in empty_files(Path(text))))
    return in_folder(Path(text))


def _latest(candidates: list[Candidate], name: str) -> tuple[Run, bool]:
    """The latest benchmark, or else the latest run, and whether a later run was passed over."""
    kinds = grouped(candidates, lambda c: (c.header.suite, c.header.machine.hardware)).values()
    benches = [next((c for c in kind if c.read(SlimRun).is_bench), None) for kind in kinds]
    latest, *others = [bench for bench in benches if bench] or [kind[0] for kind in kinds]
    if others:
        raise _several_kinds(name)
    return latest.read(Run), latest is not candidates[0]


def _latest_in_store(text: str, access: Access) -> tuple[Run, int, bool]:
    run_store = open_run_store(text, access)
    entries = listed_runs(run_store)
    if not entries:
        raise no_runs(text)
    if len({(key.suite, key.hardware) for entry in entries if (key := entry.key)}) > 1:
        raise _several_kinds(text)
    run = newest = usable(run_store.read(entries[0]))
    if not newest.is_bench:
        earlier = (usable(run_store.read(entry)) for entry in entries[1:])
        run = next((each for each in earlier if each.is_bench), newest)
    return run, len(entries), run is not newest


def _several_kinds(name: str) -> UserError:
    return UserError(
        f"{name} holds runs of several suites or kinds of machine.", "Name one run file as NEW."
    )
