"""Reading the runs in a file or a folder."""

import json
import os
import re
from collections.abc import Callable, Container, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from flopwatt.schema.bounded import read_bounded
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import OPENING, RUN_LIMIT, decode_run, read_run_bytes
from flopwatt.schema.pytest_benchmark import is_session, session_run
from flopwatt.schema.run import Run

# As in `Linux-CPython-3.12-64bit`.
_PLATFORM = re.compile(r".+-\d+\.\d+-\d+bit")
_OPENING_BYTES = 64


def each_run(
    path: Path, record: type[Run] = Run, skipped: Container[Path] = ()
) -> Iterator[Run | UserError]:
    """A file's run, or a folder's one at a time, with an error in place of each damaged one.

    A folder stands for the run files directly in it. Its other JSON is ignored.
    """
    # Unlike Path.is_dir, this never raises. Reading the file then explains any error.
    if not os.path.isdir(path):  # noqa: PTH112
        yield _read(path, record)
        return
    found = False
    for file in json_files(path):
        run = _read(file, record)
        if isinstance(run, UserError):
            if file in skipped or _is_other_json(file):
                continue
            remedy = f"{run.remedy} To read the other runs, move it out of the folder."
            run = UserError(run.cause, remedy)
        found = True
        yield run
    if not found:
        yield UserError(
            f"There are no run files in {path}.",
            "Name the folder that holds them (subfolders are not searched), "
            "or make one with `flopwatt run`.",
        )


def distinct(runs: Iterable[Run]) -> list[Run]:
    """In order, with copies of a run only once."""
    kept: list[Run] = []
    by_id: dict[str, list[Run]] = {}
    for run in runs:
        if run not in (namesakes := by_id.setdefault(run.id, [])):
            namesakes.append(run)
            kept.append(run)
    return kept


def read_sessions(
    path: Path, problems: list[UserError] | None = None, skip: Callable[[Path], None] | None = None
) -> list[Run]:
    """The pytest-benchmark files that a path names, oldest first, each as a run of one round.

    Empty if the path names anything else, including a folder that also holds run files. An
    unreadable file among them raises `UserError`, or is added to `problems` if that is given.
    `skip` is called with each other JSON file among them.
    """
    if not os.path.isdir(path):  # noqa: PTH112
        # A pipe can be read only once.
        content = _peek(path) if os.path.isfile(path) else None  # noqa: PTH113
        return [session_run(content, str(path))] if is_session(content) else []
    if json_files(path):
        return _sessions_in(path, problems, skip)
    # pytest-benchmark saves under a folder for each platform and Python.
    folders = [folder for folder in sorted(path.iterdir()) if _PLATFORM.fullmatch(folder.name)]
    found = {folder: runs for folder in folders if (runs := _sessions_in(folder, problems, skip))}
    if len(found) > 1:
        raise UserError(
            f"{path} holds pytest-benchmark files of {len(found)} platforms.",
            f"Name one of: {', '.join(map(str, found))}.",
        )
    return next(iter(found.values()), [])


def is_session_file(file: Path) -> bool:
    """Whether pytest-benchmark wrote it."""
    return is_session(_peek(file))


def run_files(folder: Path) -> list[Path]:
    """The files directly in a folder that are runs, or may be damaged ones."""
    return [file for file in json_files(folder) if not _is_other_json(file)]


def empty_files(path: Path) -> list[Path]:
    """A folder's files of no bytes, which a full disk leaves, if it has a run to read as well."""
    files = json_files(path) if os.path.isdir(path) else []  # noqa: PTH112
    empty = [file for file in files if file.is_file() and not file.stat().st_size]
    return empty if empty and set(run_files(path)) - set(empty) else []


def started_utc(run: Run) -> datetime:
    """When a run started. A time with no zone, which only an edited file has, counts as UTC."""
    return run.started if run.started.tzinfo else run.started.replace(tzinfo=UTC)


def json_files(folder: Path) -> list[Path]:
    try:
        return [
            file
            for file in sorted(folder.iterdir())
            if file.suffix.lower() == ".json"
            and not file.name.startswith(".")
            and (file.is_file() or not file.exists())  # a dangling link is a lost run
        ]
    except OSError as error:
        raise UserError(
            f"Cannot read the folder {folder}: {error.strerror}.", "Check its permissions."
        ) from None


def _peek(file: Path) -> object:
    """The content of what may be a pytest-benchmark file. A run file is not parsed twice."""
    try:
        data = _worth_parsing(file)
        # PowerShell's redirection writes UTF-16.
        marked = any("machine_info".encode(code) in data for code in ("utf-8", "utf-16-le"))
        return json.loads(data) if marked else None
    except (OSError, ValueError, RecursionError):
        return None


def _sessions_in(
    folder: Path, problems: list[UserError] | None, skip: Callable[[Path], None] | None
) -> list[Run]:
    runs: dict[str, Run] = {}
    unread: list[UserError] = []
    others: list[Path] = []
    any_session = False
    for file in json_files(folder):
        content = _peek(file)
        if isinstance(content, dict) and "machine_info" in content:
            any_session |= is_session(content)
            try:
                run = session_run(content, str(file))
                runs[run.id] = run  # a copy is not another round
            except UserError as error:
                unread.append(error)
        elif _is_other_json(file):
            others.append(file)
        elif _begins_as_run(file) or isinstance(found := _read(file, Run), Run):
            return []  # the caller reads the folder as runs instead
        else:
            unread.append(found)
    if not any_session:
        return []
    remedy = "Each pytest-benchmark file is a round. Restore it, or move it out of the folder."
    unread = [UserError(error.cause, remedy) for error in unread]
    if unread and (problems is None or not runs):
        raise unread[0]
    if problems is not None:
        problems += unread
    for file in others:
        if skip:
            skip(file)
    return sorted(runs.values(), key=started_utc)


def _read(file: Path, record: type[Run]) -> Run | UserError:
    try:
        return decode_run(read_run_bytes(file), str(file), record)
    except UserError as error:
        return error


def _begins_as_run(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            return bool(OPENING.match(stream.read(_OPENING_BYTES)))
    except OSError:
        return False


def _worth_parsing(file: Path) -> bytes:
    """A file's bytes. Empty if the file is too large, or begins like a run file."""
    try:
        return b"" if _begins_as_run(file) else read_bounded(file, RUN_LIMIT)
    except UserError:
        return b""


def _is_other_json(file: Path) -> bool:
    """Whether the file is valid JSON that does not resemble a run."""
    try:
        if not (data := _worth_parsing(file)):
            return False
        # The standard parser, since other tools write NaN.
        content = json.loads(data)
    except (OSError, ValueError, RecursionError):
        return False
    if not isinstance(content, dict):
        return True
    # A version alone is enough, since a later format may rename everything else.
    familiar = content.keys() & {"started", "suite", "machine", "results"}
    return "schema_version" not in content and len(familiar) < 2
