"""A PyTorch model in int8 on torch itself. Only its workers import this."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import Struct, json

from flopwatt.backends.base import ModuleJob
from flopwatt.backends.torch.modules import int8
from flopwatt.backends.torch.modules.exporting import export, program_digest
from flopwatt.backends.torch.modules.model import CPU, Model, as_arrays, tensors_in
from flopwatt.backends.torch.modules.programs import as_model
from flopwatt.core.plan.records import Item
from flopwatt.forms.torch_model.building import model_for
from flopwatt.forms.torch_model.records import ModuleCase, recipe_of
from flopwatt.forms.torch_model.reference import reference_of
from flopwatt.graph.data import Array
from flopwatt.models.cache import cached
from flopwatt.models.calls import ModelProof
from flopwatt.models.reference import ModelReference, limits
from flopwatt.models.samples import read_samples
from flopwatt.schema.errors import UserError

_FILE = "ranges.json"
_REFERENCE = "its quantisation simulated in fp32"


class _Converted(Struct, frozen=True):
    # None for dynamic int8.
    ranges: int8.Ranges | None
    # False where no two calls of the model agree.
    checked: bool


def convert(case: ModuleCase, threads: int) -> bytes:
    """What `Int8Model` takes."""
    varies = (
        case.facts.may_vary and not ModelReference.from_bytes(reference_of(case, threads)).outputs
    )
    ranges = _calibrated(case, *case.calibration) if case.calibration else None
    return json.encode(_Converted(ranges, checked=not varies))


def _calibrated(case: ModuleCase, file: str, digest: str) -> int8.Ranges:
    samples, _ = read_samples(file, list(case.facts.inputs)).split()
    if samples.digest != digest:
        raise UserError(f"{file} changed during the run.", "Start a new run.")
    feeds = samples.feeds(case.timed_inputs())
    first = next(feeds)
    built = cache(lambda: model_for(case))

    def make(folder: Path) -> None:
        model, graph = _as_graph(built(), first)
        ranges = int8.calibrate(graph, map(model.tensors, chain([first], feeds)))
        (folder / _FILE).write_bytes(json.encode(ranges))

    # Only running a user's code shows what it computes.
    code = None if case.source.digest else program_digest(export(built(), first, {}))
    # The name of the inputs' entry stands for the parameters too.
    recipe = ["ranges", recipe_of(case.source), code, Path(case.inputs).parent.name, digest]
    entry = cached(recipe, f"{case.source.name}: its ranges for int8 on torch", make)
    ranges: int8.Ranges = json.decode((entry / _FILE).read_bytes(), type=int8.Ranges)
    return ranges


class Int8Model:
    """Makes the quantised model, and keeps the simulation that it is checked against."""

    def __init__(self, case: ModuleCase, converted: bytes) -> None:
        self._case = case
        self._converted = json.decode(converted, type=_Converted)
        self._expected = ModelReference(_REFERENCE, ())

    def applied(self, job: ModuleJob) -> ModuleJob:
        return replace(job, model=partial(self._build, job.inputs))

    def _build(self, inputs: Mapping[str, Array]) -> Model:
        model, graph = _as_graph(model_for(self._case), inputs)
        made = int8.quantise(graph, model.tensors(inputs), self._converted.ranges)
        expected = as_arrays(dict(tensors_in(made.expected, "")))
        self._expected = ModelReference(_REFERENCE, tuple(expected.values()))
        return replace(model, module=made.module, integer_kernels=made.kernels)

    def proof(self, item: Item) -> ModelProof:
        # Both sides round alike, so they are as close as two runs in fp32.
        tolerance, floor = limits("fp32")
        checked = self._converted.checked

        def error(outputs: Sequence[Array]) -> float:
            return self._expected.error(outputs, floor) if checked else 0.0

        return ModelProof(
            device=item.target.device.slot,
            precision=item.case.precision,
            made_up={},
            error=error,
            tolerance=tolerance,
            reference=_REFERENCE if checked else None,
        )


def _as_graph(model: Model, inputs: Mapping[str, Array]) -> tuple[Model, Any]:
    """The model and its module, as a graph of aten ops in fp32 for inputs of those shapes."""
    if model.ranges is None:  # it is no exported program
        graph = as_model(export(model, inputs, {}))
        model = replace(
            graph, examples=dict(zip(model.examples, graph.examples.values(), strict=True))
        )
    return model.placed(CPU, "fp32"), model.module
