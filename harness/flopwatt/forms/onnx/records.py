"""What a worker needs of a model's case, without parsing the model."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from msgspec import Struct, json

from flopwatt.core.plan.records import Case
from flopwatt.schema.errors import UserError

Numbers = tuple[int | float, ...]


class Port(Struct, frozen=True, kw_only=True):
    """An input or an output."""

    name: str
    # As NumPy names it.
    dtype: str
    shape: tuple[int, ...]
    # Generated values are whole numbers from the first up to the second. None for normal ones.
    span: tuple[int, int] | None = None
    # In place of generated values: these, repeated to fill the shape.
    fill: Numbers | None = None
    # For a variant's input: the original's name for it, which is the one that --inputs uses.
    source: str | None = None


class ModelCase(Struct, frozen=True, kw_only=True):
    # The model, then its external weights.
    files: tuple[str, ...]
    opset: int
    inputs: tuple[Port, ...]
    # None where a shape is not known beforehand.
    outputs: tuple[Port, ...] | None
    # The `.npz` file with the values of some inputs.
    given: str | None
    # What the model computes in. Quantised weights alone leave that a float type.
    arithmetic: str
    quantised: bool
    random: bool
    # As in `Ran.made_up`.
    made_up: dict[str, str] = {}
    # Whether every output is a tensor of numbers.
    numeric: bool = True
    # Whether it has a TopK, an ArgMax or an ArgMin.
    selects: bool = False
    # The model's own precision. A case in another is converted, by the runtime or beforehand.
    own: str = "fp32"
    # The file of --samples where it calibrates a conversion, and the digest of its values.
    calibration: tuple[str, str] | None = None
    # As in `ModelJob.mixed`.
    mixed: bool = False


def model_of(case: Case) -> ModelCase:
    return json.decode(case.details, type=ModelCase)


def no_runtime() -> UserError:
    return UserError(
        "An ONNX model needs ONNX Runtime or OpenVINO, with the onnx package.",
        "Run `pip install onnx`. If neither runtime is installed, add `onnxruntime` or `openvino`.",
    )


def digest_of(files: Iterable[str | None]) -> str:
    return hashlib.sha256(b"".join(_digest(file) for file in files if file)).hexdigest()[:16]


def _digest(file: str) -> bytes:
    status = Path(file).stat()
    return _hashed(file, status.st_mtime_ns, status.st_size)


@cache
def _hashed(file: str, _modified: int, _size: int) -> bytes:
    with Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
