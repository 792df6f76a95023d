"""The cases of one ONNX file. A form whose models become such files delegates here."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from flopwatt.core.plan.records import Case
from flopwatt.forms.onnx.source import UserModel
from flopwatt.graph.ir import Shape
from flopwatt.models.digests import digest_of
from flopwatt.models.samples import read_samples

FORM = "onnx"


def case_of(base: Case, file: Path, inputs: Path, samples: str | None = None) -> Case:
    """`base`, with its id and precision, as a case of that file on the inputs of that `.npz`.

    Give it to this form's `version`, `convert`, `reference` and `ready`.
    """
    model = UserModel(file)
    model.use_inputs(inputs)
    shapes, _ = model.resolve({})
    made = Cases(model, shapes, base.batch or 1, Calibration(model, samples)).filled(base)
    return replace(made, form=FORM)


class Calibration:
    """The user's samples, which are read only if a case is quantised with them."""

    def __init__(self, model: UserModel, samples: str | None) -> None:
        self._model, self._samples = model, samples

    def for_precision(self, precision: str) -> tuple[str, str] | None:
        """As in `ModelCase.calibration`."""
        quantises = precision == "int8" and self._model.precision.label == "fp32"
        return self._read if quantises else None

    @cached_property
    def _read(self) -> tuple[str, str] | None:
        if self._samples is None:
            return None
        file = Path(self._samples).expanduser().absolute()
        calibrating, _ = read_samples(file, self._model.input_names).split()
        return str(file), calibrating.digest


class Cases:
    """A model at one choice of shapes, in any precision."""

    def __init__(
        self, model: UserModel, shapes: Mapping[str, Shape], items: int, calibration: Calibration
    ) -> None:
        self._found, self._calibration = model.describe(shapes, items), calibration
        self._output_names = model.output_names
        self.made_up = self._found.case.made_up
        self._recipe = ["model", digest_of(self._found.case.files), shapes, self._found.digests]

    def fingerprint(self, precision: str) -> str:
        # Other samples give other scales, and so another model.
        samples = (self._calibration.for_precision(precision) or ())[1:]
        encoded = msgspec.json.encode([*self._recipe, precision, *samples])
        return hashlib.sha256(encoded).hexdigest()[:16]

    def filled(self, case: Case) -> Case:
        found = self._found
        model = replace(found.case, calibration=self._calibration.for_precision(case.precision))
        return replace(
            case,
            fingerprint=self.fingerprint(case.precision),
            work=found.work,
            memory_bytes=found.memory_bytes,
            file=model.files[0],
            file_digest=digest_of((*model.files, model.given)),
            source_bytes=found.source_bytes,
            output_names=self._output_names,
            is_model=True,
            saved_model=True,
            declared_only=True,
            details=msgspec.json.encode(model),
        )
