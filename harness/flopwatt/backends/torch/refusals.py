"""Translates PyTorch's errors into `Unsupported` and `MemoryError`."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from flopwatt.backends.base import Unsupported
from flopwatt.backends.errors import first_line, is_refusal

# Only the caching allocators have an error type of their own.
_NO_MEMORY = ("allocate memory", "out of memory", "_ALLOC_FAILED", "Invalid buffer size")
_NO_ATTENTION = ("No available kernel", "No viable backend")
_REFUSED = (
    "could not create a primitive",
    "unable to find an engine",
    "No execution plans support",
    "No valid execution plans",
    "No suitable algorithm was found",
    "_STATUS_ARCH_MISMATCH",
    "no kernel image is available",
    "is not available for build",
)
_NCCL_CAUSE = "\nLast error:\n"
# Of the warnings about attention kernels, these give no reason.
_FILLER = re.compile(r"not used because:|runtime disabled")


@contextmanager
def translated() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        except (RuntimeError, ValueError) as error:
            reason = first_line(error)
            if isinstance(error, torch.OutOfMemoryError) or any(s in reason for s in _NO_MEMORY):
                raise MemoryError(reason) from error
            if any(sign in reason for sign in _NO_ATTENTION):
                # The error says only that all kernels refused. Warnings say why.
                notes = (str(w.message).partition("(Triggered internally")[0] for w in caught)
                why = dict.fromkeys(" ".join(n.split()) for n in notes if not _FILLER.search(n))
                raise Unsupported(" ".join(why) or reason) from error
            if is_refusal(error, reason) or any(s in reason for s in _REFUSED):
                raise Unsupported(reason) from error
            if cause := str(error).partition(_NCCL_CAUSE)[2].strip():
                # The first line gives only a place in PyTorch's source, and a class of errors.
                raise RuntimeError(f"NCCL failed: {cause}") from error
            raise
