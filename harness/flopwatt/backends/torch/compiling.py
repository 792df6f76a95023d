"""`torch.compile`, made to compile each case once and never to fall back in silence."""

from collections.abc import Sequence
from typing import Any

import torch

from flopwatt.backends.base import Unsupported
from flopwatt.backends.errors import first_line
from flopwatt.graph.program import Step


def compiled(program: Step, operands: Sequence[Any], *, whole: bool) -> Step:
    """`program`, compiled for any operands like these. `whole` forbids graph breaks."""
    # These take seconds to import.
    from torch._dynamo.exc import TorchDynamoException
    from torch._dynamo.utils import counters
    from torch._functorch import config

    def call(*values: Any) -> Any:
        return program(*values)

    # Dynamo keeps only a few compilations for each code object, so each case gets its own.
    call.__code__ = call.__code__.replace()
    before = counters["stats"]["unique_graphs"]
    try:
        step: Step = torch.compile(call, fullgraph=whole, dynamic=False)
        # That cache's key may leave out which attention kernels are switched on.
        with config.patch(enable_autograd_cache=False):
            step(*operands)
    except TorchDynamoException as error:
        if isinstance(cause := getattr(error, "inner_exception", None), torch.OutOfMemoryError):
            raise cause from error
        raise Unsupported(f"torch.compile failed: {first_line(error)}") from error
    if counters["stats"]["unique_graphs"] == before:
        raise Unsupported("torch.compile compiled nothing; it may be switched off here")
    return step
