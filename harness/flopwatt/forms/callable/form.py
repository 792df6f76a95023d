"""The cases of users' own benchmarks, which are known by name and parameters alone."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from flopwatt.core.plan.form import (
    Form,
    ParameterSweep,
    WorkloadSpec,
    missing_precision,
    options_text,
)
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.plan.targets import check_backends
from flopwatt.forms.callable.benchmark import Benchmark
from flopwatt.schema.errors import UserError

if TYPE_CHECKING:
    from flopwatt.backends.base import Backend
    from flopwatt.core.runner.setup import Ready

# A device's list speaks only for these. A user's code may compute in others that no graph uses.
_CHECKED_PRECISIONS = ("fp32", "tf32", "fp16", "bf16")


class CallableForm(Form):
    def recognise(self, what: object) -> WorkloadSpec | None:
        if not isinstance(what, Benchmark):
            return None
        return WorkloadSpec(
            name=what.name,
            workload=what,
            summary=what.summary,
            parameters=what.parameters,
            precision=what.precision,
        )

    def expand(self, sweep: ParameterSweep) -> Iterator[Case]:
        found: Benchmark = sweep.spec.workload
        try:
            check_backends([found.backend])
        except UserError as error:
            raise UserError(f"The benchmark {found.name}: {error.cause}", error.remedy) from None
        for case, values in sweep.cases():
            # The code is left out of the fingerprint, since users want to compare changes to it.
            recipe = msgspec.json.encode(["callable", case.workload, sorted(values.items())])
            yield replace(
                case,
                fingerprint=hashlib.sha256(recipe).hexdigest()[:16],
                # A parameter that gives the precision is already in the id.
                precision=found.precision_of(values),
                backend=found.backend,
                threshold=found.threshold,
                has_reference=False,
                own_code=True,
            )

    def refusal(self, item: Item) -> str | None:
        """The benchmark makes its own call, so the device need not declare this form."""
        precision = item.case.precision
        declared = precision in _CHECKED_PRECISIONS and item.case.id.endswith(f"/{precision}")
        if declared and (lack := missing_precision(precision, item.target)):
            return lack
        if item.options:
            return (
                f"{options_text(item)} cannot apply to a benchmark, "
                "whose own code holds its data and makes its call"
            )
        return None

    def ready(
        self, item: Item, backend: Backend, threads: int, reference: bytes, serve: bool
    ) -> Ready:
        from flopwatt.forms.callable import call

        return call.ready(item, threads)


form = CallableForm()
