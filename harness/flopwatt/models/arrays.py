"""Reads the arrays that a user saved, and gives them a model's types."""

import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from flopwatt.graph.data import Array
from flopwatt.graph.ir import Shape
from flopwatt.schema.errors import UserError

SAVE = "Write it with `numpy.savez(file, input_name=array)`, from arrays of numbers."
# What NumPy calls an array that was saved with no name.
UNNAMED = "arr_0"
# RuntimeError is for an encrypted archive, or an unknown compression.
_DAMAGE = (
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
)


@contextmanager
def open_arrays(
    file: Path, *, bare: bool = False, limit: int | None = None
) -> Iterator[Mapping[str, Array]]:
    """An `.npz` file's arrays, each read when it is asked for. `bare` admits an `.npy` file too.

    Nothing is unpickled, since that could run code.
    """
    try:
        with file.open("rb") as stream:
            if bare and stream.read(6) == np.lib.format.MAGIC_PREFIX:
                _check_size(file, file.stat().st_size, limit)
                yield {UNNAMED: np.load(_rewound(stream), allow_pickle=False)}
            elif zipfile.is_zipfile(stream):
                with np.load(_rewound(stream), allow_pickle=False) as archive:
                    _check_size(file, sum(i.file_size for i in archive.zip.infolist()), limit)
                    yield archive
            else:
                raise UserError(f"{file} is not an .npz file, or is truncated.", SAVE)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.", "Check the path.") from None
    except _DAMAGE as error:
        pickled = "allow_pickle" in str(error)
        cause = "it holds Python objects, which are never unpickled" if pickled else error
        raise UserError(f"Cannot read {file}: {cause}.", SAVE) from None


def converted(name: str, array: Array, dtype: DTypeLike) -> Array:
    """The array in the input's type. Floats may be rounded; other values must stay exact."""
    with np.errstate(all="ignore"):
        cast = array.astype(dtype, copy=False)
    exact = cast.dtype.kind in "biu"
    if not np.array_equal(*((cast, array) if exact else (np.isfinite(cast), np.isfinite(array)))):
        raise UserError(
            f"The input {name!r} takes {cast.dtype}, "
            f"which cannot hold the given {array.dtype} values.",
            f"Save that array as {cast.dtype}.",
        )
    return cast


def repeated(array: Array, shape: Shape) -> Array:
    """The array repeated or cut along each axis, to fill that shape."""
    if array.size == 0:
        return np.zeros(shape, array.dtype)
    for axis, size in enumerate(shape):
        if size != array.shape[axis]:
            array = array.take(np.arange(size) % array.shape[axis], axis)
    return array


def _rewound(stream: BinaryIO) -> BinaryIO:
    stream.seek(0)
    return stream


def _check_size(file: Path, size: int, limit: int | None) -> None:
    if limit is not None and size > limit:
        raise UserError(
            f"{file} holds {size / 2**30:.2f} GiB of arrays; the limit is {limit / 2**30:g} GiB.",
            "Save fewer samples: a few hundred are enough.",
        )
