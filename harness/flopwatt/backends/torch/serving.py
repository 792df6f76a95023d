"""One request on an accelerator: inputs up, the call, outputs down, and a single wait."""

from collections.abc import Callable, Sequence

import torch

from flopwatt.backends.torch.place import TorchDevice
from flopwatt.backends.torch.transfer import as_array
from flopwatt.graph.data import Array

Compute = Callable[[], Sequence[torch.Tensor]]


def server(
    place: TorchDevice, inputs: Sequence[torch.Tensor], compute: Compute, *, own_streams: bool
) -> Callable[[], Sequence[Array]]:
    """`inputs` are operands of `compute`. They are overwritten, so a captured graph sees them.

    `own_streams` is for a custom kernel, whose work may not queue with the copies.
    """
    pinned = place.native.type in ("cuda", "xpu")
    wait = place.waiter()
    assert wait is not None

    def fenced() -> Sequence[torch.Tensor]:
        wait(None)
        outputs = compute()
        wait(None)
        return outputs

    run = fenced if own_streams else compute
    uploads = [(operand.copy_, _on_host(operand, pinned)) for operand in inputs]
    # Zeroed, so that no check passes on what this first call left.
    results = [_on_host(output, pinned).zero_() for output in run()]
    arrays = [as_array(result) for result in results]

    def serve() -> Sequence[Array]:
        for fill, source in uploads:
            fill(source, non_blocking=pinned)
        for result, output in zip(results, run(), strict=True):
            result.copy_(output, non_blocking=pinned)
        wait(None)
        return arrays

    return serve


def _on_host(tensor: torch.Tensor, pinned: bool) -> torch.Tensor:
    """With the same strides, so that a copy either way is one transfer and no kernel."""
    host = tensor.detach().to("cpu", copy=True)
    return host.pin_memory() if pinned else host
