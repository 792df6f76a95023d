"""The cases of users' ONNX models."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from flopwatt.core.plan.form import ModelForm, ParameterSweep, WorkloadSpec, missing_precision
from flopwatt.core.plan.records import Case, Item
from flopwatt.forms.onnx.records import digest_of, model_of, no_runtime
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import batch_among

if TYPE_CHECKING:
    from flopwatt.backends.base import Backend, Inference
    from flopwatt.core.runner.setup import Ready
    from flopwatt.forms.onnx.source import UserModel
    from flopwatt.graph.data import Array

# What some runtimes turn an fp32 model into as they compile it.
_CONVERTED = ("tf32", "fp16", "bf16")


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
        model: UserModel = sweep.spec.workload
        if sweep.inputs is not None:
            model.use_inputs(Path(sweep.inputs).expanduser().absolute(), sweep.input_sources)
        model.use_values(sweep.input_values)
        if sweep.samples is not None:
            valued = {name for name in model.input_names if name.lower() in sweep.input_values}
            needed = [name for name in model.input_names if name not in {*valued, *model.arrays}]
            sweep.notes += model.use_samples(sweep.samples).notes(needed)
        precisions = _precisions(model, sweep.precisions)
        made_up: dict[str, dict[str, None]] = {}
        for values in sweep.combinations():
            shapes, shown = model.resolve(values)
            cases = [c for p in precisions if (c := sweep.case(shown, p, batch_among(shown)))]
            if not cases:
                continue
            found = model.describe(shapes, max(1, int(shown.get("batch", 1))))
            recipe = ["model", digest_of(found.case.files), shapes, found.digests]
            for name, value in found.case.made_up.items():
                made_up.setdefault(name, {})[value] = None
            for case in cases:
                encoded = msgspec.json.encode([*recipe, case.precision])
                yield replace(
                    case,
                    fingerprint=hashlib.sha256(encoded).hexdigest()[:16],
                    work=found.work,
                    memory_bytes=found.memory_bytes,
                    file=found.case.files[0],
                    file_digest=digest_of((*found.case.files, found.case.given)),
                    source_bytes=found.source_bytes,
                    output_names=model.output_names,
                    is_model=True,
                    saved_model=True,
                    declared_only=True,
                    details=msgspec.json.encode(found.case),
                )
        if made_up:
            listing = ", ".join(
                f"{name}={next(iter(held))}" if len(held) == 1 else f"{name} (by case)"
                for name, held in made_up.items()
            )
            sweep.notes.append(
                f"{model.name} has made-up inputs that may decide the work: {listing}. "
                "Give real ones with `--value INPUT=NUMBER` or --inputs."
            )

    def refusal(self, item: Item) -> str | None:
        # Devices do not list the likes of int4: what counts is the type that the model computes in.
        model = model_of(item.case)
        precision = model.arithmetic if model.quantised else item.case.precision
        return missing_precision(precision, item.target)

    def reference(self, case: Case, threads: int) -> bytes:
        from flopwatt.forms.onnx import call

        return call.evaluate(case, threads)

    def ready(
        self, item: Item, backend: Backend, threads: int, reference: bytes, serve: bool
    ) -> Ready:
        from flopwatt.forms.onnx import call

        return call.ready(item, backend, threads, reference, serve)

    def timed_inputs(self, case: Case) -> Mapping[str, Array]:
        from flopwatt.forms.onnx.inputs import inputs_of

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


def _precisions(model: UserModel, asked: tuple[str, ...]) -> tuple[str, ...]:
    own = model.precision.label
    for precision in asked:
        if precision != own and not (own == "fp32" and precision in _CONVERTED):
            raise UserError(
                f"{model.name} is in {own}, and no runtime converts that to {precision}.",
                f"Leave the precision out, or export the model in {precision}.",
            )
    return asked or (own,)
