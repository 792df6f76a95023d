"""`flopwatt diff STORE --history`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from flopwatt.analysis.gate import Gate
from flopwatt.analysis.grouping import grouped
from flopwatt.commands.options import Format
from flopwatt.commands.sources import check_named, load_leniently, no_runs, sessions_in
from flopwatt.features.diff.history import History, reader, series_history
from flopwatt.features.diff.history_view import history_document, history_markdown
from flopwatt.output import metrics
from flopwatt.output.labels import pairs
from flopwatt.output.streams import print_data, print_document, print_json, say
from flopwatt.output.units import abridged, count
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.folders import started_utc
from flopwatt.schema.run import Run
from flopwatt.schema.tune import TUNE
from flopwatt.series.comparable import no_single_figure
from flopwatt.series.entries import ResultEntry, entries
from flopwatt.series.history import Line, lines, reordered
from flopwatt.series.machines import Machines
from flopwatt.series.revisions import branch_of, on_main_branch
from flopwatt.store.bucket import Access
from flopwatt.store.listing import is_store
from flopwatt.store.tags import has_tags

_NOT_A_GATE = "It judges no run, so leave that out. `flopwatt diff STORE NEW` is the gate."


def refuse_gate_options(new: str | None, gate: Gate, junit: Path | None) -> None:
    given = {
        "NEW": new is not None,
        "--strict": gate.strict,
        "--allow-missing": gate.allow_missing,
        "--junit": junit is not None,
    }
    if names := [name for name, present in given.items() if present]:
        raise UserError(f"--history takes no {' or '.join(names)}.", _NOT_A_GATE)
    if gate.new_target is not None:
        raise UserError("--history takes no --new-target.", "Choose a target with --base-target.")


def show_history(
    source: str, access: Access, gate: Gate, tags: Mapping[str, str], most: int | None, form: Format
) -> None:
    runs, skipped = _load(source, access)
    say(*(f"Skipped: {problem}" for problem in skipped))
    if not runs:
        raise no_runs(source)
    chosen = [run for run in runs if has_tags(run, tags)]
    if not chosen:
        raise UserError(
            f"None of the {count(len(runs), 'run')} in {source} has {pairs(tags)}.",
            "Check --base-tag against the runs' tags, branches and commits.",
        )
    searches = [run for run in chosen if run.is_tune]
    if not (chosen := [run for run in chosen if not run.is_tune]):
        raise no_single_figure(f"Each run in {source} is", [TUNE])
    machines = Machines(on_main_branch(chosen)[0])
    if most:
        alike = grouped(
            chosen, lambda r: (r.suite, r.machine.hardware, machines.name(r), branch_of(r))
        )
        chosen = [run for group in alike.values() for run in group[-most:]]
    found = lines(_on_target(entries(chosen), gate.base_target), machines, reader(gate.metric))
    if not any(line.points or line.outages() for line in found):
        raise UserError(
            f"No benchmark in {source} has a figure for {metrics.NAMES[gate.metric]}.",
            "Choose another --metric, or other runs. `flopwatt show` says why one is absent.",
        )
    main = set(map(id, on_main_branch(chosen)[0]))
    on_main = [id(line.entries[-1].run) in main for line in found]
    history = History(
        source=source,
        metric=gate.metric,
        runs=len(chosen),
        series=[
            series_history(line, gate, own or not any(on_main))
            for line, own in zip(found, on_main, strict=True)
        ],
        notes=[
            *machines.notes(),
            *reordered(found),
            *_left_out(chosen, searches, found, len(skipped)),
            *_ended(found, main),
        ],
    )
    if form is Format.JSON:
        print_json(history)
    elif form is Format.MARKDOWN:
        print_data(history_markdown(history).encode())
    else:
        print_document(history_document(history))


def _load(source: str, access: Access) -> tuple[list[Run], list[str]]:
    """Oldest first. Each pytest-benchmark file is a run here, where a gate pools a folder's."""
    check_named(source)
    if not is_store(source) and Path(source).is_dir() and (files := sessions_in(Path(source), [])):
        return files, []
    runs, problems = load_leniently([source], access)
    return sorted(runs, key=started_utc), problems


def _on_target(found: list[ResultEntry], name: str | None) -> list[ResultEntry]:
    """`torch` takes all of that backend's devices."""
    if name is None:
        return found
    kept = [e for e in found if f"{e.result.target}:".lower().startswith(f"{name}:".lower())]
    if not kept:
        raise unknown("--base-target", name, list(dict.fromkeys(e.result.target for e in found)))
    return kept


def _left_out(
    runs: Sequence[Run], searches: Sequence[Run], found: Sequence[Line], skipped: int
) -> Iterator[str]:
    if skipped:
        yield f"Skipped {count(skipped, 'file')} that could not be used, named on stderr."
    kinds = {
        "measured nothing": [run.id for run in runs if not run.results],
        "did not finish, so may lack results": [r.id for r in runs if r.results and not r.complete],
        "left out as soaks or load tests": [run.id for run in runs if not run.is_bench],
        "left out as searches for settings": [run.id for run in searches],
    }
    for words, ids in kinds.items():
        if ids:
            yield f"{count(len(ids), 'run')} {words}: {abridged(ids[::-1], 3)}."
    if other := sum(line.other_basis for line in found):
        yield (
            f"Left out {count(other, 'figure')} of another scope or method than the latest of "
            "their series."
        )


def _ended(found: Sequence[Line], main: set[int]) -> Iterator[str]:
    """A case that was dropped, changed or became unsupported has a last level, but an old one."""

    def place(line: Line) -> tuple[object, ...]:
        run = line.entries[-1].run
        return run.suite, run.machine.hardware, line.machine, id(run) in main or line.branch

    ended = []
    for group in grouped((line for line in found if not line.replaced), place).values():
        newest = max(line.entries[-1].started for line in group)
        ended += [line for line in group if line.entries[-1].started < newest]
    kinds = {
        "ended before the newest run of the same suite": ended,
        "gave way to another fingerprint or device, and no step is sought across that": [
            line for line in found if line.replaced
        ],
    }
    for words, own in kinds.items():
        if own:
            names = dict.fromkeys(f"{e.series.case} on {e.series.target.name}" for e in own)
            yield f"{len(own):,} series {words}: {abridged(list(names), 3)}."
