"""Linear layers whose weights are in 8 or 4 bits, and whose activations are floats."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from flopwatt.backends.base import Unsupported
from flopwatt.backends.torch import int4

# The CPU's int8 kernel is a scalar loop in any other type, as its int4 kernel is.
ACTIVATIONS = int4.ACTIVATIONS
# The int8 kernel loads whole vectors, and does not check that a row ends with one.
_INT8_ALIGNMENT = 16
_INT8_MOST = 127
_PIECE_ROWS = 512


class Packed(Protocol):
    @property
    def nbytes(self) -> int: ...

    def multiply(self, rows: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class _Int8:
    values: Tensor
    # One for each output.
    scales: Tensor

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.scales.nbytes

    def multiply(self, rows: Tensor) -> Tensor:
        return torch._weight_int8pack_mm(rows, self.values, self.scales)


def _pack_int8(weight: Tensor) -> _Int8:
    if (inputs := weight.shape[1]) % _INT8_ALIGNMENT:
        raise Unsupported(
            f"int8 needs rows that are a multiple of {_INT8_ALIGNMENT} long, not {inputs}"
        )
    values = torch.empty(weight.shape, dtype=torch.int8, device=weight.device)
    scales = []
    pieces = (torch.split(x, _PIECE_ROWS) for x in (weight, values))
    for piece, out in zip(*pieces, strict=True):
        scale = (piece.abs().amax(1, keepdim=True).float() / _INT8_MOST).to(ACTIVATIONS)
        steps = piece / scale.float().masked_fill_(scale == 0, 1)
        out.copy_(steps.round_().clamp_(-_INT8_MOST, _INT8_MOST))
        scales.append(scale)
    return _Int8(values, torch.cat(scales).flatten())


@dataclass(frozen=True, kw_only=True)
class Scheme:
    pack: Callable[[Tensor], Packed]
    # By the kind of device.
    kernels: dict[str, str]
    # None where a whole row shares a scale.
    group_size: int | None


SCHEMES = {
    "int8": Scheme(
        pack=_pack_int8,
        kernels=dict.fromkeys(("cpu", "cuda"), "_weight_int8pack_mm"),
        group_size=None,
    ),
    "int4": Scheme(pack=int4.pack, kernels=int4.KERNELS, group_size=int4.GROUP),
}


class LowBitLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, scheme: Scheme) -> None:
        """`weight` has the shape (outputs, inputs)."""
        super().__init__()
        self.packed, self.count, self.bias = scheme.pack(weight), weight.numel(), bias

    def forward(self, x: Tensor) -> Tensor:
        return int4.linear(x, self.packed.multiply, self.bias)


class CentredLinear(LowBitLinear):
    """Rounds only each row's difference from the mean row, which stays in floats."""

    def __init__(self, weight: Tensor, bias: Tensor | None, scheme: Scheme) -> None:
        mean = weight.mean(0)
        super().__init__(weight - mean, bias, scheme)
        self.mean = mean

    def forward(self, x: Tensor) -> Tensor:
        shared = (x * self.mean).sum(-1, keepdim=True)
        return super().forward(x) + shared.to(x.dtype)


def layers_of(model: nn.Module) -> list[LowBitLinear]:
    return [layer for layer in model.modules() if isinstance(layer, LowBitLinear)]
