"""One case's share of the device's memory, while the data of earlier cases is still there."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from flopwatt.backends.torch import graphs
from flopwatt.backends.torch.place import TorchDevice

_COUNTERS = ("memory_allocated", "max_memory_allocated", "reset_peak_memory_stats")


def counts_peaks(place: TorchDevice) -> bool:
    return all(hasattr(place.api, name) for name in _COUNTERS)


class MemoryMeter:
    """Start one before the upload, on a device that counts its peaks."""

    def __init__(self, place: TorchDevice, *, train: bool) -> None:
        if place.native.type == "cuda":
            _allocate_workspaces(place.native.index, train)
        self._api = place.api
        self._before: int = self._api.memory_allocated()
        self._resident = 0

    def settle(self) -> None:
        """Note what the case holds between calls. After the first call, tuning is left out."""
        self._resident = self._api.memory_allocated() - self._before

    def during(self, call: Callable[[], Any]) -> tuple[int, Any]:
        """The most that the case holds during `call`, and what that returns."""
        self._api.reset_peak_memory_stats()
        start = self._api.memory_allocated()
        result = call()
        return self._resident + self._api.max_memory_allocated() - start, result


@cache
def _allocate_workspaces(index: int, train: bool) -> torch.Tensor:
    """cuBLAS keeps tens of megabytes a thread and stream, which belong to no case.

    The cache keeps the one tensor that autograd's thread is given. That thread lets go of it late,
    and freeing it then would lower the first case's figure.
    """
    x = torch.zeros(16, 16, dtype=torch.float16, device=torch.device("cuda", index))

    def multiply() -> None:
        torch.addmm(x[0], torch.mm(x, x), x)

    def on_both_threads() -> None:
        multiply()
        # Autograd runs a device's backward passes, and their hooks, on a thread of its own.
        with torch.enable_grad():
            leaf = x.detach().requires_grad_()
            view = leaf.t()
        view.register_hook(lambda _: multiply())  # type: ignore[no-untyped-call]
        torch.autograd.grad(view, leaf, x)

    allocate = on_both_threads if train else multiply
    allocate()
    graphs.warm(allocate, index)
    return x
