"""Holding thousands of runs in little memory, with nothing lost.

Rounds are nine tenths of a run, and a command needs those of few results at a time. So they wait in
a temporary file. Most of the rest repeats from run to run, and is held once.
"""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from operator import ne
from typing import IO, Any, TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict, astuple, replace

from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Result, Round
from flopwatt.schema.run import Run
from flopwatt.schema.slim import SlimRound

# A command that reads no more files than this keeps them as they are, and needs no temporary file.
MOST_IN_MEMORY = 16

_Record = TypeVar("_Record", bound=Struct)
_WHOLE = msgspec.json.Decoder(tuple[Round, ...])
_SLIM = msgspec.json.Decoder(tuple[SlimRound, ...])


# Parsing the numbers of samples and traces would take most of the time, so they stay text.
class _RawRound(Round, frozen=True, kw_only=True):
    trace: Raw = Raw(b"null")  # type: ignore[assignment]
    samples_s: Raw = Raw(b"[]")  # type: ignore[assignment]


class _RawResult(Result, frozen=True, kw_only=True):
    rounds: tuple[_RawRound, ...] = ()


class _RawRun(Run, frozen=True, kw_only=True):
    results: tuple[_RawResult, ...]


class Spool:
    """For the runs that one command reads: decode each as `record_for` says, and `keep` it."""

    def __init__(self) -> None:
        self._files = 0
        self._rounds = _RoundsFile()
        self._previous: dict[tuple[str, ...], Result] = {}

    def record_for(self, files: int) -> type[Run]:
        """What to decode the next so many files as."""
        self._files += files
        return Run if self._files <= MOST_IN_MEMORY else _RawRun

    def keep(self, run: Run) -> Run:
        """A run that equals the one in the file."""
        if not isinstance(run, _RawRun):
            return run
        texts = [msgspec.json.encode(raw.rounds) for raw in run.results]
        start = self._rounds.append(b"".join(texts))
        results = []
        for raw, text in zip(run.results, texts, strict=True):
            rounds = SpooledRounds(self._rounds, start, len(text), len(raw.rounds), run.id)
            results.append(replace(self._without_rounds(raw), rounds=rounds or ()))
            start += len(text)
        return replace(Run(**asdict(run)), results=tuple(results))

    def _without_rounds(self, raw: _RawResult) -> Result:
        # As text, since 1, 1.0 and True are equal, and so are dicts in another order.
        tables = repr((raw.params, raw.options, raw.ran and raw.ran.made_up))
        key = (raw.case, raw.backend, raw.device, tables)
        raw = replace(raw, rounds=())
        previous = self._previous.get(key)
        self._previous[key] = _sharing(raw, previous) if previous else Result(**asdict(raw))
        return self._previous[key]


class _RoundsFile:
    """A temporary file with no name. It lasts as long as any result whose rounds it holds."""

    def append(self, data: bytes) -> int:
        """Returns where the data starts."""
        try:
            start, written = self._file.seek(0, os.SEEK_END), 0
            while written < len(data):
                written += self._file.write(data[written:])
        except OSError as error:
            raise SpoolError(
                f"Cannot keep the runs' rounds in a temporary file: {error.strerror}.",
                "Set TMPDIR to a folder with as much room as the runs take, or name fewer runs.",
            ) from None
        return start

    def read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


class SpoolError(UserError):
    """The temporary file failed, which is no fault of the run that was being read."""


class SpooledRounds(Sequence[Round]):
    """Stands in for a result's tuple of rounds, and reads them anew at each use but `len`."""

    __slots__ = ("_count", "_file", "_run_id", "_size", "_start")

    def __init__(self, file: _RoundsFile, start: int, size: int, count: int, run_id: str) -> None:
        self._file, self._start, self._size = file, start, size
        self._count, self._run_id = count, run_id

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Round]:
        return iter(self.read(_WHOLE))

    def read(self, decoder: "msgspec.json.Decoder[Any]") -> Sequence[Round]:
        try:
            rounds: Sequence[Round] = decoder.decode(self._file.read(self._start, self._size))
        except (msgspec.DecodeError, UnicodeError) as error:
            raise UserError(
                f"Run {self._run_id} has a damaged sample or trace: {error}.",
                "Restore its file as it was written, or leave it out.",
            ) from None
        return rounds

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __add__(self, other: Iterable[Round]) -> tuple[Round, ...]:
        return (*self, *other)

    def __radd__(self, other: Iterable[Round]) -> tuple[Round, ...]:
        return (*other, *self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | SpooledRounds) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))


def round_figures(result: Result) -> Sequence[Round]:
    """The rounds, perhaps without samples and traces, which is four times as fast to read."""
    rounds: Sequence[Round] = result.rounds
    return rounds.read(_SLIM) if isinstance(rounds, SpooledRounds) else rounds


def unspooled(value: object) -> tuple[Round, ...]:
    """The `enc_hook` with which msgspec writes such a run whole."""
    if not isinstance(value, SpooledRounds):
        raise NotImplementedError(f"Cannot encode a {type(value).__name__}")
    return tuple(value)


def _sharing(new: _Record, old: _Record) -> _Record:
    """`old` with the values of `new`, so that the two hold one object wherever they agree."""
    ours, theirs = astuple(new), astuple(old)
    differing = compress(
        zip(new.__struct_fields__, ours, theirs, strict=True), map(ne, ours, theirs)
    )
    changes = {
        name: _sharing(value, was) if was and isinstance(value, Struct) else value
        for name, value, was in differing
    }
    return replace(old, **changes)
