"""The cases of users' ONNX models."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flopwatt.core.plan.form import ModelForm, ParameterSweep, WorkloadSpec, missing_precision
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.forms.onnx import methods
from flopwatt.forms.onnx.records import model_of, no_runtime
from flopwatt.schema.result import batch_among

if TYPE_CHECKING:
    from flopwatt.backends.base import Backend, Inference
    from flopwatt.core.runner.setup import Ready
    from flopwatt.forms.onnx.source import UserModel
    from flopwatt.graph.data import Array


class OnnxForm(ModelForm):
    def recognise(self, what: object) -> WorkloadSpec | None:
        if not isinstance(what, Path) or not what.name.lower().endswith(".onnx"):
            return None
        if find_spec("onnx") is None:
            raise no_runtime()
        from flopwatt.forms.onnx.source import UserModel

        # Links are kept: in a hub's cache they lead to a nameless file, away from its weights.
        model = UserModel(what.expanduser().absolute())
        return WorkloadSpec(
            name=model.name, workload=model, parameters=model.parameters, inputs=model.input_names
        )

    def expand(self, sweep: ParameterSweep) -> Iterator[Case]:
        from flopwatt.forms.onnx.cases import Calibration, Cases

        model: UserModel = sweep.spec.workload
        model.use(sweep)
        precisions = methods.checked(model.name, model.precision.label, sweep.precisions)
        calibration, own = Calibration(model, sweep.samples), model.precision.label
        made_up = []
        for values in sweep.combinations():
            shapes, shown = model.resolve(values)
            wanted = [c for p in precisions if (c := sweep.case(shown, p, batch_among(shown)))]
            if not wanted:
                continue
            cases = Cases(model, shapes, max(1, int(shown.get("batch", 1))), calibration)
            made_up.append(cases.made_up)
            for case in wanted:
                yield replace(
                    cases.filled(case),
                    original=f"{case.id.rpartition('/')[0]}/{own}",
                    original_fingerprint=cases.fingerprint(own),
                )
        sweep.notes += model.made_up_notes(made_up)

    def refusal(self, item: Item) -> str | None:
        model, precision = model_of(item.case), item.case.precision
        if precision != model.own:
            return methods.refusal_of(precision, item.target, calibrated=bool(model.calibration))
        # Devices do not list the likes of int4: what counts is the type that the model computes in.
        return missing_precision(model.arithmetic, item.target)

    def conversion(self, case: Case, target: Target) -> str | None:
        model = model_of(case)
        if case.precision == model.own:
            return None
        return methods.method_of(case.precision, target, calibrated=bool(model.calibration))

    def version(self, item: Item) -> str:
        method = item.options.get("conversion", "")
        # One cast serves every target.
        return method if method in ("", "cast") else f"{method} for {item.target.name}"

    def convert(self, item: Item, threads: int) -> bytes:
        from flopwatt.forms.onnx import call

        return call.convert(item, threads)

    def reference(self, case: Case, threads: int) -> bytes:
        from flopwatt.forms.onnx import call

        return call.evaluate(case, threads)

    def ready(
        self, item: Item, backend: Backend, threads: int, reference: bytes, serve: bool
    ) -> Ready:
        from flopwatt.forms.onnx import call

        return call.ready(item, backend, threads, reference, serve)

    def files(self, item: Item, reference: bytes) -> Sequence[Path]:
        from flopwatt.forms.onnx import call

        return [Path(file) for file in call.unchanged(call.as_run(item, reference)[0].case).files]

    def timed_inputs(self, case: Case) -> Mapping[str, Array]:
        from flopwatt.models.inputs import inputs_of

        return inputs_of(model_of(case))

    def exact(self, case: Case, threads: int) -> Inference:
        from flopwatt.forms.onnx import inference

        return inference.exact(case, threads)

    def inference(
        self, item: Item, backend: Backend, reference: bytes, like: Mapping[str, Array]
    ) -> Inference:
        from flopwatt.forms.onnx import inference

        return inference.on_target(item, backend, reference, like)


form = OnnxForm()
