"""Which device a user's call works on, from its arrays. It imports no runtime."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from flopwatt.backends import cards, self_registered
from flopwatt.backends.base import CPU, Device
from flopwatt.backends.cards import Card
from flopwatt.schema.errors import unknown

Cards = Mapping[str, Callable[[], Sequence[Card]]]
# A kind of device, or a plugin's whole slot, and the runtime's own number for it.
_Place = tuple[str, int]

_CARDS: Cards = {"cuda": cards.cuda_cards, "rocm": cards.rocm_cards}
_WITHOUT_ADDRESS = ("cpu", "mps", "npu")
_BRIDGE = "jax._src.xla_bridge"
_ADVICE = "set flopwatt.device"
# Arrays lie near the top of what a call takes and returns, and a container may hold itself.
_DEPTH = 4


def device_of(
    values: object,
    slot: str | None = None,
    modules: Mapping[str, Any] = sys.modules,
    listings: Cards = _CARDS,
) -> Device | str:
    """The device that `slot` names, or else the one that holds `values`, or why it is unknown."""
    if slot is not None:
        return _named(slot, listings, _plugin_slots(modules))
    places = set(_places(values, modules, _DEPTH))
    accelerators = [place for place in places if place[0] != "cpu"]
    if len(accelerators) > 1:
        return f"the call's arrays lie on several devices: {_ADVICE}"
    if not accelerators:
        # The work may have run there, and only its result have come back.
        if _accelerator_open(modules):
            return f"an accelerator is open, but none of the call's arrays is on it: {_ADVICE}"
        return CPU
    ((kind, ordinal),) = accelerators
    if kind not in listings:
        return Device(slot=kind)
    for card, device in cards.in_slots(kind, listings[kind]()):
        if card.ordinal == ordinal:
            return device
    return f"the driver does not say which card is {kind} number {ordinal}"


def _named(slot: str, listings: Cards, plugins: Iterable[str]) -> Device:
    known = {name: Device(slot=name) for name in (*_WITHOUT_ADDRESS, *plugins)}
    if slot not in known:
        for kind, listing in listings.items():
            known |= {device.slot: device for _, device in cards.in_slots(kind, listing())}
    if slot not in known:
        raise unknown("device", slot, known)
    return known[slot]


def _plugin_slots(modules: Mapping[str, Any]) -> Iterator[str]:
    torch, bridge = modules.get("torch"), modules.get(_BRIDGE)
    if torch is not None and (name := self_registered.torch_type(torch)):
        count = torch.accelerator.device_count()
        yield from (f"{self_registered.kind_of(name)}:{index}" for index in range(count))
    if bridge is not None and bridge.backends_are_initialized():
        handles = (h for client in bridge.backends().values() for h in client.local_devices())
        yield from filter(None, (self_registered.jax_plugin_slot(bridge, h) for h in handles))


def _places(value: Any, modules: Mapping[str, Any], depth: int) -> Iterator[_Place]:
    torch, jax = modules.get("torch"), modules.get("jax")
    if torch is not None and isinstance(value, torch.Tensor):
        kind = self_registered.torch_plugin_slot(torch, value.device) or value.device.type
        yield "rocm" if kind == "cuda" and torch.version.hip else kind, value.device.index or 0
    elif jax is not None and isinstance(value, jax.Array):
        for handle in value.devices():
            kind = self_registered.jax_plugin_slot(modules[_BRIDGE], handle) or handle.platform
            if kind == "gpu":
                kind = "rocm" if "rocm" in handle.client.platform_version.lower() else "cuda"
            yield kind, handle.local_hardware_id or 0
    elif depth and isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _places(part, modules, depth - 1)


def _accelerator_open(modules: Mapping[str, Any]) -> bool:
    torch, bridge = modules.get("torch"), modules.get(_BRIDGE)
    if torch is not None:
        if torch.cuda.is_initialized() or torch.xpu.is_initialized():
            return True
        if torch.backends.mps.is_available() and torch.mps.current_allocated_memory():
            return True
        if self_registered.open_torch_device(torch) is not None:
            return True
    # Asking JAX for its backend would start one.
    started = bridge is not None and bridge.backends_are_initialized()
    return bool(started and modules["jax"].default_backend() != "cpu")
