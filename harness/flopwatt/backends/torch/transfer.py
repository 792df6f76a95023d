"""Moves data to PyTorch and back."""

import numpy as np
import torch

from flopwatt.graph.data import DTYPES, Array


def upload(array: Array, device: torch.device) -> torch.Tensor:
    """On the CPU, the tensor shares the array's memory."""
    # NumPy has no bf16 or fp8 that PyTorch knows, so the bits cross as integers.
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
    if array.dtype.name == "float8_e4m3fn":
        return torch.from_numpy(array.view(np.uint8)).view(torch.float8_e4m3fn).to(device)
    return torch.from_numpy(array).to(device)


def download(output: torch.Tensor) -> Array:
    # A copy, since the next call may write to the same memory.
    return as_array(output.detach().to("cpu", memory_format=torch.contiguous_format, copy=True))


def as_array(host: torch.Tensor) -> Array:
    """It shares the tensor's memory."""
    if host.dtype == torch.bfloat16:
        return host.view(torch.int16).numpy().view(DTYPES["bf16"])
    return host.numpy()
