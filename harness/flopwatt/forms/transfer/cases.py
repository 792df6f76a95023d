"""The cases of `transfer`, and the targets that can run them."""

import hashlib
from collections.abc import Mapping

import msgspec

from flopwatt.core.plan.records import TRANSFER, Case, Item
from flopwatt.forms.callable.benchmark import UNSTATED
from flopwatt.forms.transfer.workload import MIB, TO_DEVICE, TO_HOST
from flopwatt.schema.errors import unknown
from flopwatt.schema.result import Param, Work

_BACKENDS = ("torch", "jax")


def transfer_case(name: str, stem: str, values: Mapping[str, Param]) -> Case:
    """Bytes have no precision, and count once: they cross the link once."""
    if values["direction"] not in (TO_DEVICE, TO_HOST):
        raise unknown("direction", str(values["direction"]), (TO_DEVICE, TO_HOST))
    size = int(values["mib"]) * MIB
    recipe = msgspec.json.encode([TRANSFER, sorted(values.items())])
    return Case(
        id=stem,
        workload=name,
        params=dict(values),
        precision=UNSTATED,
        fingerprint=hashlib.sha256(recipe).hexdigest()[:16],
        work=Work(bytes=size, items=1),
        # JAX allocates one copy's destination while another is in flight.
        memory_bytes=2 * size,
        form=TRANSFER,
        has_reference=False,
        not_served="a transfer is no request to serve",
    )


def no_transfer(item: Item) -> str | None:
    """Why the item's target cannot make its transfer, if it cannot."""
    if item.target.device.kind == "cpu":
        return "a transfer needs an accelerator; `copy` measures a CPU's memory"
    if item.target.backend not in _BACKENDS:
        return f"transfers are measured on {' and '.join(_BACKENDS)}, not on {item.target.backend}"
    if item.options:
        asked = ", ".join(f"{key}={value}" for key, value in item.options.items())
        return f"{asked} cannot apply to a transfer"
    return None
