"""The cases of users' `.tflite` files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from flopwatt.core.plan.form import ModelForm, ParameterSweep, WorkloadSpec, missing_precision
from flopwatt.core.plan.records import Case, Item
from flopwatt.forms.tflite.records import model_of
from flopwatt.schema.errors import UserError

if TYPE_CHECKING:
    from flopwatt.backends.base import Backend, Inference
    from flopwatt.core.runner.setup import Ready
    from flopwatt.forms.tflite.source import TfliteModel
    from flopwatt.graph.data import Array


class TfliteForm(ModelForm):
    def recognise(self, what: object) -> WorkloadSpec | None:
        if not isinstance(what, Path) or not what.name.lower().endswith(".tflite"):
            return None
        if find_spec("ai_edge_litert") is None:
            raise UserError(
                f"{what.name} needs LiteRT, which is not installed.",
                "Run `pip install 'flopwatt[litert]'`.",
            )
        from flopwatt.forms.tflite.pairing import sources_of
        from flopwatt.forms.tflite.source import TfliteModel

        model = TfliteModel(what.expanduser().absolute())
        return WorkloadSpec(
            name=model.name,
            workload=model,
            parameters=model.parameters,
            inputs=model.input_names,
            match_inputs=partial(sources_of, model.file),
        )

    def expand(self, sweep: ParameterSweep) -> Iterator[Case]:
        model: TfliteModel = sweep.spec.workload
        return model.cases(sweep)

    def refusal(self, item: Item) -> str | None:
        return missing_precision(model_of(item.case).arithmetic, item.target)

    def reference(self, case: Case, threads: int) -> bytes:
        from flopwatt.forms.tflite import call

        return call.evaluate(case, threads)

    def ready(
        self, item: Item, backend: Backend, threads: int, reference: bytes, serve: bool
    ) -> Ready:
        from flopwatt.forms.tflite import call

        return call.ready(item, backend, threads, reference, serve)

    def files(self, item: Item, reference: bytes) -> Sequence[Path]:
        from flopwatt.forms.tflite import call

        return [Path(call.unchanged(item.case).file)]

    def timed_inputs(self, case: Case) -> Mapping[str, Array]:
        from flopwatt.models.inputs import inputs_of

        return inputs_of(model_of(case))

    def exact(self, case: Case, threads: int) -> Inference:
        from flopwatt.forms.tflite import call

        return call.exact(case, threads)

    def inference(
        self, item: Item, backend: Backend, reference: bytes, like: Mapping[str, Array]
    ) -> Inference:
        from flopwatt.forms.tflite import call

        return call.on_target(item, backend, like)


form = TfliteForm()
