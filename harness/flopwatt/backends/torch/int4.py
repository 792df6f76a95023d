"""Weights in four bits, packed for PyTorch's kernels. Activations stay floats."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from flopwatt.backends.base import Unsupported
from flopwatt.backends.torch import cpu
from flopwatt.graph.int4 import ZERO_POINT

# How many weights of a row share a scale in a language model, and all that the kernels take.
GROUP, GROUPS = 32, (32, 64, 128, 256)
# CUDA's kernel takes no other type. The CPU's does, in a scalar loop that is 30 times as slow.
ACTIVATIONS = torch.bfloat16
KERNELS = {"cpu": "_weight_int4pack_mm_for_cpu", "cuda": "_weight_int4pack_mm"}
# The kernels take rows in multiples of this.
_ROW_TILE = 16
# Rows are packed in blocks of up to 64, so pieces of this many join up, and stay in the cache.
_PIECE_ROWS = 512
# The CPU's kernel finds its blocks with 32-bit offsets, which it does not check.
_CPU_MOST_ELEMENTS = 2**31
# A card's launch has at most 65,535 tiles a side, each of 16 rows by 8 outputs (16 on ROCm).
_CARD_MOST_TILES = 65_535


@dataclass(frozen=True)
class Packed:
    """A matrix of the shape (outputs, inputs)."""

    values: Tensor
    # As (groups, outputs, 2). The second of each pair is an offset, which is zero.
    scales: Tensor
    outputs: int
    group: int
    kernel: Callable[[Tensor, Tensor, int, Tensor], Tensor]

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.scales.nbytes

    def multiply(self, rows: Tensor) -> Tensor:
        """`rows @ weight.T`, for contiguous rows of `ACTIVATIONS`."""
        product = self.kernel(rows, self.values, self.group, self.scales)
        return product if product.shape[1] == self.outputs else product[:, : self.outputs]

    def clone(self) -> "Packed":
        return replace(self, values=self.values.clone(), scales=self.scales.clone())


def linear(x: Tensor, multiply: Callable[[Tensor], Tensor], bias: Tensor | None) -> Tensor:
    """A layer around a kernel of rows, for any shape, layout and float type of `x`."""
    rows = x.reshape(-1, x.shape[-1]).to(ACTIVATIONS).contiguous()
    product = multiply(rows).to(x.dtype).reshape(*x.shape[:-1], -1)
    return product if bias is None else product + bias


def floats_beside(device: torch.device) -> str:
    """The precision of all but a model's low-bit products."""
    # Attention in bf16 is a scalar loop on such a CPU.
    return "fp32" if device.type == "cpu" and not cpu.computes_in("bf16") else "bf16"


def check(device: torch.device, rows: int, outputs: int, inputs: int, group: int) -> None:
    """Raises `Unsupported` unless the kernel multiplies that many rows by such a weight."""
    if device.type not in KERNELS:
        raise Unsupported(f"torch has no int4 kernel that flopwatt knows on {device.type}")
    if group not in GROUPS:
        *most, last = map(str, GROUPS)
        raise Unsupported(f"torch's int4 takes groups of {', '.join(most)} or {last}, not {group}")
    if inputs % group:
        raise Unsupported(f"int4 needs rows that are a multiple of {group} long, not {inputs}")
    padded = outputs + -outputs % _ROW_TILE
    if device.type == "cpu":
        if max(padded * inputs, rows * inputs, rows * padded) > _CPU_MOST_ELEMENTS:
            raise Unsupported("on a CPU, torch's int4 takes matrices of up to 2^31 elements")
        return
    most_rows, most_outputs = (_CARD_MOST_TILES * n for n in (16, 16 if torch.version.hip else 8))
    if rows > most_rows or padded > most_outputs:
        most_outputs -= most_outputs % _ROW_TILE
        raise Unsupported(
            f"on a GPU, torch's int4 takes m up to {most_rows:,} and n up to {most_outputs:,}"
        )


def quantise(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Values from 0 to 15, and a scale for each group: a weight is (value - 8) * scale.

    A group's largest weight becomes -8, as in ONNX Runtime's quantiser and llama.cpp's Q4_0.
    """
    groups = weight.float().contiguous().view(len(weight), -1, GROUP)
    low, high = groups.amin(-1, keepdim=True), groups.amax(-1, keepdim=True)
    scales = (torch.where(high > -low, high, low) / -ZERO_POINT).to(ACTIVATIONS)
    steps = groups / scales.float().masked_fill_(scales == 0, 1)
    values = steps.round_().add_(ZERO_POINT).clamp_(0, 15).to(torch.int32)
    return values.view(weight.shape), scales.squeeze(-1)


def pack(weight: Tensor) -> Packed:
    """Quantised and packed on the weight's own device. Raises `Unsupported`."""
    outputs, inputs = weight.shape
    check(weight.device, 1, outputs, inputs, GROUP)
    return _joined(map(quantise, torch.split(weight, _PIECE_ROWS)), outputs, GROUP)


def pack_codes(codes: Tensor, scales: Tensor) -> Packed:
    """From an `Int4Weight`'s arrays, on their device, if they pass `check`."""
    pieces = zip(*(torch.split(x, _PIECE_ROWS) for x in (codes, scales)), strict=True)
    values = ((torch.stack([two & 15, two >> 4], -1).flatten(1), scale) for two, scale in pieces)
    return _joined(values, len(codes), 2 * codes.shape[1] // scales.shape[1])


def _joined(pieces: Iterable[tuple[Tensor, Tensor]], outputs: int, group: int) -> Packed:
    """Each piece is some rows' values and scales."""
    packed, scales = [], []
    for values, scale in pieces:
        kind = values.device.type
        if lacking := -len(values) % _ROW_TILE:
            values, scale = (functional.pad(x, (0, 0, 0, lacking)) for x in (values, scale))
        packed.append(_for_cpu(values) if kind == "cpu" else _for_cuda(values))
        scales.append(scale.to(ACTIVATIONS))
    by_group = torch.cat(scales).t()
    pairs = torch.stack([by_group, torch.zeros_like(by_group)], dim=-1).contiguous()
    return Packed(torch.cat(packed), pairs, outputs, group, getattr(torch, KERNELS[kind]))


def _for_cpu(values: Tensor) -> Tensor:
    return torch._convert_weight_to_int4pack_for_cpu(values.int(), 1)


def _for_cuda(values: Tensor) -> Tensor:
    # Each tile is 16 inputs wide, and the kernel loads more at once with more of them.
    tiles = next(count for count in (8, 4, 2) if values.shape[1] % (16 * count) == 0)
    pairs = (values[:, ::2] << 4 | values[:, 1::2]).to(torch.uint8)
    return torch._convert_weight_to_int4pack(pairs, tiles)
