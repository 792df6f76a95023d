"""Turns the BASE argument of `diff` into a baseline, and says what was chosen and left out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from flopwatt.commands.sources import RunSource, load
from flopwatt.features.diff.new_side import folder_of_runs
from flopwatt.output.streams import say
from flopwatt.output.units import count
from flopwatt.schema.errors import UserError
from flopwatt.schema.folders import run_files, started_utc
from flopwatt.schema.run import Run
from flopwatt.series.baselines import BASE_RUNS, Baseline, choose, single, stand_in
from flopwatt.series.candidates import Candidate, InStore
from flopwatt.series.comparable import check_comparable
from flopwatt.series.pytest_runs import missing_from
from flopwatt.series.revisions import branch_of, revision_of
from flopwatt.store.address import parse_store
from flopwatt.store.bucket import Access
from flopwatt.store.keys import ROOT
from flopwatt.store.listing import is_store, open_run_store

# How many runs or skipped objects a note names, since it goes into a pull request.
_MOST_NAMED = 10
# A baseline this much older than NEW suggests that the job which makes baselines has stopped.
_STALE_DAYS = 30


def load_baseline(
    text: str, new: RunSource, access: Access, tags: Mapping[str, str], wanted: int | None
) -> Baseline:
    (run,) = new.runs()
    if run.is_tune:
        check_comparable("NEW", run)
    if is_store(text):
        baseline = _from_store(text, access, run, new.name, tags, wanted or BASE_RUNS)
    elif candidates := folder_of_runs(text):
        baseline = from_folder(candidates, text, run, tags, wanted or BASE_RUNS)
    else:
        base = load(text, access)
        if tags or wanted:
            raise UserError(
                f"--base-tag and --base-runs choose among runs, and {text} is a single run.",
                "Leave them out, or name a folder of runs or a store as BASE.",
            )
        baseline = _named(base, new)
    return replace(baseline, notes=[*baseline.notes, *_pooling("NEW", new)])


def from_folder(
    candidates: Sequence[Candidate], name: str, new: Run, tags: Mapping[str, str], wanted: int
) -> Baseline:
    """`candidates` are newest first."""
    own = [c for c in candidates if (c.header.id, c.header.started) == (new.id, new.started)]
    others = [c for c in candidates if not any(c is each for each in own)]
    baseline = choose(lambda _: iter(others), new, tags, wanted)
    if own:
        baseline.left_out["NEW itself"] = len(own)
    # A folder may have been made to compare with another machine or suite. A store never is.
    apart = not any(c.read(Run) == new or c.header.complete != new.complete for c in own)
    if not baseline.runs and apart and (like := stand_in(new, candidates)):
        baseline = choose(lambda _: iter(candidates), new, tags, wanted, like)
        baseline.notes.append(
            f"{name} holds no complete run {_like(new)}, so its runs of {like.suite} on "
            f"{like.machine.hardware} stand in."
        )
    return _explained(baseline, name, new, [])


def _from_store(
    text: str, access: Access, new: Run, new_name: str, tags: Mapping[str, str], wanted: int
) -> Baseline:
    run_store = open_run_store(text, access)
    candidates = InStore(run_store, new)
    baseline = choose(candidates, new, tags, wanted)
    baseline.left_out.update({"later than NEW": candidates.later})
    causes = [problem.cause for problem in candidates.problems]
    causes += [f"{file} lies outside {ROOT}/." for file in _unpublished(text, new_name)]
    skipped = [f"Skipped as a baseline: {cause}" for cause in causes]
    say(*skipped)
    if len(skipped) > _MOST_NAMED:
        more = f"Skipped {len(skipped) - _MOST_NAMED:,} more, which `ls --verify` names."
        skipped[_MOST_NAMED:] = [more]
    return _explained(baseline, run_store.name, new, skipped)


def _unpublished(store: str, new: str) -> list[Path]:
    """Run files that lie beside a folder store's `runs/`. They are not used as baselines."""
    place = parse_store(store)
    if not isinstance(place, Path) or not (place / ROOT).is_dir():
        return []
    return [file for file in run_files(place) if file.resolve() != Path(new).resolve()]


def _explained(baseline: Baseline, name: str, new: Run, skipped: list[str]) -> Baseline:
    why = "; ".join(f"{number:,} {reason}" for reason, number in (+baseline.left_out).items())
    left_out = [f"Left out of BASE: {why}."] if why else []
    if not (runs := baseline.runs):
        raise UserError(
            " ".join(
                [f"There is no baseline: {name} holds no usable run {_like(new)}.", *left_out]
            ),
            "Add an earlier run of the same command, or name one run as BASE.",
        )
    which = "; ".join([*map(_described, runs[:_MOST_NAMED]), *["..."] * (len(runs) > _MOST_NAMED)])
    chosen = f"BASE is the latest {count(len(runs), 'matching run')} in {name}: {which}."
    days = (started_utc(new) - started_utc(runs[0])).days
    stale = [f"The latest baseline is {days:,} days older than NEW."] * (days >= _STALE_DAYS)
    return replace(baseline, notes=[chosen, *stale, *left_out, *baseline.notes, *skipped])


def _like(new: Run) -> str:
    return f"of {new.suite} on {new.machine.hardware} from before NEW"


def _described(run: Run) -> str:
    facts = ", ".join(filter(None, [branch_of(run), revision_of(run)]))
    return f"{run.id} ({facts})" if facts else run.id


def _named(base: RunSource, new: RunSource) -> Baseline:
    """One run, or pytest-benchmark's files as one."""
    notes = []
    others = [run for run in base.files if run not in new.files]
    if len(others) < len(base.files) and not base.is_collection:
        notes.append("BASE is also NEW, or a part of it, so this cannot show a change.")
    elif len(others) < len(base.files):
        # Later files may contain the same change.
        earlier = [run for run in others if started_utc(run) <= started_utc(new.files[0])]
        if not earlier:
            raise UserError(
                f"There is no baseline: {base.name} holds no run from before NEW.",
                "Put an earlier run there, or name its file as BASE.",
            )
        base = replace(base, files=earlier)
        kept = count(len(earlier), "earlier file")
        notes.append(f"BASE is the {kept} in {base.name}, without NEW or any later one.")
    (run,) = base.runs()
    baseline = single(run, new.runs()[0])
    return replace(baseline, notes=[*notes, *baseline.notes, *_pooling("BASE", base)])


def _pooling(side: str, source: RunSource) -> list[str]:
    if not source.are_rounds:
        return []
    if len(source.files) == 1:
        return [f"{side} is one pytest-benchmark file, so one round. Give a folder of several."]
    notes = []
    commits = {file.tags.get("commit") for file in source.files}
    if len(commits) > 1:
        notes.append(f"{side}'s files come from {len(commits)} commits, but count as one run.")
    if partial := [result.case for result in source.runs()[0].results if missing_from(result)]:
        notes.append(
            f"Some of {side}'s files lack {count(len(partial), 'case')}, such as {partial[0]}. "
            "pytest-benchmark leaves out a test that fails."
        )
    return notes
