"""The two ways to write a product with int4 weights in ONNX."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import TensorProto, helper

from flopwatt.graph.data import Array

if TYPE_CHECKING:
    from flopwatt.graph.onnx_export import Writer

MICROSOFT = "com.microsoft"
# The first in which DequantizeLinear takes 4 bits and groups.
STANDARD_OPSET = 21
# MatMulNBits' `accuracy_level`: keep the activations as they are, or allow rounding them to int8.
FLOAT_LEVEL, INT8_LEVEL = 0, 4


@dataclass(frozen=True, kw_only=True)
class Int4Style:
    """How a runtime wants its int4 products."""

    # DequantizeLinear and MatMul, for a runtime that lacks Microsoft's MatMulNBits.
    standard: bool = False
    accuracy_level: int = FLOAT_LEVEL


def _stored(codes: Array, scales: Array, style: Int4Style, floats: Any) -> tuple[Array, Array]:
    """An `Int4Weight`'s arrays as the model holds them. Two codes share a byte in either form."""
    if not style.standard:
        return codes.reshape(*scales.shape, -1), scales.astype(floats, copy=False)
    # As (k, n), which runtimes match, and signed, since TensorRT takes no zero point.
    signed = np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1).T.reshape(-1) ^ 8
    return signed[::2] | signed[1::2] << 4, np.ascontiguousarray(scales.T, floats)


def product(w: Writer, x: str, name: str, codes: Array, scales: Array, bits: int = 4) -> str:
    """`x` times the transposed weight. Its arrays are added to the model when first used.

    Only MatMulNBits takes other `bits`.
    """
    (n, groups), k = scales.shape, codes.shape[1] * 8 // bits
    parts, style = (f"{name}_codes", f"{name}_scales"), w.int4
    if parts[1] not in w.weights:
        packed, w.weights[parts[1]] = _stored(codes, scales, style, w.dtype)
        if style.standard:
            # NumPy has no packed type, so these always stay inside the model.
            w.initializers.append(
                helper.make_tensor(parts[0], TensorProto.INT4, (k, n), packed.tobytes(), raw=True)
            )
        else:
            w.weights[parts[0]] = packed
    if style.standard:
        return w.op("MatMul", x, w.op("DequantizeLinear", *parts, axis=0, block_size=k // groups))
    # With no zero points it takes the middle code, and reads fewer bytes.
    attrs = {"K": k, "N": n, "bits": bits, "block_size": k // groups}
    level = style.accuracy_level
    return w.op("MatMulNBits", x, *parts, domain=MICROSOFT, accuracy_level=level, **attrs)
