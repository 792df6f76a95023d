"""The run file. Its path is checked before measuring, and it is saved as results arrive."""

import os
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import structs

from flopwatt.core.runner.locks import check_unlocked, locked_run
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import encode_run, probe_folder, read_run, write_atomically
from flopwatt.schema.run import Run

# A run is saved after every measurement, unless saving would take over a twentieth of its time.
_REST_PER_SAVE = 20


def choose_path(
    output: Path | None, folder: Path | None, name: str, overwrite: bool, resumable: bool = True
) -> Path | None:
    """The path for a new run, checked to be writable. Nothing is left on the disk."""
    if output is None:
        if folder is None:
            return None
        check_writable(folder, folder / name)
        return folder / name
    if os.path.isdir(output):  # noqa: PTH112 (this one does not raise on a forbidden path)
        output = output / name
    check_writable(output.resolve().parent, output)
    try:
        exists = output.exists()
    except OSError as error:
        raise _unwritable(output, error) from None
    if exists and not output.is_file():
        raise UserError(
            f"{output} is not a regular file.",
            "Give -o a file's name; --format json prints the run to stdout.",
        )
    check_unlocked(output)
    if _has_content(output) and not overwrite:
        raise _taken(output, resumable)
    return output


def read_unfinished(path: Path) -> Run:
    """The run to resume, which no other process is writing."""
    check_unlocked(path)
    if os.path.isfile(path) and not _has_content(path):  # noqa: PTH113
        raise UserError(
            f"{path} is empty, so there is no run to resume.",
            "Start the run again. -o may name this file.",
        )
    return read_run(path)


def _has_content(path: Path) -> bool:
    with suppress(OSError):
        return path.stat().st_size > 0
    return False


def check_writable(folder: Path, path: Path) -> None:
    try:
        probe_folder(folder)
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: Path, error: OSError) -> UserError:
    return UserError(
        f"Cannot write {path}: {error.strerror}.",
        "Give -o a file in a folder that you can write to.",
    )


def _taken(path: Path, resumable: bool) -> UserError:
    if not resumable:
        return UserError(f"{path} already exists.", "Choose another -o, or add --overwrite.")
    return UserError(
        f"{path} already exists.",
        "Choose another -o, replace it with --overwrite, or finish it with --resume.",
    )


class RunFile:
    """Locks `path` until closed, and keeps it a valid run file. With no path it keeps nothing."""

    def __init__(
        self,
        path: Path | None,
        run: Run,
        *,
        replace: bool,
        resumable: bool = True,
        resumed: bool = False,
    ) -> None:
        self._path, self._resumable = path, resumable
        self._next_save = 0.0
        # Whether the file was made for this run and has not been saved since.
        self._empty = False
        # Whether the file still holds the older run that this one is to replace.
        self._older = False
        with ExitStack() as stack:
            if path is not None:
                try:
                    path.resolve().parent.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(locked_run(path))
                    if resumed:
                        _check_unchanged(path, run)
                    else:
                        self._begin(path, run, replace)
                except OSError as error:
                    raise _unwritable(path, error) from None
            self._lock = stack.pop_all()

    def _begin(self, path: Path, run: Run, replace: bool) -> None:
        if replace and _has_content(path):
            self._older = True
            return
        try:
            # Another run may have taken the name while this one planned.
            blank = path.exists() and not _has_content(path)
            write_atomically(path, encode_run(run), replace=blank)
        except FileExistsError:
            raise _taken(path, self._resumable) from None
        self._empty = True

    @property
    def due(self) -> bool:
        return self._path is not None and time.monotonic() >= self._next_save

    def save(self, run: Run, spent_s: float = 0.0) -> None:
        """If the disk fails, the run goes to the temporary folder and `UserError` says where.

        `spent_s` is the time that it took to put `run` together, which counts as saving.
        """
        if self._path is None or not self._is_worth_saving(run):
            return
        self._empty = False
        began = time.monotonic() - spent_s
        data = encode_run(run)
        try:
            write_atomically(self._path, data)
        except OSError as error:
            cause = _unwritable(self._path, error).cause
            self._path = None
            raise UserError(cause, self._rescue(run, data)) from None
        self._older = False
        now = time.monotonic()
        self._next_save = now + (now - began) * _REST_PER_SAVE

    def close(self) -> None:
        with self._lock:
            if self._path is not None and self._empty:
                self._path.resolve().unlink(missing_ok=True)

    def _is_worth_saving(self, run: Run) -> bool:
        if run.complete:
            return True
        if self._resumable:
            return not self._older or any(result.ok for result in run.results)
        # A failure under load is what a soak or a load test looks for.
        return any(result.ok or result.failed for result in run.results)

    def _rescue(self, run: Run, data: bytes) -> str:
        spare = None
        try:
            descriptor, spare = tempfile.mkstemp(prefix=f"{run.id}-", suffix=".json")
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
        except OSError:
            if spare is not None:
                Path(spare).unlink(missing_ok=True)
            then = "use --resume on it" if self._resumable and not self._older else "start again"
            return f"The file holds what was saved before. Free some space, then {then}."
        advice = "; finish it with --resume" if self._resumable and not run.complete else ""
        return f"The results are safe in {spare}{advice}."


def _check_unchanged(path: Path, run: Run) -> None:
    if structs.replace(read_run(path), settings=run.settings) != run:
        raise UserError(
            f"Another flopwatt wrote to {path} while this one was starting.",
            "Use --resume again, to go on from what the file holds now.",
        )
