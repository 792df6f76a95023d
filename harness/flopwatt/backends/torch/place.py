"""The device that a job runs on: choosing it, waiting for it, and telling it from the others."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from flopwatt.backends import cards, self_registered
from flopwatt.backends.base import Device, Unsupported
from flopwatt.backends.torch import out_of_tree
from flopwatt.backends.torch.discovery import CARDS, MPS_FALLBACK


@dataclass(frozen=True)
class TorchDevice:
    device: Device
    native: torch.device
    # Every card of its family that this process sees.
    family: Sequence[cards.Card] = ()

    @property
    def api(self) -> Any:
        """`torch.cuda`, or the same module for this kind of device."""
        return getattr(torch, self.native.type)

    @property
    def is_plugin(self) -> bool:
        return self.native.type not in self_registered.TORCH_OWN

    def waiter(self) -> Callable[[Any], object] | None:
        """Waits for the whole device, since a custom kernel may use streams of its own."""
        if self.native.type == "cpu":
            return None
        if self.is_plugin:
            finish = self_registered.torch_synchronizer(torch, self.native)
            return lambda _: finish()
        synchronize, index = self.api.synchronize, self.native.index
        # Given the index, PyTorch skips a search for the current device.
        return (lambda _: synchronize()) if index is None else lambda _: synchronize(index)

    def name_of(self, holder: torch.device) -> str:
        """For `Ran.device`: the job's slot only if `holder` really is that device."""
        if holder.type != self.native.type:
            return holder.type
        if self.is_plugin and (holder.index or 0) != self.native.index:
            return f"{holder.type} number {holder.index}"
        if not self.family:
            return self.device.slot
        [card] = (card for card in self.family if card.ordinal == holder.index)
        return cards.where(card, self.device)


def select(device: Device) -> TorchDevice:
    """Make `device` the current one, for custom kernels that allocate."""
    if device.kind == "mps" and os.environ.get(MPS_FALLBACK, "0") != "0":
        raise Unsupported(f"{MPS_FALLBACK} is set, so ops could run on the CPU unseen")
    if device.kind in ("cpu", "mps"):
        return TorchDevice(device, torch.device(device.kind))
    if (native := out_of_tree.select(device)) is not None:
        return TorchDevice(device, native)
    if device.kind not in CARDS:
        raise Unsupported(f"the torch backend has no device {device.slot}")
    name, list_cards = CARDS[device.kind]
    family = list_cards()
    place = TorchDevice(device, torch.device(name, cards.find(family, device).ordinal), family)
    place.api.set_device(place.native.index)
    return place
