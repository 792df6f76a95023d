"""Chooses a run's baseline from a store, with as few downloads as possible."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PureWindowsPath

from msgspec.structs import replace

from flopwatt.schema.folders import started_utc
from flopwatt.schema.privacy import scrub
from flopwatt.schema.run import Run, Selection
from flopwatt.store.keys import id_part, name_part
from flopwatt.store.listing import Downloads, Problem, RunStore, StoredObject

# Nothing is deleted from a store. Instead, baselines ignore all runs before one with this tag.
START = ("baseline", "start")
# By default, Git abbreviates a commit to at least 7 digits.
_ABBREVIATED = re.compile(r"[0-9a-f]{7,}")


@dataclass(frozen=True, kw_only=True)
class Baseline:
    # Newest first. Empty where there is none.
    found: list[tuple[StoredObject, Run]]
    # Objects that might have belonged to the baseline, but cannot be used.
    problems: list[Problem]
    # How many earlier runs have that suite and hardware, judging by their keys.
    candidates: int
    # Of those downloaded, how many were of another selection, or lacked a tag.
    other_selection: int
    other_tags: int


def choose_baseline(store: RunStore, new: Run, tags: Mapping[str, str], wanted: int) -> Baseline:
    """The latest `wanted` runs from before `new`, of its suite, selection and hardware."""
    suite, hardware = name_part(new.suite), name_part(new.machine.hardware)
    own, started = id_part(new.id), started_utc(new)
    listed = store.entries(suite, hardware)
    candidates = [
        entry
        for entry in listed
        if (key := entry.key)
        and (key.suite, key.hardware) == (suite, hardware)
        and key.started <= started
        and key.id != own
    ]
    problems = [entry.foreign() for entry in listed if entry.key is None]
    found: list[tuple[StoredObject, Run]] = []
    other_selection = other_tags = 0
    search = Downloads(store, candidates)
    while len(found) < wanted and (step := search.next(wanted - len(found))):
        entry, run = step
        if isinstance(run, Problem):
            problems.append(run)
        elif _request(run) != _request(new):
            other_selection += 1
        elif not has_tags(run, tags):
            other_tags += 1
        elif not run.complete:
            problems.append(Problem(entry.name, "incomplete", f"{entry.name} is incomplete."))
        else:
            found.append((entry, run))
            if START in run.tags.items():
                break
    return Baseline(
        found=found,
        problems=problems,
        candidates=len(candidates),
        other_selection=other_selection,
        other_tags=other_tags,
    )


def has_tags(run: Run, tags: Mapping[str, str]) -> bool:
    """`branch` and `commit` also match what the run recorded of its repository."""
    return all(
        run.tags.get(key) == value or _in_git(run, key, value) for key, value in tags.items()
    )


def _in_git(run: Run, key: str, value: str) -> bool:
    if run.git is None:
        return False
    if key == "commit":
        return bool(_ABBREVIATED.fullmatch(value)) and run.git.commit.startswith(value)
    return key == "branch" and run.git.branch in (value, scrub(value))


def _request(run: Run) -> tuple[Selection | None, int | None, str]:
    """What a baseline run must share with the new run.

    Mixing thread counts would look like run-to-run noise, and hide a slowdown.
    """
    return _portable(run.settings.selection), run.settings.threads, run.kind


def _portable(selection: Selection | None) -> Selection | None:
    """The selection without the checkout's location and the order of flags, which do not matter."""
    if selection is None:
        return None
    return replace(
        selection,
        # This splits at either kind of slash.
        what=PureWindowsPath(selection.what).name,
        inputs=selection.inputs and PureWindowsPath(selection.inputs).name,
        shapes={name: _unordered(values) for name, values in selection.shapes.items()},
        params={name: _unordered(values) for name, values in selection.params.items()},
        options={name: _unordered(values) for name, values in selection.options.items()},
        precisions=_unordered(selection.precisions),
        backends=_unordered(selection.backends),
        devices=_unordered(selection.devices),
        caches=_unordered(selection.caches),
    )


def _unordered(values: tuple[object, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(map(str, values))))
