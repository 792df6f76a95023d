"""The folder of converted models. An entry is named by all that decides its content."""

import errno
import hashlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from flopwatt.core.workers.notes import tell
from flopwatt.schema.errors import UserError

VARIABLE = "FLOPWATT_CACHE"
# The folder may hold other things. Only these names are flopwatt's.
_ENTRY = re.compile(r"flopwatt-[0-9a-f]{24}(\.partial-[0-9a-f]{8})?")
_MANIFEST = "entry.json"
# A partial entry of this age belongs to no conversion that is still going on.
_ABANDONED_S = 24 * 3600
# Native converters report a full disk in their own ways, or leave a short file and say nothing.
_FULL_BYTES = 2**20


class _File(Struct, frozen=True):
    size: int
    modified_ns: int
    sha256: str


class _Manifest(Struct, frozen=True):
    label: str
    files: dict[str, _File]


class Entry(Struct, frozen=True, kw_only=True):
    folder: str
    label: str
    bytes: int


def root() -> Path:
    if chosen := os.environ.get(VARIABLE):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "flopwatt")


def cached(
    recipe: object, label: str, make: Callable[[Path], object], *, quiet: bool = False
) -> Path:
    """The entry's folder, which `make` fills if it is not there yet, or is damaged.

    `recipe` is anything that JSON can carry: the source's digest, the settings and the converter's
    version. `label` tells the user what the entry is, and follows the word "Converting",
    unless the entry is `quiet`: no conversion, but something learnt about a model.
    """
    entry = root() / f"flopwatt-{hashlib.sha256(msgspec.json.encode(recipe)).hexdigest()[:24]}"
    if _is_whole(entry):
        return entry
    # Renamed only when whole, so that an interrupted or a simultaneous run sees no half entry.
    partial = entry.with_suffix(f".partial-{secrets.token_hex(4)}")
    try:
        partial.mkdir(parents=True)
    except OSError as error:
        raise _unwritable(error.strerror) from None
    try:
        _remove_abandoned()
        again = " again: its cached copy is damaged" if entry.exists() else ""
        if not quiet:
            tell(f"Converting {label}{again}.")
        _fill(partial, label, make)
        _install(partial, entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return entry


def entries() -> list[Entry]:
    """Oldest first, with unfinished and damaged ones."""
    found = []
    for folder in sorted(_folders(), key=lambda folder: folder.stat().st_mtime_ns):
        manifest = _manifest(folder)
        label = "unfinished" if folder.suffix else manifest.label if manifest else "damaged"
        size = sum(file.lstat().st_size for file in _files(folder))
        found.append(Entry(folder=folder.name, label=label, bytes=size))
    return found


def clear() -> list[Entry]:
    """Remove every entry, and nothing else. Returns what was removed."""
    found = entries()
    for entry in found:
        try:
            shutil.rmtree(root() / entry.folder)
        except OSError as error:
            raise UserError(
                f"Cannot remove {root() / entry.folder}: {error.strerror}.",
                "Check who owns the folder.",
            ) from None
    return found


def _fill(partial: Path, label: str, make: Callable[[Path], object]) -> None:
    try:
        make(partial)
        files = {file.relative_to(partial).as_posix(): _described(file) for file in _files(partial)}
        (partial / _MANIFEST).write_bytes(msgspec.json.encode(_Manifest(label, files)))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _unwritable(error.strerror) from None
        raise
    finally:
        if shutil.disk_usage(partial.parent).free < _FULL_BYTES:
            raise _unwritable(os.strerror(errno.ENOSPC))


def _install(partial: Path, entry: Path) -> None:
    # A simultaneous run may have finished first, and be using its files.
    if not _is_whole(entry):
        shutil.rmtree(entry, ignore_errors=True)
        try:
            partial.rename(entry)
        except OSError as error:
            if not _is_whole(entry):
                raise _unwritable(error.strerror) from None


def _unwritable(reason: str | None) -> UserError:
    return UserError(
        f"Cannot write a converted model to {root()}: {reason}.",
        f"Set {VARIABLE} to a folder with room, or free some with `flopwatt cache --clear`.",
    )


def _is_whole(entry: Path) -> bool:
    manifest = _manifest(entry)
    try:
        return manifest is not None and all(
            _is_unchanged(entry / name, saved) for name, saved in manifest.files.items()
        )
    except OSError:
        return False


def _is_unchanged(file: Path, saved: _File) -> bool:
    status = file.stat()
    if status.st_size != saved.size:
        return False
    # A cache that CI restored has new times and the same content.
    return status.st_mtime_ns == saved.modified_ns or _described(file).sha256 == saved.sha256


def _described(file: Path) -> _File:
    status = file.stat()
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    return _File(status.st_size, status.st_mtime_ns, digest)


def _manifest(entry: Path) -> _Manifest | None:
    try:
        return msgspec.json.decode((entry / _MANIFEST).read_bytes(), type=_Manifest)
    except (OSError, msgspec.DecodeError, UnicodeError):
        return None


def _files(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*") if path.is_file())


def _folders() -> list[Path]:
    try:
        named = [path for path in root().iterdir() if _ENTRY.fullmatch(path.name)]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise UserError(
            f"Cannot read {root()}: {error.strerror}.", f"Set {VARIABLE} to a folder of your own."
        ) from None
    return [path for path in named if path.is_dir() and not path.is_symlink()]


def _remove_abandoned() -> None:
    for folder in _folders():
        with suppress(OSError):
            if folder.suffix and time.time() - folder.stat().st_mtime > _ABANDONED_S:
                shutil.rmtree(folder)
