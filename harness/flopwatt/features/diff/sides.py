"""Turns the BASE and NEW arguments of `diff` into runs."""

from dataclasses import replace
from typing import NamedTuple

from flopwatt.commands.sources import RunSource
from flopwatt.output.units import count
from flopwatt.schema.errors import UserError
from flopwatt.schema.folders import started_utc
from flopwatt.schema.run import Run
from flopwatt.series.pytest_runs import PARTIAL

OTHERS_PASSED = "Soaks and load tests were not considered for NEW. To compare a soak, name it."


class Sides(NamedTuple):
    base: list[Run]
    new: Run
    # What was chosen or left out on the user's behalf.
    notes: list[str]


def latest(new: RunSource) -> tuple[RunSource, list[str]]:
    """The one run to use as NEW, and a note if there were several to choose from."""
    if len(new.files) == 1 or new.are_rounds:
        return new, []
    files = [run for run in new.files if run.is_bench] or new.files
    if len({(run.machine.hardware, run.suite) for run in files}) > 1:
        raise several_kinds(new.name)
    note = f"NEW is the latest of the {len(files):,} runs in {new.name}."
    return replace(new, files=files[-1:]), [note, *([OTHERS_PASSED] if files != new.files else [])]


def several_kinds(name: str) -> UserError:
    return UserError(
        f"{name} holds runs of several suites or kinds of machine.", "Name one run file as NEW."
    )


def choose_sides(base: RunSource, new: RunSource) -> Sides:
    new, notes = latest(new)
    others = [run for run in base.files if not any(_same(run, one) for one in new.files)]
    if len(others) < len(base.files):
        if base.is_collection:
            base = _earlier(base, others, new)
            kept = count(len(base.files), "earlier file")
            notes.append(f"BASE is the {kept} in {base.name}, without NEW or any later one.")
        else:
            notes.append("BASE is also NEW, or a part of it, so this cannot show a change.")
    runs, (run,) = base.runs(), new.runs()
    for side, source, pooled in (("BASE", base, runs[-1]), ("NEW", new, run)):
        if source.are_rounds:
            notes += _pooling(side, source, pooled)
    return Sides(runs, run, notes)


def _same(run: Run, other: Run) -> bool:
    """Whether one is a copy of the other, or the same run saved before it finished."""
    return run.id == other.id and (run.complete != other.complete or run == other)


def _earlier(base: RunSource, others: list[Run], new: RunSource) -> RunSource:
    """Keep only the runs from before NEW, since later ones may contain the same change."""
    earlier = [run for run in others if started_utc(run) <= started_utc(new.files[0])]
    if not earlier:
        raise UserError(
            f"There is no baseline: {base.name} holds no run from before NEW.",
            "Put an earlier run there, or name its file as BASE.",
        )
    return replace(base, files=earlier)


def _pooling(side: str, source: RunSource, run: Run) -> list[str]:
    if len(source.files) == 1:
        return [f"{side} is one pytest-benchmark file, so one round. Give a folder of several."]
    notes = []
    commits = {file.tags.get("commit") for file in source.files}
    if len(commits) > 1:
        notes.append(f"{side}'s files come from {len(commits)} commits, but count as one run.")
    partial = [r.case for r in run.results if any(w.startswith(PARTIAL) for w in r.warnings)]
    if partial:
        notes.append(
            f"Some of {side}'s files lack {count(len(partial), 'case')}, such as {partial[0]}. "
            "pytest-benchmark leaves out a test that fails."
        )
    return notes
