"""Chooses BASE and NEW when either is a store, downloading only the runs that are needed."""

from collections.abc import Mapping
from pathlib import Path

from flopwatt.commands.sources import RunSource, listed_runs, load, no_runs, usable
from flopwatt.features.diff.sides import OTHERS_PASSED, Sides, choose_sides, latest, several_kinds
from flopwatt.output.streams import say
from flopwatt.output.units import count
from flopwatt.schema.errors import UserError
from flopwatt.schema.folders import run_files
from flopwatt.schema.run import Run
from flopwatt.store.address import parse_store
from flopwatt.store.baseline import Baseline, choose_baseline
from flopwatt.store.bucket import Access
from flopwatt.store.keys import ROOT
from flopwatt.store.listing import is_store, open_run_store

# How many skipped objects the notes name, since they go into a pull request. stderr names all.
_MOST_NAMED = 10


def load_new(text: str, access: Access) -> tuple[RunSource, list[str]]:
    """NEW, and a note on how it was chosen."""
    if not is_store(text):
        return latest(load(text, access))
    run_store = open_run_store(text, access)
    entries = listed_runs(run_store)
    keys = [entry.key for entry in entries if entry.key]
    if not keys:
        raise no_runs(text)
    if len({(key.suite, key.hardware) for key in keys}) > 1:
        raise several_kinds(text)
    run = newest = usable(run_store.read(entries[0]))
    if not newest.is_bench:
        earlier = (usable(run_store.read(entry)) for entry in entries[1:])
        run = next((each for each in earlier if each.is_bench), newest)
    notes = [f"NEW is the latest of the {count(len(keys), 'run')} in {text}."]
    return RunSource(text, [run], True), notes + ([] if run is newest else [OTHERS_PASSED])


def against_store(
    store: str, new: RunSource, access: Access, tags: Mapping[str, str], wanted: int
) -> Sides:
    run_store, (run,) = open_run_store(store, access), new.runs()
    baseline = choose_baseline(run_store, run, tags, wanted)
    skipped = [f"Skipped as a baseline: {problem.cause}" for problem in baseline.problems]
    skipped += [
        f"Skipped as a baseline: {file} lies outside {ROOT}/."
        for file in _unpublished(store, new.name)
    ]
    say(*skipped)
    if not baseline.found:
        raise _no_baseline(run_store.name, run, baseline)
    runs = [earlier for _, earlier in baseline.found]
    sides = choose_sides(RunSource(run_store.name, runs[::-1], True), new)
    which = "; ".join(map(_described, runs))
    notes = [f"BASE is the latest {count(len(runs), 'matching run')} in {run_store.name}: {which}."]
    notes += skipped[:_MOST_NAMED]
    if len(skipped) > _MOST_NAMED:
        notes.append(f"Skipped {len(skipped) - _MOST_NAMED:,} more, which `ls --verify` names.")
    return sides._replace(notes=[*notes, *sides.notes])


def _unpublished(store: str, new: str) -> list[Path]:
    """Run files that lie beside a folder store's `runs/`. They are not used as baselines."""
    place = parse_store(store)
    if not isinstance(place, Path) or not (place / ROOT).is_dir():
        return []
    return [file for file in run_files(place) if file.resolve() != Path(new).resolve()]


def _described(run: Run) -> str:
    if run.git is None:
        return run.id
    facts = [run.git.branch, run.git.commit[:10], "dirty" if run.git.dirty else None]
    return f"{run.id} ({', '.join(filter(None, facts))})"


def _no_baseline(store: str, new: Run, baseline: Baseline) -> UserError:
    kind = f"of {new.suite} on {new.machine.hardware} from before NEW"
    cause = f"There is no baseline: {store} holds no run {kind}."
    if baseline.candidates:
        reasons = {
            "of another selection or --threads": baseline.other_selection,
            "without the --base-tag": baseline.other_tags,
            "unusable": baseline.candidates - baseline.other_selection - baseline.other_tags,
        }
        why = ", ".join(f"{number:,} {reason}" for reason, number in reasons.items() if number)
        cause = f"There is no baseline: {store} holds {count(baseline.candidates, 'run')} {kind}"
        cause += f" ({why})."
    return UserError(
        cause, "Publish an earlier run of the same command, or name one from `flopwatt ls` as BASE."
    )
