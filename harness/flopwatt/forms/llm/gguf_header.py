"""The header of a GGUF file, or of all the parts of a split one.

`gguf.GGUFReader` makes two arrays for every token, which takes seconds, and trusts every count.
"""

import math
import mmap
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize

from flopwatt.graph.data import Array
from flopwatt.graph.model_files import read_bytes
from flopwatt.schema.errors import UserError

_AGAIN = "Download or convert it again."
_PART = re.compile(r"(?P<name>.+)-\d{5}-of-\d{5}\.gguf", re.DOTALL)
_VERSIONS = (2, 3)
# The format of each type of value, by its number. Strings and arrays have a length instead.
_NUMBERS = {number: code for number, code in enumerate("BbHhIif?  Qqd") if code != " "}
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")
_MOST_DIMENSIONS, _ALIGNMENT = 4, 32
# Far above any vocabulary. A damaged count would otherwise be followed through gigabytes.
_MOST_ENTRIES = 2**22
_LONGEST_STRING = 2**28


@dataclass(frozen=True, kw_only=True)
class Tensor:
    # The length of a row comes first.
    shape: tuple[int, ...]
    type: GGMLQuantizationType
    file: Path
    start: int

    @property
    def values(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        values, size = GGML_QUANT_SIZES[self.type]
        return int(self.values // values * size)

    def rows(self, numbers: Sequence[int]) -> Array:
        """Of a matrix, in floats. Raises `NotImplementedError` for some rare types."""
        shape = self.shape[1], self.bytes // self.shape[1]
        stored = np.memmap(self.file, np.uint8, "r", self.start, shape)
        return np.asarray(dequantize(np.array(stored[list(numbers)]), self.type), np.float32)


@dataclass(frozen=True, kw_only=True)
class Header:
    # The file's, without the number of its part.
    name: str
    files: tuple[Path, ...]
    settings: Mapping[str, Any]
    tensors: Mapping[str, Tensor]


def read_header(file: Path) -> Header:
    """`file` may be any part of a split model. Raises `UserError`."""
    settings, tensors = _read_part(file)
    count = settings.get("split.count")
    if type(count) is not int or count < 2:
        return Header(name=file.name, files=(file,), settings=settings, tensors=tensors)
    if (named := _PART.fullmatch(file.name)) is None:
        raise UserError(
            f"{file.name} is one of {count} parts, and llama.cpp finds the others by their names.",
            f"Name them NAME-00001-of-{count:05}.gguf and so on, with the suffix in lower case.",
        )
    files, parts = [], []
    for number in range(count):
        files.append(file.with_name(f"{named['name']}-{number + 1:05}-of-{count:05}.gguf"))
        if not files[-1].exists():
            cause = f"{files[-1].name} is missing, and the model needs all its {count} parts."
            raise UserError(cause, f"Put it beside {file.name}.")
        parts.append(_read_part(files[-1]))
    settings, tensors = parts[0][0], {name: t for _, own in parts for name, t in own.items()}
    in_order = [own.get("split.no") for own, _ in parts] == list(range(count))
    if not in_order or len(tensors) != settings.get("split.tensors.count"):
        raise UserError(f"The {count} parts of {named['name']} do not belong together.", _AGAIN)
    return Header(
        name=f"{named['name']}.gguf", files=tuple(files), settings=settings, tensors=tensors
    )


def _read_part(file: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        if file.exists() and not file.is_file():
            raise UserError(f"{file} is not a file.", "Name the .gguf file itself.")
        _check_start(file, read_bytes(file, 100))
        with file.open("rb") as f, mmap.mmap(f.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _Reader(file, data).header()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.", "Check the path.") from None
    except (struct.error, ValueError, KeyError, OverflowError):
        cause = f"{file.name} is cut short or damaged: its header cannot be read."
        raise UserError(cause, _AGAIN) from None


def _check_start(file: Path, start: bytes) -> None:
    if not start.startswith(b"GGUF"):
        raise UserError(
            f"{file.name} is not a GGUF file: it does not start with those letters.",
            f"Unpack it if it is an archive. Otherwise, {_AGAIN.lower()}",
        )
    (version,) = struct.unpack_from("<I", start, 4)
    if int.from_bytes(start[4:8], "big") in _VERSIONS:
        raise UserError(f"{file.name} is for a big-endian machine.", "Get the little-endian file.")
    if version not in _VERSIONS:
        cause = f"{file.name} is damaged, or in version {version:,} of GGUF; 2 and 3 are read."
        raise UserError(cause, _AGAIN)


class _Reader:
    """Raises `struct.error` at the end of the data, and `ValueError` or `KeyError` for damage."""

    def __init__(self, file: Path, data: mmap.mmap) -> None:
        # After the magic and the version.
        self._file, self._data, self._at = file, data, 8

    def header(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        tensor_count, setting_count = self._count(), self._count()
        settings = {self._name(): self._value() for _ in range(setting_count)}
        listed = [self._tensor() for _ in range(tensor_count)]
        alignment = settings.get("general.alignment", _ALIGNMENT)
        if type(alignment) is not int or alignment < 1:
            raise ValueError
        tensors, first, end = {}, self._at + -self._at % alignment, self._at
        for name, shape, kind, offset in listed:
            tensor = Tensor(
                shape=shape, type=self._type(kind), file=self._file, start=first + offset
            )
            # Each starts where the last one ended, so a damaged size or type shows here.
            if tensor.start != end + -end % alignment or name in tensors or not tensor.bytes:
                raise ValueError
            tensors[name], end = tensor, tensor.start + tensor.bytes
        if (size := len(self._data)) < end:
            raise UserError(
                f"{self._file.name} is cut short: it has {size:,} of its {end:,} bytes.", _AGAIN
            )
        if size >= end + alignment:
            # Bytes that a download added may have shifted every weight after them.
            cause = f"{self._file.name} is damaged: it has {size:,} bytes, and should have {end:,}."
            raise UserError(cause, _AGAIN)
        return settings, tensors

    def _tensor(self) -> tuple[str, tuple[int, ...], int, int]:
        name, (dimensions,) = self._name(), self._numbers("I")
        if not 0 < dimensions <= _MOST_DIMENSIONS:
            raise ValueError
        *shape, kind, offset = self._numbers(f"{dimensions}QIQ")
        return name, tuple(shape), kind, offset

    def _type(self, number: int) -> GGMLQuantizationType:
        if number not in GGML_QUANT_SIZES:
            raise UserError(
                f"{self._file.name} is damaged, or its ggml type {number:,} is too new to be read.",
                "Run `pip install --upgrade gguf llama-cpp-python`, or choose another file.",
            )
        return GGMLQuantizationType(number)

    def _value(self) -> Any:
        (kind,) = self._numbers("I")
        if kind == _ARRAY:
            (kind,) = self._numbers("I")
            return self._values(kind, self._count())
        return self._values(kind, 1)[0]

    def _values(self, kind: int, count: int) -> Sequence[Any]:
        return (
            self._strings(count) if kind == _STRING else self._numbers(f"{count}{_NUMBERS[kind]}")
        )

    def _name(self) -> str:
        return self._strings(1)[0]

    def _strings(self, count: int) -> list[str]:
        data, at, found = self._data, self._at, []
        for _ in range(count):
            (length,) = _LENGTH.unpack_from(data, at)
            start, at = at + 8, at + 8 + length
            if length > _LONGEST_STRING or at > len(data):
                raise ValueError
            found.append(data[start:at].decode(errors="replace"))
        self._at = at
        return found

    def _count(self) -> int:
        (count,) = self._numbers("Q")
        if count > _MOST_ENTRIES:
            raise ValueError
        return int(count)

    def _numbers(self, layout: str) -> tuple[Any, ...]:
        found = struct.unpack_from(f"<{layout}", self._data, self._at)
        self._at += struct.calcsize(f"<{layout}")
        return found
