"""Reading run files, and writing them so that a crash never leaves half of one."""

import codecs
import gc
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from flopwatt.schema.bounded import MB, TOO_DEEP, SizeLimit, read_bounded
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Result
from flopwatt.schema.run import SCHEMA_VERSION, Run
from flopwatt.schema.slim import SlimRun
from flopwatt.schema.spool import unspooled

# Far above any real run: a mistaken path must not fill the memory.
MAX_RUN_BYTES = 256 * MB
RUN_LIMIT = SizeLimit(
    "a run file", MAX_RUN_BYTES, "Check the path, or split the suite into smaller runs."
)
# How flopwatt begins a run file. Such a file needs no separate pass to read its version.
OPENING = re.compile(rb'\s*\{\s*"schema_version"\s*:\s*%d\s*,' % SCHEMA_VERSION)


class _Header(msgspec.Struct):
    schema_version: int


def read_run(path: str | os.PathLike[str]) -> Run:
    """Read one run file. Raises `UserError` if it is missing, damaged or too new."""
    file = Path(path)
    return decode_run(read_run_bytes(file), str(file))


def read_run_bytes(file: Path) -> bytes:
    try:
        return read_bounded(file, RUN_LIMIT, str(file), _pipe_limit)
    except OSError as error:
        raise UserError(
            f"Cannot read {file}: {error.strerror}.",
            "Name a JSON file that `flopwatt run` wrote; they go to results/ by default.",
        ) from None


def _pipe_limit(start: bytes) -> SizeLimit:
    """Only memory limits the run that flopwatt can write, and a pipe is the way to read it."""
    if not OPENING.match(start):
        return RUN_LIMIT
    import psutil

    # A decoded run takes about four times its bytes.
    most = max(MAX_RUN_BYTES, psutil.virtual_memory().total // 4)
    return RUN_LIMIT._replace(kind="a run in a pipe on this machine", most_bytes=most)


def decode_run(data: bytes, name: str, record: type[Run] = Run) -> Run:
    """Decode a run file's bytes as a `record`. Errors call the file `name`."""
    try:
        # PowerShell's redirection writes UTF-16.
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            data = data.decode("utf-16").encode()
        data = data.removeprefix(codecs.BOM_UTF8)
        run = _decode_uncollected(data, record) if OPENING.match(data) else None
        version = (run or msgspec.json.decode(data, type=_Header)).schema_version
        if version > SCHEMA_VERSION:
            raise UserError(
                f"{name} has format version {version}; this flopwatt reads up to {SCHEMA_VERSION}.",
                "Upgrade flopwatt to read it.",
            )
        if version < 1:
            raise msgspec.ValidationError(f"there is no format version {version}")
        return run or _decode_uncollected(data, record)
    except msgspec.ValidationError as error:
        raise UserError(
            f"{name} is not a valid flopwatt run file: {error}.",
            "Name a file that `flopwatt run` wrote, or restore it if it was edited.",
        ) from None
    except RecursionError:
        raise UserError(f"{name} {TOO_DEEP}.", "Name a file that `flopwatt run` wrote.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UserError(
            f"{name} is truncated or is not JSON: {error}.",
            "Copy the file again from where it was written, or repeat the run.",
        ) from None


@contextmanager
def uncollected() -> Iterator[None]:
    """Turn the garbage collector off.

    Records have no cycles, and searching large runs for them can take longer than the work itself.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _decode_uncollected(data: bytes, record: type[Run]) -> Run:
    with uncollected():
        return msgspec.json.decode(data, type=record)


def encode_run(run: Run) -> bytes:
    """A run file's bytes: one line a result, which is compact and still suits grep and git."""
    if isinstance(run, SlimRun):
        raise TypeError(f"Run {run.id} was read without its samples, and must not be written.")
    encode = msgspec.json.Encoder(enc_hook=unspooled).encode

    def lines(results: Iterable[Result]) -> bytes:
        return b"[" + b",".join(b"\n    " + encode(result) for result in results) + b"\n  ]"

    head = msgspec.json.format(encode(msgspec.structs.replace(run, results=(), roof_results=())))
    opening, _, closing = head.rpartition(b"[]")
    if run.roof_results:
        key = b'\n  "roof_results": '
        opening = opening.replace(key + b"[]", key + lines(run.roof_results))
    return opening + lines(run.results) + closing + b"\n"


def write_atomically(path: Path, data: bytes | Iterable[bytes], *, replace: bool = True) -> None:
    """Write `path` in one step: readers see the old content or the new, never a mixture.

    Without `replace`, raises `FileExistsError` if the name is taken.
    """
    path = path.resolve()  # write through a link rather than replacing it
    partial = path.with_name(f".{path.name[:100]}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(pieces(data))
            file.flush()
            os.fsync(file.fileno())
        if not replace:
            with suppress(OSError):  # the name is taken, or the file system has no hard links
                return os.link(partial, path)
            if path.exists():
                raise FileExistsError(path)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def pieces(data: bytes | Iterable[bytes]) -> Iterable[bytes]:
    return [data] if isinstance(data, bytes) else data


def probe_folder(folder: Path) -> None:
    """Raises the `OSError` that writing in `folder` would, once made. Leaves nothing behind."""
    folder = folder.absolute()
    nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
        file.write(b"\n")  # a full disk still takes an empty file


def json_schema() -> bytes:
    """The JSON Schema of a run file, as kept in results/run.schema.json."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Run)}
    return msgspec.json.format(msgspec.json.encode(schema)) + b"\n"
