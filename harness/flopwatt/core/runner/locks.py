"""Locks that the system releases however their process ends."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from flopwatt.schema.errors import UserError


def take_lock(descriptor: int) -> bool:
    """False if another has the lock. Where there are no locks, nobody has it."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            # Lustre is often mounted without locks.
            return not isinstance(error, BlockingIOError)
    return True


def check_unlocked(path: Path) -> None:
    """Raises `UserError` if a live run is writing `path`. Creates nothing."""
    with suppress(OSError), _open(_lock_file(path), "r+b") as file:
        if not take_lock(file.fileno()):
            raise _busy(path)


@contextmanager
def locked_run(path: Path) -> Iterator[None]:
    """Keep other runs from writing `path`. Raises `UserError` if one is doing so."""
    name = _lock_file(path)
    # A run that ends removes its lock file. Few tries, since some file systems' inodes never match.
    for _ in range(10):
        try:
            file = _open(name, "ab")
        except OSError:
            break  # writing the run itself will say what is wrong, if anything is
        with file:
            if not take_lock(file.fileno()):
                raise _busy(path)
            if _was_removed(file.fileno(), name):
                continue
            try:
                yield
            finally:
                if sys.platform == "win32":  # it cannot remove an open file
                    file.close()
                with suppress(OSError):
                    name.unlink()
            return
    yield


def _lock_file(path: Path) -> Path:
    """A file of its own, since each save replaces the run file, and a lock on it would be lost."""
    real = Path(os.path.realpath(path))
    return real.with_name(f".{real.name[:200]}.lock")


def _open(name: Path, mode: str) -> IO[bytes]:
    """NFS locks only a file that is open for writing, which another user's file may not allow."""
    try:
        return name.open(mode)
    except PermissionError:
        return name.open("rb")


def _was_removed(descriptor: int, name: Path) -> bool:
    """The last holder may have removed the file between our opening it and locking it."""
    try:
        return not os.path.samestat(os.fstat(descriptor), name.stat())
    except FileNotFoundError:
        return True


def _busy(path: Path) -> UserError:
    return UserError(
        f"Another flopwatt is still writing {path}.", "Let it finish, or stop it first."
    )
