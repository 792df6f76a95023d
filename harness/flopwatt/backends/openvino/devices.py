"""The GPUs and NPUs that OpenVINO sees, and which of them a device stands for."""

import re
import uuid
import warnings
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from flopwatt.backends.activations import ACTIVATIONS, OPTION
from flopwatt.backends.base import CPU, Device, Option, Unsupported
from flopwatt.backends.cards import Card, find, in_slots, pci_address
from flopwatt.backends.openvino.errors import cause
from flopwatt.backends.openvino.keys import offered

_ACCELERATORS = ("gpu", "npu")
_PRECISIONS = (*CPU.precisions, "int8")
# The GPU plugin lists every OpenCL device, but its kernels need Intel's extensions.
_INTEL = 0x8086


@dataclass(frozen=True, kw_only=True)
class OpenVinoDevice:
    """A device in this process's runtime."""

    core: Any
    device: Device
    # OpenVINO's name for it: `CPU`, `GPU.1`.
    name: str
    # Whether the plugin's bare name, `GPU` or `NPU`, can mean no other device.
    alone: bool = True

    @property
    def kind(self) -> str:
        return self.device.kind


def discover(core: Any) -> list[Device]:
    devices = [replace(CPU, precisions=_PRECISIONS, options=_options(core, "CPU"))]
    for kind in _ACCELERATORS:
        found = _cards(core, kind)
        for card, device in in_slots(kind, found.values()):
            name = _name_of(card, found)
            if not _is_intel(core, name):
                warnings.warn(
                    f"{device.slot} ({card.name}) is left out: OpenVINO compiles only for Intel's "
                    "GPUs. Measure it with another backend.",
                    stacklevel=2,
                )
                continue
            native = native_precisions(core, name)
            devices.append(
                replace(
                    device,
                    slot=kind if kind == "npu" and len(found) == 1 else device.slot,
                    locator=name,
                    precisions=tuple(name for name in _PRECISIONS if name in native),
                    options=_options(core, name),
                )
            )
    return devices


def locate(core: Any, device: Device) -> OpenVinoDevice:
    """Finds the device by UUID or address, since another process may number it differently."""
    if device.kind == "cpu":
        return OpenVinoDevice(core=core, device=device, name="CPU")
    if device.kind not in _ACCELERATORS:
        raise Unsupported(f"no OpenVINO device is known for {device.slot}")
    found = _cards(core, device.kind)
    name = _name_of(find(list(found.values()), device), found)
    return OpenVinoDevice(core=core, device=device, name=name, alone=len(found) == 1)


def native_precisions(core: Any, name: str) -> frozenset[str]:
    """The precisions that the device has arithmetic for."""
    return frozenset(each.lower() for each in core.get_property(name, "OPTIMIZATION_CAPABILITIES"))


def optional(holder: Any, *arguments: str) -> Any:
    """A property of a core or a compiled model, or None where this plugin or driver lacks it."""
    try:
        return holder.get_property(*arguments)
    except RuntimeError:
        return None


def _options(core: Any, name: str) -> dict[str, Option]:
    return {ACTIVATIONS: OPTION} | dict.fromkeys(offered(core, name), Option())


def _is_intel(core: Any, name: str) -> bool:
    """A GPU's architecture reads `GPU: vendor=0x8086 arch=v12.70.4`. An NPU's names no vendor."""
    vendor = re.search(r"vendor=0x([0-9a-fA-F]+)", str(optional(core, name, "DEVICE_ARCHITECTURE")))
    return vendor is None or int(vendor[1], 16) == _INTEL


def _name_of(card: Card, found: dict[str, Card]) -> str:
    return next(name for name, each in found.items() if each.ordinal == card.ordinal)


def _cards(core: Any, kind: str) -> dict[str, Card]:
    """Each card by OpenVINO's name for it. A plugin without its driver does not load."""
    plugin = kind.upper()
    ids = optional(core, plugin, "AVAILABLE_DEVICES") or []
    names = [plugin] if kind == "npu" and len(ids) == 1 else [f"{plugin}.{each}" for each in ids]
    cards = {}
    for ordinal, name in enumerate(names):
        try:
            full_name = core.get_property(name, "FULL_DEVICE_NAME")
        except RuntimeError as error:
            warnings.warn(f"{name} does not answer: {cause(error)}", stacklevel=2)
            continue
        discrete = getattr(optional(core, name, "DEVICE_TYPE"), "name", None) == "DISCRETE"
        memory = f"{plugin}_DEVICE_TOTAL_MEM_SIZE"
        digits = optional(core, name, "DEVICE_UUID")
        cards[name] = Card(
            ordinal=ordinal,
            name=full_name,
            uuid=str(uuid.UUID(digits)) if digits else None,
            pci=_pci(optional(core, name, "DEVICE_PCI_INFO")),
            memory_bytes=optional(core, name, memory) if discrete else None,
        )
    return cards


def _pci(info: Any) -> str | None:
    # A driver that does not know leaves zeros.
    parts = () if info is None else (info.domain, info.bus, info.device, info.function)
    return pci_address(*parts) if any(parts) and info.bus <= 0xFF else None
