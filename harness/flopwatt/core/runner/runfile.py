"""The run file. Its path is checked before measuring, and it is saved as results arrive."""

import os
import tempfile
import time
from pathlib import Path

from flopwatt.schema.errors import UserError
from flopwatt.schema.files import encode_run, write_atomically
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
        check_writable(folder if os.path.lexists(folder) else folder.parent, folder / name)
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
    if exists and not overwrite:
        raise _taken(output, resumable)
    return output


def check_writable(folder: Path, path: Path) -> None:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: Path, error: OSError) -> UserError:
    return UserError(
        f"Cannot write {path}: {error.strerror}.",
        "Give -o a file in a folder that exists and that you can write to.",
    )


def _taken(path: Path, resumable: bool) -> UserError:
    if not resumable:
        return UserError(f"{path} already exists.", "Choose another -o, or add --overwrite.")
    return UserError(
        f"{path} already exists.",
        "Choose another -o, replace it with --overwrite, or finish it with --resume.",
    )


class RunFile:
    """Keeps `path` a valid run file at every moment. With no path it keeps nothing."""

    def __init__(
        self, path: Path | None, run: Run, *, replace: bool, resumable: bool = True
    ) -> None:
        self._path, self._resumable = path, resumable
        self._next_save = 0.0
        # Whether the file is this run's own, and has no result yet.
        self._empty = False
        # A run that cannot be resumed replaces an older file only once it has a result.
        if path is None or (replace and not resumable and path.exists()):
            return
        self._empty = True
        try:
            path.parent.mkdir(exist_ok=True)
            if replace:
                write_atomically(path, encode_run(run))
            else:
                # Exclusive, since another run may have taken the name while this one planned.
                with path.resolve().open("xb") as file:
                    file.write(encode_run(run))
        except FileExistsError:
            raise _taken(path, resumable) from None
        except OSError as error:
            raise _unwritable(path, error) from None

    @property
    def due(self) -> bool:
        return self._path is not None and time.monotonic() >= self._next_save

    def save(self, run: Run) -> None:
        """If the disk fails, the run goes to the temporary folder and `UserError` says where."""
        if self._path is None or not (run.results or self._resumable):
            return
        self._empty = False
        began = time.monotonic()
        data = encode_run(run)
        try:
            write_atomically(self._path, data)
        except OSError as error:
            cause = _unwritable(self._path, error).cause
            self._path = None
            raise UserError(cause, _rescue(run, data, self._resumable)) from None
        now = time.monotonic()
        self._next_save = now + (now - began) * _REST_PER_SAVE

    def remove_if_empty(self) -> None:
        if self._path is not None and self._empty:
            self._path.resolve().unlink(missing_ok=True)


def _rescue(run: Run, data: bytes, resumable: bool) -> str:
    try:
        with tempfile.NamedTemporaryFile(prefix=f"{run.id}-", suffix=".json", delete=False) as file:
            file.write(data)
    except OSError:
        then = "use --resume on it" if resumable else "start again"
        return f"The file holds what was saved before. Free some space, then {then}."
    advice = "; finish it with --resume" if resumable and not run.complete else ""
    return f"The results are safe in {file.name}{advice}."
