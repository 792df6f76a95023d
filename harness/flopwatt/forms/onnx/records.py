"""What a worker needs of a model's case, without parsing the model."""

from msgspec import Struct, json

from flopwatt.core.plan.records import Case
from flopwatt.models.ports import Port
from flopwatt.schema.errors import UserError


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
