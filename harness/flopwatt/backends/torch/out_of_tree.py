"""The accelerator that a vendor's package registers with PyTorch, such as Gaudi or Ascend."""

from collections.abc import Iterator
from typing import Any

import torch

from flopwatt.backends import self_registered
from flopwatt.backends.base import Device, Option

# Their drivers give a card to one process.
_EXCLUSIVE = ("hpu", "tpu")
# Lazy mode runs an op only once its result is read, so no wait would finish a timed call.
_ENVIRONMENT = {"hpu": {"PT_HPU_LAZY_MODE": "0"}}


def devices() -> Iterator[Device]:
    """In the plugin's own order, since it gives no address. Raises where it has none to offer."""
    if (name := self_registered.torch_type(torch)) is None:
        return
    api: Any = getattr(torch, name, None)
    if api is None or not torch.accelerator.is_available():
        raise RuntimeError(f"the {name} plugin is installed, but sees no device")
    if not hasattr(api, "synchronize"):
        raise RuntimeError(f"there is no torch.{name}.synchronize, so no call could be timed")
    # A process has one Gaudi, which it calls `hpu:0`. HABANA_VISIBLE_MODULES chooses it.
    for index in range(1 if name == "hpu" else torch.accelerator.device_count()):
        facts = api.get_device_properties(index) if hasattr(api, "get_device_properties") else None
        yield Device(
            slot=f"{self_registered.kind_of(name)}:{index}",
            name=str(api.get_device_name(index)) if hasattr(api, "get_device_name") else None,
            locator=f"{name}:{index}",
            memory_bytes=getattr(facts, "total_memory", None) or None,
            options={"mode": Option(choices=("eager", "compile"), tuned=("compile",))},
            environment=_ENVIRONMENT.get(name, {}),
            exclusive=name in _EXCLUSIVE,
        )


def select(device: Device) -> torch.device | None:
    """Makes `device` the current one. None where it is not the plugin's."""
    name = self_registered.torch_type(torch)
    if name is None or device.kind != self_registered.kind_of(name):
        return None
    native = torch.device(device.locator or name)
    getattr(getattr(torch, name), "set_device", torch.accelerator.set_device_index)(native.index)
    return native
