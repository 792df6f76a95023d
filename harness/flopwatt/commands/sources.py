"""What a RUN argument names: a run or pytest-benchmark file, a folder of either, or a store.

Every run is whole, however many there are: see `schema.spool`.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from flopwatt.output.streams import say
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import decode_run, read_run_bytes
from flopwatt.schema.folders import (
    distinct,
    each_run,
    empty_files,
    json_files,
    read_sessions,
    started_utc,
)
from flopwatt.schema.run import Run
from flopwatt.schema.spool import Spool, SpoolError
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


@dataclass(frozen=True)
class RunSource:
    name: str
    # One for each file, oldest first. Empty only from a lenient load.
    files: list[Run]
    is_collection: bool
    # Whether the files are pytest-benchmark's, which count as the rounds of one run.
    are_rounds: bool = False

    def runs(self) -> list[Run]:
        return [pool(self.files, self.name)] if self.are_rounds else self.files


def load(text: str, access: Access = _DEFAULT) -> RunSource:
    return _load(text, access, Spool())


def load_runs(texts: Iterable[str], access: Access = _DEFAULT) -> list[Run]:
    """The runs in the order named, and copies of a run only once."""
    spool = Spool()
    return distinct(run for text in texts for run in _load(text, access, spool).runs())


def load_each(texts: Iterable[str], access: Access = _DEFAULT) -> dict[str, list[Run]]:
    """The runs of each argument, in the order named."""
    spool = Spool()
    return {text: _load(text, access, spool).runs() for text in dict.fromkeys(texts)}


def load_leniently(texts: Iterable[str], access: Access = _DEFAULT) -> tuple[list[Run], list[str]]:
    """As `load_each_leniently`, but in one list, with copies of a run only once."""
    named, problems = load_each_leniently(texts, access)
    return distinct(run for runs in named.values() for run in runs), problems


def load_each_leniently(
    texts: Iterable[str], access: Access = _DEFAULT
) -> tuple[dict[str, list[Run]], list[str]]:
    """Like `load_each`, but whatever is not a usable run gives a sentence instead of an error.

    There may be no runs at all. A path that does not exist, or a store that fails, still raises.
    """
    spool = Spool()
    named: dict[str, list[Run]] = {}
    problems: list[UserError] = []
    for text in dict.fromkeys(texts):
        try:
            named[text] = _load(text, access, spool, problems).runs()
        except UserError as error:
            if isinstance(error, SpoolError) or is_store(text) or not os.path.exists(text):  # noqa: PTH110
                raise
            problems.append(error)
    return named, list(dict.fromkeys(problem.cause for problem in problems))


def _load(
    text: str, access: Access, spool: Spool, problems: list[UserError] | None = None
) -> RunSource:
    """The one place where an argument becomes runs.

    A bad object, or a folder's bad file, is added to `problems` if that is given, or else raised.
    """
    check_named(text)
    lenient, is_folder = problems is not None, os.path.isdir(text)  # noqa: PTH112
    found: Iterable[Run | Problem | UserError]
    if is_object(text):
        found, is_collection = [read_object(text, access, spool.record_for(1))], False
    elif is_store(text):
        found, is_collection = in_store(text, access, spool.record_for, lenient), True
    elif sessions := sessions_in(Path(text), problems):
        return RunSource(text, sessions, is_folder, are_rounds=True)
    elif is_folder:
        found, is_collection = _in_folder(text, spool, lenient), True
    else:
        file = Path(text)
        run = decode_run(read_run_bytes(file), str(file), spool.record_for(1))
        found, is_collection = [run], False
    runs = []
    for each in found:
        if isinstance(each, Run):
            runs.append(spool.keep(each))
            continue
        error = unusable(each) if isinstance(each, Problem) else each
        if problems is None:
            raise error
        problems.append(error)
    return RunSource(text, distinct(sorted(runs, key=started_utc)), is_collection)


def in_store(
    text: str, access: Access, record_for: Callable[[int], type[Run]], lenient: bool = False
) -> Iterator[Run | Problem | UserError]:
    """One at a time, oldest first. `record_for` is told how many there are."""
    run_store = open_run_store(text, access)
    newest_first = run_store.entries() if lenient else listed_runs(run_store)
    if not newest_first:
        yield no_runs(text)
    record = record_for(len(newest_first))
    yield from (run for _, run in run_store.read_all(newest_first[::-1], record))


def _in_folder(text: str, spool: Spool, lenient: bool) -> Iterator[Run | UserError]:
    folder = Path(text)
    files = json_files(folder)
    record = spool.record_for(len(files))
    if not lenient:
        empty = empty_files(folder)
        say(*(f"Skipped: {file} is empty." for file in empty))
        return each_run(folder, record, skipped=empty)
    if not files:
        raise no_runs(text)
    # One by one, so that other programs' JSON is named too.
    return (run for file in files for run in each_run(file, record))


def sessions_in(path: Path, problems: list[UserError] | None = None) -> list[Run]:
    """As `read_sessions`, naming on stderr each JSON file that gives no round."""
    return read_sessions(
        path, problems, lambda file: say(f"Skipped: {file} is not a pytest-benchmark file.")
    )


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
