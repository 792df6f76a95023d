"""What the headers of safetensors files say, and a digest that reads little else."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from flopwatt.schema.errors import UserError

if TYPE_CHECKING:
    from flopwatt.graph.data import Array

# The format's own limit.
_LONGEST_HEADER = 100_000_000
# Training, merging or quantising changes a tensor throughout, so some pieces tell files apart.
_PIECES, _PIECE_BYTES = 2048, 4096
_EMBEDDINGS = ("embed_tokens.weight", "wte.weight")


class _Tensor(Struct, frozen=True):
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]
    dtype: str = ""


def tensor_sizes(files: Iterable[Path]) -> dict[str, int]:
    """The number of values in each tensor."""
    return {name: math.prod(t.shape) for file in files for name, t in _header(file)[0].items()}


def embedding_rows(files: Iterable[Path], numbers: Sequence[int]) -> "Array | None":
    """None where the table has an unusual name or type."""
    # Late, since the main process imports this module and needs no NumPy.
    import numpy as np
    from ml_dtypes import bfloat16

    floats = {"F32": np.float32, "F16": np.float16, "BF16": bfloat16}
    for file in files:
        tensors, start = _header(file)
        for name, t in tensors.items():
            if name.endswith(_EMBEDDINGS) and t.dtype in floats and t.shape[0] > max(numbers):
                table = np.memmap(file, floats[t.dtype], "r", start + t.data_offsets[0], t.shape)
                return np.array(table[list(numbers)], np.float32)
    return None


def sampled_digest(settings: object, files: Iterable[Path]) -> str:
    """Of the settings, and of evenly spaced pieces of each file. A small file is read whole."""
    digest = hashlib.sha256(repr(settings).encode())
    for file in files:
        try:
            with file.open("rb", buffering=0) as stream:
                size = file.stat().st_size
                digest.update(str(size).encode())
                for start in range(0, size, max(size // _PIECES, _PIECE_BYTES)):
                    stream.seek(start)
                    digest.update(stream.read(_PIECE_BYTES))
        except OSError as error:
            raise _unreadable(file, error) from None
    return digest.hexdigest()[:16]


def _header(file: Path) -> tuple[Mapping[str, _Tensor], int]:
    """With where the data starts."""
    damaged = UserError(
        f"{file} is not a whole safetensors file.",
        "Get it again. In a clone of a model's repository, run `git lfs pull`.",
    )
    try:
        with file.open("rb") as stream:
            length = int.from_bytes(stream.read(8), "little")
            if length > _LONGEST_HEADER:
                raise damaged
            entries = msgspec.json.decode(stream.read(length), type=dict[str, msgspec.Raw])
        entries.pop("__metadata__", None)
        tensors = {name: msgspec.json.decode(raw, type=_Tensor) for name, raw in entries.items()}
        end = max((tensor.data_offsets[1] for tensor in tensors.values()), default=0)
        if file.stat().st_size < 8 + length + end:
            raise damaged
    except OSError as error:
        raise _unreadable(file, error) from None
    except (msgspec.DecodeError, UnicodeError):
        raise damaged from None
    return tensors, 8 + length


def _unreadable(file: Path, error: OSError) -> UserError:
    return UserError(f"Cannot read {file}: {error.strerror}.", "Check the file.")
