"""Writing a file that the user named on the command line."""

from collections.abc import Iterable
from pathlib import Path

from flopwatt.schema.errors import UserError

_REMEDY = "Give -o a file in a folder you can write to."


def save(path: Path, data: bytes | Iterable[bytes], remedy: str = _REMEDY) -> None:
    """Replace the file in one step, creating its folder. A pipe or a device is written to."""
    from flopwatt.schema.files import pieces, write_atomically

    try:
        if is_stream(path):
            with path.open("wb") as stream:
                stream.writelines(pieces(data))
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)
    except OSError as error:
        raise unwritable(path, error.strerror, remedy) from None


def is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


def unwritable(path: Path, why: str | None, remedy: str = _REMEDY) -> UserError:
    return UserError(f"Cannot write {path}: {why}.", remedy)
