"""The `transfer` workload, its cases, and the targets that can run them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from flopwatt.backends.built_in import backends_taking
from flopwatt.core.plan.form import Form, ParameterSweep, WorkloadSpec, options_text
from flopwatt.core.plan.records import Case, Item
from flopwatt.graph.workload import Parameter
from flopwatt.schema.errors import unknown
from flopwatt.schema.precision import UNSTATED
from flopwatt.schema.result import Work

if TYPE_CHECKING:
    from flopwatt.backends.base import Backend
    from flopwatt.core.runner.setup import Ready

TRANSFER = "transfer"
TO_DEVICE, TO_HOST = "to_device", "to_host"
MIB = 2**20

# The form's only workload.
transfer = WorkloadSpec(
    name=TRANSFER,
    workload=None,
    summary="A copy from the host to an accelerator, or back.",
    parameters=(
        Parameter("mib", int, 256),
        Parameter("direction", str, TO_DEVICE),
        Parameter("pinned", bool, True),
    ),
)


class TransferForm(Form):
    def recognise(self, what: object) -> WorkloadSpec | None:
        return transfer if what is transfer else None

    def expand(self, sweep: ParameterSweep) -> Iterator[Case]:
        """Bytes have no precision. Each counts once, since it crosses the link once."""
        for case, values in sweep.cases([UNSTATED]):
            if values["direction"] not in (TO_DEVICE, TO_HOST):
                raise unknown("direction", str(values["direction"]), (TO_DEVICE, TO_HOST))
            size = int(values["mib"]) * MIB
            recipe = msgspec.json.encode([TRANSFER, sorted(values.items())])
            yield replace(
                case,
                fingerprint=hashlib.sha256(recipe).hexdigest()[:16],
                work=Work(bytes=size, items=1),
                # JAX allocates one copy's destination while another is in flight.
                memory_bytes=2 * size,
                has_reference=False,
                not_served="a transfer is no request to serve",
            )

    def refusal(self, item: Item) -> str | None:
        target = item.target
        if target.device.kind == "cpu":
            return "a transfer needs an accelerator; `copy` measures a CPU's memory"
        if TRANSFER not in target.device.forms:
            others = " and ".join(backends_taking(TRANSFER))
            return f"transfers are measured on {others}, not on {target.backend}"
        return f"{options_text(item)} cannot apply to a transfer" if item.options else None

    def ready(
        self, item: Item, backend: Backend, threads: int, reference: bytes, serve: bool
    ) -> Ready:
        from flopwatt.forms.transfer import call

        return call.ready(item, backend)


form = TransferForm()
