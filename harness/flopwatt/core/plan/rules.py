"""A suite's `where`: the rule that limits an entry to some devices."""

import math
from collections.abc import Mapping

from msgspec import Struct

from flopwatt.backends.base import Device
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.precision import parse_precision

_KEYS = ("device", "min_memory_gib", "lacks")
_DEVICES = ("accelerator", "cpu")
# A driver keeps some of a card's memory, so one sold with 16 GiB reports a little less.
_REPORTED_SHARE = 0.95


class Rule(Struct, frozen=True, kw_only=True):
    """Every condition that is set must hold."""

    # `accelerator` or `cpu`.
    device: str | None = None
    # Of the device's own memory.
    min_memory_gib: float | None = None
    # A precision that the device does not have.
    lacks: str | None = None

    def admits(self, device: Device) -> bool:
        own_gib = (device.memory_bytes or 0) / 2**30
        return (
            self.device in (None, "cpu" if device.kind == "cpu" else "accelerator")
            and own_gib >= _REPORTED_SHARE * (self.min_memory_gib or 0)
            and self.lacks not in device.precisions
        )

    def __str__(self) -> str:
        noun = {"accelerator": "an accelerator", "cpu": "a CPU"}.get(self.device or "", "a device")
        having = []
        if self.min_memory_gib:
            having.append(f"at least {self.min_memory_gib:g} GiB of its own")
        if self.lacks:
            having.append(f"no {self.lacks}")
        return f"{noun} with {' and '.join(having)}" if having else noun


def parse_rule(table: Mapping[str, object]) -> Rule:
    for key in table:
        if key not in _KEYS:
            raise unknown("`where` key", key, _KEYS)
    device = str(table["device"]).strip().lower() if "device" in table else None
    if device is not None and device not in _DEVICES:
        raise unknown("`where` device", str(table["device"]), _DEVICES)
    lacks = table.get("lacks")
    if not isinstance(lacks, str | None):
        raise UserError(f"`lacks` cannot be {lacks!r}.", 'Name one precision: `lacks = "fp32"`.')
    return Rule(
        device=device,
        min_memory_gib=_gib(table["min_memory_gib"]) if "min_memory_gib" in table else None,
        lacks=None if lacks is None else parse_precision(lacks),
    )


def _gib(value: object) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise UserError(
            f"`min_memory_gib` cannot be {value!r}.", "Give a positive number, such as 16."
        )
    return number
