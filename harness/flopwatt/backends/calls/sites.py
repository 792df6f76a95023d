"""A target's device as a user's code is given it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flopwatt.backends.base import Device


@dataclass(frozen=True, kw_only=True)
class CallDevice:
    backend: str
    slot: str
    # The runtime's own object for the device, or else the slot.
    native: Any
    # For `Ran.device`: what one of that runtime's devices really is.
    name_of: Callable[[Any], str] = str
    threads: Callable[[], int | None] = lambda: None


def call_device(backend: str, device: Device, threads: int) -> CallDevice:
    """Makes `device` the runtime's current one. The backend must have been loaded."""
    if backend in _RUNTIMES:
        return _RUNTIMES[backend](device, threads)
    return CallDevice(backend=backend, slot=device.slot, native=device.slot)


def _torch(device: Device, threads: int) -> CallDevice:
    import torch

    from flopwatt.backends.torch import cpu
    from flopwatt.backends.torch.place import select

    place = select(device)
    cpu.configure(threads)
    return CallDevice(
        backend="torch",
        slot=device.slot,
        native=place.native,
        name_of=place.name_of,
        threads=torch.get_num_threads,
    )


def _jax(device: Device, threads: int) -> CallDevice:
    import jax

    from flopwatt.backends.jax import cpu, devices

    place = devices.locate(device)
    jax.config.update("jax_default_device", place.handle)  # type: ignore[no-untyped-call]
    return CallDevice(
        backend="jax",
        slot=device.slot,
        native=place.handle,
        name_of=place.name,
        threads=cpu.threads,
    )


_RUNTIMES = {"torch": _torch, "jax": _jax}
