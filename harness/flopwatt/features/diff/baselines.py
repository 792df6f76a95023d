"""Chooses the earlier runs that make up BASE."""

from collections.abc import Sequence
from datetime import datetime

from flopwatt.schema.errors import UserError
from flopwatt.schema.folders import started_utc
from flopwatt.schema.result import Identity, Result
from flopwatt.schema.run import Run
from flopwatt.series.differences import differences

# Baselines may differ in these, which change with routine updates. Their effect counts as noise.
_ROUTINE = frozenset({"flopwatt", "operating system", "memory"})


def baselines(runs: Sequence[Run], new: Run) -> tuple[list[Run], list[str]]:
    """The latest run and those comparable with it, latest first, and notes on the rest.

    Runs on NEW's hardware are preferred, and among them runs of its suite. A run of another kind (a
    soak, say) is used only if there is none of NEW's kind.
    """
    if not runs:
        raise UserError("There is no baseline.", "Make one with `flopwatt run`.")
    notes = []
    others = [run for run in runs if run.id != new.id or run != new]
    if not others:
        notes.append("BASE and NEW are the same run.")
    elif len(others) < len(runs):
        notes.append("NEW is among the baselines, and was left out of them.")
    others = [run for run in others if run.kind == new.kind] or others
    # A later run of a slower machine must not hide a change on NEW's own.
    latest, *earlier = reversed(sorted(others or runs[:1], key=lambda run: _fit(run, new)))  # noqa: C413
    kept, left_out, reasons = [latest], 0, dict[str, None]()
    for run in earlier:
        if names := _unlike(run, latest):
            left_out += 1
            reasons |= dict.fromkeys(names)
        else:
            kept.append(run)
    if left_out:
        notes.append(
            f"Left out {left_out} of {len(earlier) + 1} baselines, "
            f"which differ from the latest in: {', '.join(reasons)}."
        )
    if len(kept) == 1:
        notes.append(
            "With a single baseline, drift between runs is not covered. "
            "Name a folder of earlier runs as BASE, or use `flopwatt ab`."
        )
    return kept, notes


def histories(runs: Sequence[Run]) -> dict[Identity, list[Result]]:
    """Each current case's results, latest first, from runs in that order.

    The latest run says which cases there are. Where it stopped early, earlier ones fill in.
    """
    found: dict[Identity, list[Result]] = {}
    open_to_more = True
    for run in runs:
        for identity, result in {result.identity: result for result in run.results}.items():
            if open_to_more or identity in found:
                found.setdefault(identity, []).append(result)
        open_to_more = open_to_more and not run.complete
    return found


def _fit(run: Run, new: Run) -> tuple[bool, bool, datetime]:
    return run.machine.hardware == new.machine.hardware, run.suite == new.suite, started_utc(run)


def _unlike(run: Run, latest: Run) -> list[str]:
    """The facts in which two runs differ. One that only one of them records does not count."""
    found = differences(run, latest)
    return [fact.name for fact in found if fact.base and fact.new and fact.name not in _ROUTINE]
