"""Reads the files that users bring, and refuses one past a limit before it costs time or memory."""

import codecs
import os
import re
import tempfile
import tomllib
from collections.abc import Callable
from importlib.resources.abc import Traversable
from itertools import accumulate
from typing import Any, NamedTuple

from flopwatt.schema.errors import UserError

MB = 2**20
# Python's JSON parsers give up at a depth that depends on its version, and is always above this.
TOO_DEEP = "is nested over 100 levels deep, the limit for JSON"
# tomllib's cost grows with the square of a key's parts. No file of ours needs more than 5 levels.
MAX_TOML_DEPTH = 16
# tomllib takes seconds over more, and no run has more cases.
MAX_TOML_ITEMS = 100_000

# A pipe's size is known only at its end, so whatever is over this waits in a temporary file.
_IN_MEMORY = 128 * MB
_STRING_OR_COMMENT = re.compile(
    r'""".*?(?:"{3,5}|\Z)|' r"'''.*?(?:'{3,5}|\Z)|" r""""[^"\n]*"?|'[^'\n]*'?|#[^\n]*""", re.DOTALL
)
_LONG_KEY = re.compile(rf"\.(?:[ \t]*[\w-]+[ \t]*\.){{{MAX_TOML_DEPTH - 1}}}")
_LONG_LIST = re.compile(rf"\[[^\[\]]{{{MAX_TOML_ITEMS},}}")
_TABLE_IN_LIST = re.compile(r"\n[ \t]*\[\[")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class SizeLimit(NamedTuple):
    kind: str
    most_bytes: int
    remedy: str = "Check the path."

    def refusal(self, name: str) -> UserError:
        cause = f"{name} is over {self.most_bytes // MB:,} MB, the limit for {self.kind}."
        return UserError(cause, self.remedy)


def read_bounded(
    file: Traversable,
    limit: SizeLimit,
    name: str = "It",
    for_pipe: Callable[[bytes], SizeLimit] | None = None,
) -> bytes:
    """The bytes of a file, pipe or device. The caller explains an `OSError`.

    `for_pipe` gives a pipe another limit, chosen from how it begins.
    """
    with file.open("rb") as stream, tempfile.SpooledTemporaryFile(_IN_MEMORY) as kept:
        size = os.stat(file).st_size if isinstance(file, os.PathLike) else 0  # noqa: PTH116
        if size > limit.most_bytes:
            raise limit.refusal(name)
        # Only a regular file states its size, and even that one may be growing.
        start = stream.read(max(size + 1, MB))
        if len(start) <= size:
            return start
        limit = for_pipe(start) if for_pipe else limit
        chunk = start
        while chunk:
            if kept.tell() + len(chunk) > limit.most_bytes:
                raise limit.refusal(name)
            kept.write(chunk)
            chunk = stream.read(MB)
        kept.seek(0)
        return kept.read()


def decoded(data: bytes) -> str:
    """Raises `UnicodeError`."""
    # PowerShell's redirection writes UTF-16.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig")


def parse_toml(data: bytes, remedy: str) -> dict[str, Any]:
    """Errors call the file "It". `remedy` is for a mistake in its syntax."""
    try:
        text = decoded(data)
        _check_structure(text)
        return tomllib.loads(text)
    except UnicodeError:
        raise UserError("It is not UTF-8 text.", "Save it as UTF-8, as TOML requires.") from None
    except ValueError as error:
        raise UserError(f"It is not valid TOML: {error}.", remedy) from None


def _check_structure(text: str) -> None:
    bare = _STRING_OR_COMMENT.sub("_", text.replace("\\\\", "_").replace('\\"', "_"))
    commas = (found[0].count(",") for found in _LONG_LIST.finditer(bare))
    if max(len(_TABLE_IN_LIST.findall(f"\n{bare}")), *commas, 0) > MAX_TOML_ITEMS:
        raise UserError(
            f"It lists over {MAX_TOML_ITEMS:,} values or [[tables]], the limit for TOML.",
            "Shorten the list, or split the file.",
        )
    if _LONG_KEY.search(bare):
        raise UserError(
            f"It has a dotted key of over {MAX_TOML_DEPTH} parts, the limit for TOML.",
            "Check the path. Text with dots in it takes quotes.",
        )
    steps = (1 if mark in b"[{" else -1 for mark in bare.encode().translate(None, _NOT_BRACKETS))
    if any(depth > MAX_TOML_DEPTH for depth in accumulate(steps)):
        raise UserError(
            f"It is nested over {MAX_TOML_DEPTH} levels deep, the limit for TOML.",
            "Check the path, and that each bracket is closed.",
        )
