"""What a module should give: its own outputs in float64, on the CPU."""

from collections.abc import Callable, Mapping

import torch

from flopwatt.backends.base import Inference
from flopwatt.backends.torch.modules.model import CPU, Model, as_arrays
from flopwatt.backends.torch.settings import TorchSwitches
from flopwatt.graph.data import Array


def in_float64(model: Model) -> Inference:
    """It takes over the module."""
    return _function(model.placed(CPU, "fp64"), torch.float64)


def most_exact(
    build: Callable[[], Model], inputs: Mapping[str, Array], threads: int
) -> tuple[Inference, str, list[Array]]:
    """The model in float64 if its code allows that, the precision, and its outputs for `inputs`."""
    TorchSwitches(kind="cpu", threads=threads, tf32=False, attention=None).apply()
    try:
        function = in_float64(build())
        return function, "fp64", list(function(inputs))
    except (RuntimeError, TypeError, ValueError, AssertionError):
        # Its code names a type, as `x.float() @ weight` does, or an op has no such kernel.
        model = build()
        function = _function(model, torch.get_default_dtype())
        return function, model.precision, list(function(inputs))


def _function(model: Model, default: torch.dtype) -> Inference:
    @torch.no_grad()
    def call(inputs: Mapping[str, Array]) -> list[Array]:
        before = torch.get_default_dtype()
        # For the tensors that its code makes.
        torch.set_default_dtype(default)
        try:
            return list(as_arrays(model(model.tensors(inputs))).values())
        finally:
            torch.set_default_dtype(before)

    return call
