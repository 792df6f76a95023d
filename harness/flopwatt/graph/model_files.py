"""What the readers of models' files share: an input as declared, and failed downloads."""

from dataclasses import dataclass
from pathlib import Path

from flopwatt.schema.errors import UserError

LFS = b"version https://git-lfs"
FETCH = "Fetch the file itself with `git lfs pull`, or download it again."


@dataclass(frozen=True)
class Input:
    name: str
    # As NumPy names it.
    dtype: str
    # A size, a name, or None for a free dimension with no name. None where the rank is free too.
    dims: tuple[int | str | None, ...] | None
    # The names among them, in lower case, that are arithmetic on the model's other dimensions.
    formulas: frozenset[str] = frozenset()


def read_bytes(path: Path, most: int) -> bytes:
    """The file's first bytes. Raises `UserError` for what a failed download leaves."""
    try:
        with path.open("rb") as stream:
            # `read` reserves all that it is asked for, which a small board may not have.
            data = stream.read(min(most, path.stat().st_size))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if data.startswith(LFS):
        raise UserError(f"{path} is a Git LFS pointer, not the model.", FETCH)
    if not data:
        raise UserError(f"{path} is empty.", "Export or download the model again.")
    # A flatbuffer may begin with this character too, as part of a small number.
    if data[:100].lstrip().startswith(b"<") and b"\0" not in data[:4]:
        raise UserError(f"{path} is a web page, not a model.", "Download the raw file.")
    return data


def damaged(path: Path, kind: str, size: int) -> UserError:
    return UserError(
        f"{path} is truncated, or is not {kind} ({size:,} bytes).",
        "Compare its size with the original's, and download or export it again.",
    )
