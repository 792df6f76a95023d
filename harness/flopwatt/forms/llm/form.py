"""The form `llm`. It hands each device the model in the format that the device declares."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from flopwatt.core.plan.form import Form, ParameterSweep, WorkloadSpec
from flopwatt.core.plan.hub_names import HubName
from flopwatt.core.plan.records import Case, Demand, Item, Target
from flopwatt.forms.llm import specs, versions
from flopwatt.forms.llm.demand import demand_of
from flopwatt.forms.llm.records import FORM, ONNX, step_of
from flopwatt.schema.precision import is_quantised

if TYPE_CHECKING:
    from flopwatt.backends.base import Backend
    from flopwatt.core.runner.setup import Ready
    from flopwatt.schema.fidelity import Fidelity

_NOT_COLD = (
    "cold caches would need a second copy of the weights, and a model larger than the device's "
    "cache runs cold anyway"
)


class LanguageModelForm(Form):
    def recognise(self, what: object) -> WorkloadSpec | None:
        if isinstance(what, HubName | Path):
            return specs.recognise(what)
        return specs.causal_lm if what is specs.causal_lm else None

    def expand(self, sweep: ParameterSweep) -> Iterator[Case]:
        from flopwatt.forms.llm import cases

        return cases.expand(sweep)

    def refusal(self, item: Item) -> str | None:
        model, precision = step_of(item.case).model, item.case.precision
        target, device = item.target, item.target.device
        if FORM not in device.forms:
            # Short, since it stands under every case.
            return "no whole models; try the workload `transformer`"
        if device.decoder_format not in (model.format, ONNX):
            return (
                f"{model.name} is in the format {model.format}, and {target.name} takes "
                f"{device.decoder_format or 'none'}"
            )
        if device.decoder_precisions and precision not in device.decoder_precisions:
            return (
                f"{target.name} has no {precision} kernels for a language model, "
                f"only {', '.join(device.decoder_precisions)}"
            )
        return _NOT_COLD if "cache" in item.options else versions.refusal(item)

    def conversion(self, case: Case, target: Target) -> str | None:
        if case.precision == step_of(case).model.precision or FORM not in target.device.forms:
            return None
        return "weights" if is_quantised(case.precision) else "cast"

    def demand(self, item: Item) -> Demand:
        return demand_of(step_of(item.case), item.case.precision, item.target.device)

    def version(self, item: Item) -> str:
        return versions.name_of(item)

    def convert(self, item: Item, threads: int) -> bytes:
        return versions.convert(item, threads)

    def ready(
        self, item: Item, backend: Backend, threads: int, reference: bytes, serve: bool
    ) -> Ready:
        from flopwatt.forms.llm import call

        return call.ready(item, backend, reference)

    def fidelity_key(self, item: Item) -> Hashable:
        """Neither the phase nor the sizes: every case is judged on the same steps."""
        model, options = step_of(item.case).model, frozenset(item.options.items())
        return model, item.case.precision, item.target.name, item.threads, options

    def fidelity(
        self, item: Item, backend: Backend, reference: bytes
    ) -> Generator[None, None, Fidelity]:
        from flopwatt.forms.llm import fidelity

        return fidelity.measure(item, backend, reference)

    def files(self, item: Item, reference: bytes) -> Sequence[Path]:
        return versions.files(item, reference)


form = LanguageModelForm()
