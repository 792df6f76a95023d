"""A model's outputs as arrays of numbers, though some are text, sequences or maps."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from flopwatt.graph.data import Array


def as_arrays(outputs: Iterable[Any]) -> list[Array]:
    """Text becomes checksums, and maps become their keys and their values."""
    return [array for output in outputs for array in _arrays(output)]


def _arrays(output: Any) -> Iterator[Array]:
    if isinstance(output, Mapping):
        output = [output]
    if output is None:
        yield np.empty(0)
    elif not isinstance(output, list):
        yield _numbers(np.asarray(output))
    elif all(isinstance(each, Mapping) for each in output):
        entries = [entry for each in output for entry in sorted(each.items())]
        yield np.array([len(each) for each in output], np.int64)
        yield _numbers(np.array([key for key, _ in entries]))
        yield _numbers(np.array([value for _, value in entries]))
    else:
        yield from as_arrays(output)


def _numbers(array: Array) -> Array:
    if array.dtype.kind not in "OSU":
        return array
    texts = (each if isinstance(each, bytes) else str(each).encode() for each in array.flat)
    return np.array([zlib.crc32(text) for text in texts], np.int64).reshape(array.shape)
