"""What a RUN argument names: a run or pytest-benchmark file, a folder of either, or a store."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from flopwatt.output.streams import say
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import read_run
from flopwatt.schema.folders import (
    distinct,
    each_run,
    empty_files,
    json_files,
    read_runs,
    read_sessions,
    started_utc,
)
from flopwatt.schema.run import Run
from flopwatt.schema.slim import SlimRun
from flopwatt.series.pytest_runs import pool
from flopwatt.store.bucket import Access
from flopwatt.store.listing import (
    Problem,
    RunStore,
    StoredObject,
    is_object,
    is_store,
    open_run_store,
    read_object,
)

_DEFAULT = Access()
# A folder with more files than this is read without samples. A fleet's samples take gigabytes, and
# the report draws only one node's.
_MOST_WHOLE = 32
# Picks the runs whose samples and traces are needed.
Drawn = Callable[[list[Run]], Iterable[Run]]


@dataclass(frozen=True)
class RunSource:
    name: str
    # One for each file, oldest first. Never empty.
    files: list[Run]
    is_collection: bool
    # Whether the files are pytest-benchmark's, which count as the rounds of one run.
    are_rounds: bool = False

    def runs(self) -> list[Run]:
        return [pool(self.files, self.name)] if self.are_rounds else self.files


def load(text: str, access: Access = _DEFAULT) -> RunSource:
    """The one place where a command's argument becomes runs."""
    check_named(text)
    if is_object(text):
        return RunSource(text, [usable(read_object(text, access))], False)
    if is_store(text):
        return RunSource(text, _published(text, access), True)
    path = Path(text)
    sessions = sessions_in(path)
    say(*(f"Skipped: {file} is empty." for file in empty_files(path)))
    return RunSource(text, sessions or read_runs([path]), path.is_dir(), bool(sessions))


def sessions_in(path: Path, problems: list[UserError] | None = None) -> list[Run]:
    """As `read_sessions`, naming on stderr each JSON file that gives no round."""
    return read_sessions(
        path, problems, lambda file: say(f"Skipped: {file} is not a pytest-benchmark file.")
    )


def load_runs(texts: Iterable[str], access: Access = _DEFAULT) -> list[Run]:
    """The runs in the order named, and copies of a run only once."""
    return distinct(run for text in texts for run in load(text, access).runs())


def load_leniently(
    texts: Iterable[str], access: Access = _DEFAULT, *, drawn: Drawn = lambda _: ()
) -> tuple[list[Run], list[str]]:
    """Like `load_runs`, but an unusable file or object gives a sentence instead of an error.

    There may be no runs at all. A path that does not exist, or a store that fails, still raises. In
    a large folder, only soaks and the runs that `drawn` picks keep their samples and traces.
    """
    runs: list[Run] = []
    problems: list[str] = []
    slim: dict[int, Path] = {}
    for text in texts:
        found = _whatever_is_in(text, access, slim)
        runs += sorted((run for run in found if isinstance(run, Run)), key=started_utc)
        problems += [each.cause for each in found if not isinstance(each, Run)]
        if not found:
            problems.append(f"There are no runs in {text}.")
    return _fill_in(runs, slim, drawn) if slim else distinct(runs), list(dict.fromkeys(problems))


def _fill_in(runs: list[Run], slim: dict[int, Path], drawn: Drawn) -> list[Run]:
    """Reread, with samples, the runs that are drawn. `slim` maps `id(run)` to its file."""

    def with_whole(runs: list[Run], wanted: Iterable[Run]) -> list[Run]:
        names = {(run.id, run.machine.host) for run in wanted}
        return [
            read_run(slim.pop(id(r))) if id(r) in slim and (r.id, r.machine.host) in names else r
            for r in runs
        ]

    # Do this before removing duplicates, so that a run still equals its copy that was read with
    # samples.
    kept = distinct(with_whole(runs, [r for r in runs if r.is_soak or id(r) not in slim]))
    return with_whole(kept, drawn(kept))


def usable(run: Run | Problem) -> Run:
    if isinstance(run, Problem):
        raise unusable(run)
    return run


def unusable(problem: Problem) -> UserError:
    if problem.kind == "newer":
        return UserError(problem.cause, "Upgrade flopwatt to read it.")
    return UserError(
        problem.cause,
        "Remove it from the store, or name other runs. `flopwatt ls STORE --verify` checks all.",
    )


def no_runs(text: str) -> UserError:
    return UserError(
        f"There are no runs in {text}.",
        "Check the prefix with `flopwatt ls STORE`, or add runs with `flopwatt publish`.",
    )


def check_named(text: str) -> None:
    if not text:
        # An unset shell variable must not come to mean the current folder.
        raise UserError("A run's name is empty.", "Name a run file, or a folder of them.")


def listed_runs(run_store: RunStore) -> list[StoredObject]:
    """The store's runs, newest first. Any other object is skipped, and named on stderr."""
    entries = run_store.entries()
    say(*(f"Skipped: {entry.foreign().cause}" for entry in entries if not entry.key))
    return [entry for entry in entries if entry.key]


def _published(text: str, access: Access) -> list[Run]:
    run_store = open_run_store(text, access)
    runs = [usable(run) for _, run in run_store.read_all(listed_runs(run_store))]
    if not runs:
        raise no_runs(text)
    return runs[::-1]


def _whatever_is_in(
    text: str, access: Access, slim: dict[int, Path]
) -> list[Run | Problem | UserError]:
    check_named(text)
    if is_object(text):
        return [read_object(text, access)]
    if is_store(text):
        run_store = open_run_store(text, access)
        return [run for _, run in run_store.read_all(run_store.entries()[::-1])]
    try:
        return [*load(text).runs()] if not os.path.isdir(text) else _in_folder(text, slim)  # noqa: PTH112
    except UserError as error:
        if not os.path.exists(text):  # noqa: PTH110
            raise
        return [error]


def _in_folder(text: str, slim: dict[int, Path]) -> list[Run | Problem | UserError]:
    unread: list[UserError] = []
    if sessions := sessions_in(Path(text), unread):
        return [pool(sessions, text), *unread]
    found: list[Run | Problem | UserError] = []
    files = json_files(Path(text))
    for file in files:
        if len(files) > _MOST_WHOLE:
            (run,) = each_run(file, SlimRun)
            if isinstance(run, Run):
                slim[id(run)] = file
            found.append(run)
        else:
            found += each_run(file)
    return found
