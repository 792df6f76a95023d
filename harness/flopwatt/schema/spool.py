"""Holding thousands of runs in little memory, with nothing lost.

Rounds are nine tenths of a run, and a command needs those of few results at a time. So they wait in
a temporary file. Most of the rest repeats from run to run, and is held once.
"""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import IO, Any

from msgspec import Struct, msgpack
from msgspec.structs import astuple, force_setattr

from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Result, Round
from flopwatt.schema.run import Run

# About 15 MB. A command that reads a few runs needs no temporary file.
ROUNDS_IN_MEMORY = 2000

_decode = msgpack.Decoder(tuple[Round, ...]).decode


class Spool:
    """Shrinks the runs that one command reads, after the first few."""

    def __init__(self) -> None:
        self._file = _RoundsFile()
        self._room = ROUNDS_IN_MEMORY
        self._previous: dict[tuple[str, ...], Result] = {}

    def shrink(self, run: Run) -> Run:
        """Shrink a run that was just decoded, in place. It stays equal to what it was."""
        if self._room > 0:
            self._room -= sum(len(result.rounds) for result in run.results)
            return run
        for result in run.results:
            # The parameters as text, since 1, 1.0 and True are equal.
            key = (result.case, result.backend, result.device, repr(result.params))
            _share(result, self._previous.get(key, result))
            self._previous[key] = result
            if result.rounds:
                force_setattr(result, "rounds", self._file.write(result.rounds))
        return run


class _RoundsFile:
    """A temporary file with no name. It lasts as long as any result whose rounds it holds."""

    def read(self, start: int, size: int) -> tuple[Round, ...]:
        self._file.seek(start)
        return _decode(self._file.read(size))

    def write(self, rounds: tuple[Round, ...]) -> Sequence[Round]:
        try:
            data = msgpack.encode(rounds)
            start = self._file.seek(0, os.SEEK_END)
            written = 0
            while written < len(data):
                written += self._file.write(data[written:])
        except OverflowError:  # an edited file, with an integer of over 64 bits
            return rounds
        except OSError as error:
            raise UserError(
                f"Cannot keep the runs' rounds in a temporary file: {error.strerror}.",
                "Set TMPDIR to a folder with as much room as the runs take, or name fewer runs.",
            ) from None
        return SpooledRounds(self, start, len(data), len(rounds))

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


class SpooledRounds(Sequence[Round]):
    """Stands in for a result's tuple of rounds, and reads them anew at each use but `len`."""

    __slots__ = ("_count", "_file", "_size", "_start")

    def __init__(self, file: _RoundsFile, start: int, size: int, count: int) -> None:
        self._file, self._start, self._size, self._count = file, start, size, count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Round]:
        return iter(self._file.read(self._start, self._size))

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


def unspooled(value: object) -> tuple[Round, ...]:
    """The `enc_hook` with which msgspec writes a shrunk run whole."""
    if not isinstance(value, SpooledRounds):
        raise NotImplementedError(f"Cannot encode a {type(value).__name__}")
    return tuple(value)


def _share(new: Struct, old: Struct) -> None:
    """Make `new` hold `old`'s own object wherever the two have equal values."""
    for name, ours, theirs in zip(new.__struct_fields__, astuple(new), astuple(old), strict=True):
        if ours is theirs or name == "rounds":
            continue
        if ours == theirs:
            force_setattr(new, name, theirs)
        elif type(ours) is type(theirs) and hasattr(ours, "__struct_fields__"):
            _share(ours, theirs)
