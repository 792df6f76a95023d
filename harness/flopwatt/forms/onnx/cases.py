"""The cases of users' ONNX models."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from flopwatt.core.plan.records import MODEL, Case, Use
from flopwatt.core.plan.values import show
from flopwatt.forms.onnx.records import digest_of
from flopwatt.forms.onnx.reference import no_runtime
from flopwatt.graph.workload import Kernel, Parameter
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.result import Param, batch_among
from flopwatt.schema.run import Selection

if TYPE_CHECKING:
    from flopwatt.forms.onnx.source import Model

# What some runtimes turn an fp32 model into as they compile it.
_CONVERTED = ("tf32", "fp16", "bf16")

Sweeps = Mapping[str, tuple[Param, ...]]


@dataclass(frozen=True)
class ModelWorkload:
    """A model among the workloads of a suite."""

    name: str
    parameters: tuple[Parameter, ...]
    model: Model
    kernels: tuple[Kernel, ...] = ()

    def precisions(self, asked: tuple[str, ...]) -> tuple[str, ...]:
        own = self.model.precision.label
        for precision in asked:
            if precision != own and not (own == "fp32" and precision in _CONVERTED):
                raise UserError(
                    f"{self.name} is in {own}, and no runtime converts that to {precision}.",
                    f"Leave the precision out, or export the model in {precision}.",
                )
        return asked or (own,)

    def stems(self, sweeps: Sweeps) -> Iterator[tuple[str, dict[str, Param], dict[str, Param]]]:
        """Each combination's id up to the precision, the values that it shows, and all values."""
        for combination in product(*sweeps.values()):
            values = dict(zip(sweeps, combination, strict=True))
            _, shown = self.model.resolve(values)
            listing = ",".join(f"{name}={show(value)}" for name, value in shown.items())
            yield f"{self.name}({listing})", shown, values

    def cases(
        self, stem: str, values: Mapping[str, Param], precisions: Sequence[str], use: Use
    ) -> Iterator[Case]:
        shapes, shown = self.model.resolve(values)
        found = self.model.describe(shapes, max(1, int(shown.get("batch", 1))))
        # Not the `.npz` file's bytes, which hold the time at which it was saved.
        given = {n: hashlib.sha256(a.tobytes()).hexdigest() for n, a in self.model.arrays.items()}
        recipe = [MODEL, digest_of(found.case.files), shapes, sorted(given.items())]
        for precision in precisions:
            encoded = msgspec.json.encode([*recipe, precision])
            yield Case(
                id=f"{stem}/{precision}",
                workload=self.name,
                params=shown,
                batch=batch_among(shown),
                precision=precision,
                fingerprint=hashlib.sha256(encoded).hexdigest()[:16],
                work=found.work,
                memory_bytes=found.memory_bytes,
                file=found.case.files[0],
                file_digest=digest_of((*found.case.files, found.case.given)),
                source_bytes=found.source_bytes,
                is_model=True,
                uses=(use,),
                form=MODEL,
                saved_model=True,
                model=found.case,
            )


def load_model(file: Path, inputs: str | None) -> ModelWorkload:
    if find_spec("onnx") is None:
        raise no_runtime()
    from flopwatt.forms.onnx.source import Model

    # A link is not followed: in a hub's cache it leads to a nameless blob, away from its weights.
    given = None if inputs is None else Path(inputs).expanduser().absolute()
    model = Model(file.expanduser().absolute(), given)
    return ModelWorkload(model.name, model.parameters, model)


def shape_overrides(selection: Selection, workloads: Sequence[object]) -> Sweeps:
    """`--shape` as parameters, which a model has one of for each input."""
    models = [each for each in workloads if isinstance(each, ModelWorkload)]
    if not models and (selection.shapes or selection.inputs is not None):
        raise UserError(
            f"--shape and --inputs apply only to ONNX models, and {selection.what} has none.",
            "Leave them out, and set sizes with -p.",
        )
    known = {name.lower(): name for each in models for name in each.model.input_names}
    for name in selection.shapes:
        if name.lower() not in known:
            raise unknown("input", name, known.values())
    return {name.lower(): values for name, values in selection.shapes.items()}


def model_notes(workloads: Sequence[object]) -> list[str]:
    return [
        f"{each.name}: {', '.join(each.model.guessed)} will hold ones, since nothing shows which "
        "values are valid. If they decide the work, give real ones with --inputs."
        for each in workloads
        if isinstance(each, ModelWorkload) and each.model.guessed
    ]
