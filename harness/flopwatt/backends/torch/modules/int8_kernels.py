"""Layers on oneDNN's integer kernels, which PyTorch's own compiler emits for a quantised model."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from flopwatt.backends.torch.modules.int8_layers import Layer

LEVELS = 255
Range = tuple[float, float]


class Rounded(NamedTuple):
    """An activation in bytes, which stands for `(codes - zero) * scale`."""

    codes: torch.Tensor
    scale: float
    zero: int


def grid(low: float, high: float) -> tuple[float, float]:
    """The scale that spans the range and 0, and the code of 0 before it is rounded."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = max((high - low) / LEVELS, 1e-20)
    return scale, -low / scale


def range_of(values: torch.Tensor) -> Range:
    # `aminmax` would first copy a tensor whose channels are last.
    return values.amin().item(), values.amax().item()


def rounder(calibrated: Range | None) -> Callable[[torch.Tensor], Rounded]:
    """Rounds to the calibrated range, or without one to each activation's own."""

    def round_to_bytes(values: torch.Tensor) -> Rounded:
        scale, zero = grid(*(calibrated or range_of(values)))
        zero = round(zero)
        codes = torch.add(torch.scalar_tensor(zero + 0.5), values, alpha=1 / scale)
        return Rounded(codes.clamp_(0, LEVELS).to(torch.uint8), scale, zero)

    return round_to_bytes


def kernel(
    layer: Layer, activation: str, output: Range | None
) -> Callable[[Rounded], torch.Tensor | Rounded]:
    """The layer and then oneDNN's `activation`. With `output`, it gives bytes in that range."""
    onednn, weight, scales, bias = torch.ops.onednn, layer.weight, layer.scales, layer.bias
    geometry = layer.geometry or ()
    run = onednn.qconv_pointwise.default if geometry else onednn.qlinear_pointwise.default
    scale, zero = grid(*output) if output else (1.0, 0.0)
    zero, zeros = round(zero), torch.zeros(len(scales), dtype=torch.int64)
    ending = (scale, zero, None if output else torch.float32, activation, (), "none")
    packed = None

    def integer_layer(x: Rounded) -> torch.Tensor | Rounded:
        nonlocal packed, weight
        if packed is None:
            # The best layout depends on the activation's shape and zero point.
            shape = list(x.codes.shape)
            if geometry:
                packed = onednn.qconv_prepack(weight, scales, *x[1:], *geometry, shape)
            else:
                packed = onednn.qlinear_prepack(weight, [x.codes.numel() // shape[-1], shape[-1]])
            del weight
        result: torch.Tensor = run(*x, packed, scales, zeros, bias, *geometry, *ending)
        return Rounded(result, scale, zero) if output else result

    return integer_layer
