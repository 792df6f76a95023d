"""The cases of one PyTorch model. With its facts in the cache, planning does not load torch."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

from flopwatt.backends.pretrained import require_extra
from flopwatt.core.plan.form import ParameterSweep
from flopwatt.core.plan.records import Case
from flopwatt.core.plan.workloads import default_of, with_defaults
from flopwatt.forms.onnx import methods
from flopwatt.forms.torch_model import sizing
from flopwatt.forms.torch_model.definition import source_of
from flopwatt.forms.torch_model.records import (
    INPUTS,
    Facts,
    ModuleCase,
    recipe_of,
    save_inputs,
    short_digest,
)
from flopwatt.forms.torch_model.source import BATCH, Source
from flopwatt.graph.data import Array
from flopwatt.graph.ir import Shape
from flopwatt.models.cache import cached
from flopwatt.models.dimensions import parse_shape, spelled
from flopwatt.models.samples import Samples, read_samples
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Param, batch_among

_FACTS = "facts.json"
_BYTES = {"fp64": 8, "fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2}
_NO_EXPORTER = "the export to ONNX needs onnxscript: run `pip install 'flopwatt[models]'`"


def expand(sweep: ParameterSweep) -> Iterator[Case]:
    spec, source = sweep.spec, source_of(sweep.spec, sweep.file)
    require_extra(source.name, "torch")
    sweep.notes += filter(None, [source.note])
    arrays = sizing.read_given(sweep.inputs)

    @cache
    def samples(*names: str) -> Samples | None:
        return read_samples(sweep.samples, names) if sweep.samples else None

    for given in sweep.combinations():
        own = {p.name for p in spec.parameters}
        shapes = {n: parse_shape(n, str(v)) for n, v in given.items() if n not in {*own, BATCH}}
        known = samples(*spec.inputs) if spec.inputs else None
        whole, rows = {n: x.shape for n, x in arrays.items()} | shapes, _rows(sweep, given)
        if rows is not None:
            whole = {name: (rows, *shape[1:]) for name, shape in whole.items() if shape}
        given = _implied(source, given, whole, known)
        values = with_defaults(spec, given)
        source.check(values)
        batch = None if BATCH in own or BATCH not in given else int(given[BATCH])
        wishes = sizing.Wishes(
            batch=batch,
            rows=rows if whole else None,
            shapes=shapes,
            arrays=arrays,
            numbers=sweep.input_values,
        )
        facts, inputs = _described(source, values, wishes)
        model = ModuleCase(
            source=source,
            values=values,
            facts=facts,
            inputs=str(inputs),
            calibration=None,
            no_export=None if find_spec("onnxscript") else _NO_EXPORTER,
        )
        yield from _precisions(sweep, model, samples(*facts.inputs))


def _rows(sweep: ParameterSweep, given: Mapping[str, Param]) -> int | None:
    """The batch that replaces that of --shape and --inputs, if one does."""
    if not sweep.rebatched:
        return None
    if sweep.original is not None:
        return sweep.original.batch
    return batch_among(given)


def _precisions(
    sweep: ParameterSweep, model: ModuleCase, samples: Samples | None
) -> Iterator[Case]:
    source, facts, values = model.source, model.facts, model.values
    if samples is not None:
        _check_samples(model, samples)
    omitted = {
        p.name: values[p.name]
        for p in sweep.spec.parameters
        if p.optional and values[p.name] == default_of(p, values)
    }
    shown = {name: value for name, value in values.items() if name not in omitted}
    if facts.batch and BATCH not in map(str.lower, values):
        shown[BATCH] = facts.batch
    shown |= {name: spelled(shape) for name, shape in facts.reshaped.items()}
    # A user's code is left out, and its weights with it, since users want to compare changes to it.
    recipe = ["module", source.digest or source.name, values, facts.inputs, facts.given_digest]
    for precision in methods.checked(source.name, facts.own, sweep.precisions):
        if (case := sweep.case(shown, precision, facts.batch)) is None:
            continue
        calibration = None
        if samples is not None and sweep.samples and precision == "int8":
            file = Path(sweep.samples).expanduser().absolute()
            calibration = str(file), samples.split()[0].digest
        # Which weights a quantiser takes is its own choice, so int8 has no count of bytes.
        scale = _BYTES.get(precision, 0) / _BYTES[facts.own]
        yield replace(
            case,
            omitted=omitted,
            fingerprint=short_digest([*recipe, precision, *(calibration or ())[1:]]),
            original=f"{case.id.rpartition('/')[0]}/{facts.own}",
            original_fingerprint=short_digest([*recipe, facts.own]),
            revision=source.revision,
            output_names=facts.outputs,
            work=replace(facts.work, bytes=round((facts.work.bytes or 0) * scale) or None),
            memory_bytes=round(facts.memory_bytes * (scale or 1)),
            source_bytes=round(facts.source_bytes * (scale or 1 / 4)),
            reference_bytes=facts.memory_bytes * (1 + _BYTES["fp64"] // _BYTES[facts.own]),
            reference_flops=facts.work.flops or 0,
            file=case.file or source.location or None,
            file_digest=case.file_digest or source.digest,
            is_model=True,
            saved_model=source.digest is not None,
            own_code=source.digest is None,
            declared_only=True,
            exported_as="onnx",
            details=json.encode(replace(model, calibration=calibration)),
        )


def _implied(
    source: Source, given: Mapping[str, Param], shapes: Mapping[str, Shape], samples: Samples | None
) -> dict[str, Param]:
    """`given`, with the parameters that those shapes set, and any others that the samples do."""
    found = dict(given)
    for name, shape in shapes.items():
        sizes = {0: BATCH, **source.axes.get(name, {})} if source.axes else {}
        for key, size in ((sizes[a], size) for a, size in enumerate(shape) if a in sizes):
            if found.setdefault(key, size) != size:
                raise UserError(
                    f"{key} is set to {found[key]}, but {name} is given as {spelled(shape)}.",
                    sizing.ONE_WAY,
                )
    for name, array in samples.arrays.items() if samples else ():
        if sizes := source.axes.get(name, {}):
            # The last axis, since the samples may be stacked batches.
            found.setdefault(sizes[max(sizes)], array.shape[-1])
    return found


def _described(
    source: Source, values: Mapping[str, Param], wishes: sizing.Wishes
) -> tuple[Facts, Path]:
    """The facts, and the file of the timed inputs."""

    @cache
    def describe() -> tuple[Facts, dict[str, Array]]:
        from flopwatt.forms.torch_model import building

        return building.describe(source, values, wishes)

    def make(folder: Path) -> None:
        facts, inputs = describe()
        (folder / _FACTS).write_bytes(json.encode(facts))
        save_inputs(folder, inputs)

    recipe: list[object]
    if source.digest is None:
        # Only running a user's code shows what it makes.
        recipe = [describe()[0], _exact_digest(describe()[1])]
    else:
        asked = [wishes.batch, wishes.shapes, wishes.numbers, _exact_digest(wishes.arrays)]
        recipe = [*recipe_of(source), values, *asked, *filter(None, [wishes.rows])]
    entry = cached(
        ["facts", *recipe], f"{source.name}: its counts and timed inputs", make, quiet=True
    )
    return json.decode((entry / _FACTS).read_bytes(), type=Facts), entry / INPUTS


def _exact_digest(arrays: Mapping[str, Array]) -> list[str]:
    return [
        f"{name} {x.dtype} {x.shape} {hashlib.sha256(x.tobytes()).hexdigest()}"
        for name, x in arrays.items()
    ]


def _check_samples(model: ModuleCase, samples: Samples) -> None:
    facts = model.facts
    for name, array in next(samples.feeds(model.timed_inputs())).items():
        sizes = enumerate(zip(array.shape, facts.inputs[name], strict=True))
        if any(a != b and axis not in facts.axes.get(name, ()) for axis, (a, b) in sizes):
            raise UserError(
                f"Each {name} in {samples.name} is {spelled(array.shape[1:])}, "
                f"but {model.source.name} is timed on {spelled(facts.inputs[name][1:])}.",
                "Save samples of that shape, or give the model theirs with -p or --shape.",
            )
