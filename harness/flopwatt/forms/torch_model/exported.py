"""A PyTorch model as an ONNX file, which the ONNX form then converts and runs."""

import dataclasses
from functools import cache, partial
from pathlib import Path
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import replace

from flopwatt.backends.base import Backend, Unsupported
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.runner.setup import Ready
from flopwatt.forms.onnx.form import form as onnx_form
from flopwatt.forms.onnx.reference import load_plainly
from flopwatt.forms.torch_model.records import ModuleCase, module_of, recipe_of
from flopwatt.forms.torch_model.reference import proof_of, reference_of
from flopwatt.forms.torch_model.source import BATCH
from flopwatt.models.arrays import repeated
from flopwatt.models.cache import cached
from flopwatt.models.reference import ModelReference, limits

_FILE = "model.onnx"
_REFUSAL = "refusal.txt"
# torch.export takes a size of 1 for a constant.
_TRACED_BATCH = 2
# The exporter's. It matters only to a runtime that must convert an older one.
_OPSET = 18

# By the original's fingerprint and code: the file, and how far it is from the module.
_checked: dict[object, tuple[Path, float]] = {}


class _Exported(Struct, frozen=True):
    case: Case
    # What the ONNX form's `ready` is to get.
    reference: bytes


def convert(item: Item, threads: int) -> bytes:
    from flopwatt.forms.onnx.cases import case_of

    model = module_of(item.case)
    expected = reference_of(model, threads)
    if (original := (item.case.original_fingerprint, item.case.file_digest)) not in _checked:
        _checked[original] = _sound_file(model, ModelReference.from_bytes(expected), threads)
    file, error = _checked[original]
    samples = model.calibration[0] if model.calibration else None
    case = case_of(item.case, file, Path(model.inputs), samples)
    if "conversion" not in item.options:
        return msgpack.encode(_Exported(case, expected))
    # A conversion is checked against its own file, which would hide a fault of the export.
    if error > limits(model.facts.own)[0]:
        raise Unsupported(f"the export to ONNX differs from the module by {error:.1e}")
    return msgpack.encode(_Exported(case, onnx_form.convert(replace(item, case=case), threads)))


def as_onnx(item: Item, converted: bytes) -> tuple[Item, bytes]:
    """The item and its reference, for the ONNX form."""
    exported = msgpack.decode(converted, type=_Exported)
    return replace(item, case=exported.case), exported.reference


def ready(item: Item, backend: Backend, threads: int, converted: bytes, serve: bool) -> Ready:
    onnx_item, reference = as_onnx(item, converted)
    made = onnx_form.ready(onnx_item, backend, threads, reference, serve)
    if "conversion" in item.options:
        return made
    return dataclasses.replace(made, proof=proof_of(item, reference))


def _sound_file(model: ModuleCase, expected: ModelReference, threads: int) -> tuple[Path, float]:
    """One file for all sizes, if it computes this case. Otherwise one for these sizes alone."""
    if any(model.facts.axes.values()):
        try:
            file = _file(model, free=True)
            if (error := _error(file, model, expected, threads)) <= limits(model.facts.own)[0]:
                return file, error
        except (Unsupported, ValueError):
            pass
    file = _file(model, free=False)
    try:
        return file, _error(file, model, expected, threads)
    except Unsupported:
        # No runtime has plain kernels for it. Each result is still checked, or refused.
        return file, 0.0
    except ValueError as mismatch:
        raise Unsupported(f"the export to ONNX differs from the module: {mismatch}") from None


def _error(file: Path, model: ModuleCase, expected: ModelReference, threads: int) -> float:
    outputs = load_plainly(file, _OPSET, threads).run(model.timed_inputs())
    return expected.error(outputs, limits(model.facts.own)[1]) if expected.outputs else 0.0


def _file(model: ModuleCase, *, free: bool) -> Path:
    source, facts = model.source, model.facts
    axes = facts.axes if free else {}
    shapes = {
        name: [axes.get(name, {}).get(axis, size) for axis, size in enumerate(shape)]
        for name, shape in facts.inputs.items()
    }
    program = cache(partial(_program, model, axes))
    identity: object
    if source.digest is None:
        from flopwatt.backends.torch.modules.exporting import program_digest

        identity = program_digest(program())
    else:
        sizes = {name for each in axes.values() for name in each.values()}
        identity = {name: v for name, v in model.values.items() if name not in sizes}, facts.freed

    def make(folder: Path) -> None:
        from flopwatt.backends.torch.modules.exporting import write_onnx

        try:
            write_onnx(program(), folder / _FILE, list(shapes), list(facts.outputs), axes)
        except Unsupported as refusal:
            # Kept, since finding it out takes as long as an export.
            (folder / _REFUSAL).write_text(str(refusal), encoding="utf-8")

    recipe = ["onnx", recipe_of(source, "onnxscript"), identity, shapes, facts.outputs]
    alone = "" if free or not any(facts.axes.values()) else ", for one case's sizes alone"
    entry = cached(recipe, f"{source.name} to ONNX{alone}", make)
    if (entry / _REFUSAL).exists():
        raise Unsupported((entry / _REFUSAL).read_text(encoding="utf-8"))
    return entry / _FILE


def _program(model: ModuleCase, axes: dict[str, dict[int, str]]) -> Any:
    from flopwatt.backends.torch.modules.exporting import export
    from flopwatt.forms.torch_model.building import model_for

    inputs = {
        name: repeated(x, (_TRACED_BATCH, *x.shape[1:]))
        if axes.get(name, {}).get(0) == BATCH
        else x
        for name, x in model.timed_inputs().items()
    }
    return export(model_for(model), inputs, axes)
