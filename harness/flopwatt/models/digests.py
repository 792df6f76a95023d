"""The digest of a model's files, which must stay as they are during a run."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from flopwatt.core.plan.records import Case
from flopwatt.schema.errors import UserError


def check_unchanged(case: Case, files: Sequence[str | None]) -> None:
    if not all(Path(f).is_file() for f in files if f) or digest_of(files) != case.file_digest:
        raise UserError(f"{case.workload} or its data changed during the run.", "Start a new run.")


def digest_of(files: Iterable[str | None]) -> str:
    return hashlib.sha256(b"".join(_digest(file) for file in files if file)).hexdigest()[:16]


def _digest(file: str) -> bytes:
    status = Path(file).stat()
    return _hashed(file, status.st_mtime_ns, status.st_size)


@cache
def _hashed(file: str, _modified: int, _size: int) -> bytes:
    with Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
