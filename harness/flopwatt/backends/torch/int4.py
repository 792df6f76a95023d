"""Weights in four bits, packed for PyTorch's kernels. Activations stay floats."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from flopwatt.backends.base import Unsupported

# How many weights of a row share a scale.
GROUP = 32
# CUDA's kernel takes no other type. The CPU's does, in a scalar loop that is 30 times as slow.
ACTIVATIONS = torch.bfloat16
KERNELS = {"cpu": "_weight_int4pack_mm_for_cpu", "cuda": "_weight_int4pack_mm"}
# The kernels take rows in multiples of this.
_ROW_TILE = 16
# Rows are packed in blocks of up to 64, so pieces of this many join up, and stay in the cache.
_PIECE_ROWS = 512
_ZERO = 8


@dataclass(frozen=True)
class Packed:
    """A matrix of the shape (outputs, inputs)."""

    values: Tensor
    # As (groups, outputs, 2). The second of each pair is an offset, which is zero.
    scales: Tensor
    outputs: int
    kernel: Callable[[Tensor, Tensor, int, Tensor], Tensor]

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.scales.nbytes

    def multiply(self, rows: Tensor) -> Tensor:
        """`rows @ weight.T`, for contiguous rows of `ACTIVATIONS`."""
        product = self.kernel(rows, self.values, GROUP, self.scales)
        return product if product.shape[1] == self.outputs else product[:, : self.outputs]


def quantise(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Values from 0 to 15, and a scale for each group: a weight is (value - 8) * scale.

    A group's largest weight becomes -8, as in ONNX Runtime's quantiser and llama.cpp's Q4_0.
    """
    groups = weight.float().contiguous().view(len(weight), -1, GROUP)
    low, high = groups.amin(-1, keepdim=True), groups.amax(-1, keepdim=True)
    scales = (torch.where(high > -low, high, low) / -_ZERO).to(ACTIVATIONS)
    steps = groups / scales.float().masked_fill_(scales == 0, 1)
    values = steps.round_().add_(_ZERO).clamp_(0, 15).to(torch.int32)
    return values.view(weight.shape), scales.squeeze(-1)


def pack(weight: Tensor) -> Packed:
    """On the weight's own device. Raises `Unsupported`."""
    (outputs, inputs), kind = weight.shape, weight.device.type
    if kind not in KERNELS:
        raise Unsupported(f"torch has no int4 kernel that flopwatt knows on {kind}")
    if inputs % GROUP:
        raise Unsupported(f"int4 needs rows that are a multiple of {GROUP} long, not {inputs}")
    pieces, scales = [], []
    for piece in torch.split(weight, _PIECE_ROWS):
        lacking = -len(piece) % _ROW_TILE
        values, scale = quantise(functional.pad(piece, (0, 0, 0, lacking)) if lacking else piece)
        pieces.append(_for_cpu(values) if kind == "cpu" else _for_cuda(values))
        scales.append(scale)
    by_group = torch.cat(scales).t()
    pairs = torch.stack([by_group, torch.zeros_like(by_group)], dim=-1).contiguous()
    return Packed(torch.cat(pieces), pairs, outputs, getattr(torch, KERNELS[kind]))


def _for_cpu(values: Tensor) -> Tensor:
    return torch._convert_weight_to_int4pack_for_cpu(values, 1)


def _for_cuda(values: Tensor) -> Tensor:
    # Each tile is 16 inputs wide, and the kernel loads more at once with more of them.
    tiles = next(count for count in (8, 4, 2) if values.shape[1] % (16 * count) == 0)
    pairs = (values[:, ::2] << 4 | values[:, 1::2]).to(torch.uint8)
    return torch._convert_weight_to_int4pack(pairs, tiles)
