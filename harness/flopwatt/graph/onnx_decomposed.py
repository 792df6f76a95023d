"""The coarse ops as sequences of simple ONNX ones, for a runtime that lacks the fused op.

Each follows the textbook order, which compilers recognise and may fuse again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import ml_dtypes
import numpy as np
from onnx import TensorProto

from flopwatt.graph.ir import Node

if TYPE_CHECKING:
    from flopwatt.graph.onnx_export import Writer


def visible_keys(w: Writer, q_len: int, kv_len: int) -> str:
    """The causal mask, aligned bottom-right. Runtimes fold it to a constant as they load."""
    one, end = w.constant(1), w.constant(kv_len)
    keys = w.op("Range", w.constant(0), end, one)
    last_seen = w.op("Range", w.constant(kv_len - q_len), end, one)
    return w.op("LessOrEqual", keys, w.op("Unsqueeze", last_seen, w.constant([1])))


def _attention(w: Writer, node: Node, q: str, k: str, v: str) -> str:
    (batch, heads, q_len, dim), (_, kv_heads, kv_len, _) = (t.shape for t in node.inputs[:2])

    def as_heads(x: str, count: int, width: int) -> str:
        """Query heads that share keys become one longer head, so that no key is copied."""
        shape = [batch, count, heads // count * q_len, width]
        return x if heads == kv_heads else w.op("Reshape", x, w.constant(shape))

    scores = w.op("MatMul", as_heads(q, kv_heads, dim), w.op("Transpose", k, perm=[0, 1, 3, 2]))
    scores = w.op("Mul", scores, w.constant(dim**-0.5, w.dtype))
    if node.attrs["causal"] and q_len > 1:
        # In fp32, since the CPU folds it and has no 16-bit Where.
        lowest = float(ml_dtypes.finfo(w.dtype).min)
        choices = (w.constant(value, np.float32) for value in (0, lowest))
        bias = _narrow(w, w.op("Where", visible_keys(w, q_len, kv_len), *choices))
        masked = w.op("Add", as_heads(scores, heads, kv_len), bias)
        scores = as_heads(masked, kv_heads, kv_len)
    return as_heads(w.op("MatMul", w.op("Softmax", scores, axis=-1), v), heads, dim)


def _gelu(w: Writer, node: Node, x: str) -> str:
    x = _widen(w, x)
    erf = w.op("Erf", w.op("Div", x, _number(w, math.sqrt(2))))
    doubled = w.op("Mul", x, w.op("Add", erf, _number(w, 1)))
    return _narrow(w, w.op("Mul", doubled, _number(w, 0.5)))


def _rmsnorm(w: Writer, node: Node, x: str, weight: str) -> str:
    return w.op("Mul", _narrow(w, _over_rms(w, node, _widen(w, x))), weight)


def _layernorm(w: Writer, node: Node, x: str, weight: str, bias: str) -> str:
    x = _widen(w, x)
    normed = _over_rms(w, node, w.op("Sub", x, _mean(w, x)))
    return w.op("Add", w.op("Mul", _narrow(w, normed), weight), bias)


def _over_rms(w: Writer, node: Node, x: str) -> str:
    mean_square = _mean(w, w.op("Pow", x, _number(w, 2)))
    return w.op("Div", x, w.op("Sqrt", w.op("Add", mean_square, _number(w, node.attrs["eps"]))))


def _mean(w: Writer, x: str) -> str:
    return w.op("ReduceMean", x, w.constant([-1]))


def _number(w: Writer, value: float) -> str:
    return w.constant(value, np.float32)


def _widen(w: Writer, x: str) -> str:
    """To fp32, as fused kernels do: in fp16 a square overflows from 256, and 1 + erf cancels."""
    return x if w.dtype == np.float32 else w.op("Cast", x, to=TensorProto.FLOAT)


def _narrow(w: Writer, x: str) -> str:
    return x if w.dtype == np.float32 else w.op("Cast", x, to=w.element_type)


class Fused(NamedTuple):
    """One of ONNX's fused ops, the opset that brought it, and how to do without it."""

    op_type: str
    since: int
    decompose: Callable[..., str]


FUSED = {
    "attention": Fused("Attention", 23, _attention),
    "rmsnorm": Fused("RMSNormalization", 23, _rmsnorm),
    "gelu": Fused("Gelu", 20, _gelu),
    "layernorm": Fused("LayerNormalization", 17, _layernorm),
}
