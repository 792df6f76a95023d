"""Users' PyTorch models: as they are on torch, and as ONNX files on other runtimes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from flopwatt.core.plan.form import ModelForm, ParameterSweep, WorkloadSpec, missing_precision
from flopwatt.core.plan.hub_names import HubName
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.forms.onnx import methods
from flopwatt.forms.onnx.form import form as onnx_form
from flopwatt.forms.torch_model import archive, definition
from flopwatt.forms.torch_model.records import FORM, module_of

if TYPE_CHECKING:
    from flopwatt.backends.base import Backend, Inference
    from flopwatt.core.runner.setup import Ready
    from flopwatt.graph.data import Array

_CASTS = ("fp16", "bf16")


class TorchModelForm(ModelForm):
    def recognise(self, what: object) -> WorkloadSpec | None:
        if isinstance(what, definition.Definition):
            return definition.recognise(what)
        if isinstance(what, HubName) or (isinstance(what, Path) and what.is_dir()):
            from flopwatt.forms.torch_model import hub

            return hub.recognise(what)
        if isinstance(what, Path) and what.name.lower().endswith(archive.SUFFIXES):
            return archive.recognise(what)
        return None

    def expand(self, sweep: ParameterSweep) -> Iterator[Case]:
        from flopwatt.forms.torch_model import cases

        return cases.expand(sweep)

    def refusal(self, item: Item) -> str | None:
        model, precision, target = module_of(item.case), item.case.precision, item.target
        if _is_native(target) and precision == "int8":
            return _int8_refusal(item)
        if _is_native(target) or precision == model.facts.own:
            lack = missing_precision(precision, target)
        else:
            lack = methods.refusal_of(precision, target, calibrated=bool(model.calibration))
        return lack or (None if _is_native(target) else model.no_export)

    def conversion(self, case: Case, target: Target) -> str | None:
        model = module_of(case)
        if case.precision == model.facts.own:
            return None
        if _is_native(target) and case.precision == "int8":
            return "static" if model.calibration else "dynamic"
        if _is_native(target):
            return "cast" if case.precision in _CASTS else None
        return methods.method_of(case.precision, target, calibrated=bool(model.calibration))

    def version(self, item: Item) -> str:
        if _is_native(item.target):
            return "int8 on torch" if item.case.precision == "int8" else ""
        return f"ONNX {onnx_form.version(item)}"

    def reference(self, case: Case, threads: int) -> bytes:
        from flopwatt.forms.torch_model import reference

        return reference.reference_of(module_of(case), threads)

    def convert(self, item: Item, threads: int) -> bytes:
        if _is_native(item.target):
            from flopwatt.forms.torch_model import quantised

            return quantised.convert(module_of(item.case), threads)
        from flopwatt.forms.torch_model import exported

        return exported.convert(item, threads)

    def ready(
        self, item: Item, backend: Backend, threads: int, reference: bytes, serve: bool
    ) -> Ready:
        if _is_native(item.target):
            from flopwatt.forms.torch_model import call

            return call.ready(item, backend, threads, reference, serve)
        from flopwatt.forms.torch_model import exported

        return exported.ready(item, backend, threads, reference, serve)

    def files(self, item: Item, reference: bytes) -> Sequence[Path]:
        if _is_native(item.target):
            from flopwatt.forms.torch_model import saved

            return [saved.program_file(item)]
        from flopwatt.forms.torch_model import exported

        return onnx_form.files(*exported.as_onnx(item, reference))

    def timed_inputs(self, case: Case) -> Mapping[str, Array]:
        return module_of(case).timed_inputs()

    def exact(self, case: Case, threads: int) -> Inference:
        from flopwatt.forms.torch_model import reference

        return reference.exact(module_of(case), threads)[0]

    def inference(
        self, item: Item, backend: Backend, reference: bytes, like: Mapping[str, Array]
    ) -> Inference:
        if _is_native(item.target):
            from flopwatt.forms.torch_model import call

            return call.inference(item, backend, reference, like)
        from flopwatt.forms.torch_model import exported

        item, reference = exported.as_onnx(item, reference)
        return onnx_form.inference(item, backend, reference, like)


form = TorchModelForm()


def _is_native(target: Target) -> bool:
    return FORM in target.device.forms


def _int8_refusal(item: Item) -> str | None:
    if item.target.device.kind != "cpu":
        return "torch's own integer kernels for a model's layers run only on CPUs"
    if item.options.get("mode", "eager") != "eager":
        return "a model's int8 on torch runs only in eager mode"
    if item.options.get("cache") == "cold":
        return "cold caches need copies of the weights, and torch cannot copy packed int8 ones"
    return None
