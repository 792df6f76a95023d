"""Each op as the JAX function that does it, on operands laid out as `layout.py` says."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jax import numpy as jnp

# XLA's CPU backend widens 16-bit operands first, unless the product is asked for in fp32.
_ACCUMULATOR = jnp.float32

Ops = dict[str, Callable[..., Array]]
# The axes of a convolution's images, and of its filter.
Axes = tuple[str, str]
XLA_NHWC, CUDNN_NHWC, CUDNN_NCHW = ("NHWC", "HWIO"), ("NHWC", "OHWI"), ("NCHW", "OIHW")


def _rounded(product: Array, bias: Array | None, like: Array) -> Array:
    return (product if bias is None else product + bias).astype(like.dtype)


def _matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, preferred_element_type=_ACCUMULATOR).astype(a.dtype)


def _linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    return _rounded(jnp.matmul(x, weight, preferred_element_type=_ACCUMULATOR), bias, x)


def _attention(q: Array, k: Array, v: Array, *, causal: bool, kernel: Any = "xla") -> Array:
    attend = partial(jax.nn.dot_product_attention, q, k, v, implementation=kernel)
    q_len, kv_len = q.shape[1], k.shape[1]
    if causal and 1 < q_len < kv_len:
        # `is_causal` aligns top-left.
        mask = jnp.tri(q_len, kv_len, kv_len - q_len, dtype=bool)
        return attend(mask=mask[None, None])
    return attend(is_causal=causal and q_len > 1)


def attention_in_fp32(q: Array, k: Array, v: Array, *, causal: bool) -> Array:
    """Given fp16, JAX asks for an algorithm that TPUs lack. They widen every other fp16 product."""
    wide = (x.astype(_ACCUMULATOR) for x in (q, k, v))
    return _attention(*wide, causal=causal).astype(q.dtype)


def _conv2d(
    x: Array, weight: Array, bias: Array | None = None, *, stride: int, padding: int, groups: int
) -> Array:
    if weight.shape[:2] == (1, 1) and (stride, padding, groups) == (1, 0, 1):
        # The same sums, for which XLA's CPU backend has a faster kernel, in bf16 too.
        return _linear(x, weight[0, 0], bias)
    product = lax.conv_general_dilated(
        x,
        weight,
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
        preferred_element_type=_ACCUMULATOR,
    )
    return _rounded(product, bias, x)


def _max_pool(x: Array, *, kernel: int, stride: int, padding: int) -> Array:
    # One axis at a time: XLA's CPU code for a square window is several times slower.
    for axis in (1, 2):
        window, strides, edges = [1] * 4, [1] * 4, [(0, 0)] * 4
        window[axis], strides[axis], edges[axis] = kernel, stride, (padding, padding)
        x = lax.reduce_window(x, -jnp.inf, lax.max, window, strides, edges)
    return x


def _upsample(x: Array, *, scale: int) -> Array:
    n, h, w, c = x.shape
    tiles = jnp.broadcast_to(x[:, :, None, :, None], (n, h, scale, w, scale, c))
    return tiles.reshape(n, h * scale, w * scale, c)


def _layernorm(x: Array, weight: Array, bias: Array, *, eps: float) -> Array:
    wide = x.astype(_ACCUMULATOR)
    centred = wide - wide.mean(-1, keepdims=True)
    return _rounded(_unit_rms(centred, eps) * weight, bias, x)


def _rmsnorm(x: Array, weight: Array, *, eps: float) -> Array:
    return (_unit_rms(x.astype(_ACCUMULATOR), eps) * weight).astype(x.dtype)


def _unit_rms(x: Array, eps: float) -> Array:
    return x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + eps)


OPS: Ops = {
    "matmul": _matmul,
    "linear": _linear,
    "attention": _attention,
    "conv2d": _conv2d,
    "max_pool": _max_pool,
    "global_avg_pool": partial(jnp.mean, axis=(1, 2)),
    "upsample": _upsample,
    "add": jnp.add,
    "mul": jnp.multiply,
    "add_scaled": lambda a, b, *, scale: a + scale * b,
    "copy": jnp.copy,
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "softmax": jax.nn.softmax,
    "layernorm": _layernorm,
    "rmsnorm": _rmsnorm,
    "concat": lambda *parts, axis: jnp.concatenate(parts, axis),
    "slice": lambda x, *, axis, start, stop: lax.slice_in_dim(x, start, stop, axis=axis),
    "reshape": jnp.reshape,
    "transpose": jnp.transpose,
}


def accelerator_ops(axes: Axes, attention: str) -> Ops:
    """Products keep their operands' type here, and are summed in fp32 all the same.

    Asked for in fp32, they would be written out twice, and convolutions widened first.
    """
    return OPS | {
        "matmul": jnp.matmul,
        "linear": lambda x, weight, bias=None: _rounded(x @ weight, bias, x),
        "attention": partial(_attention, kernel=attention),
        "conv2d": partial(_library_conv2d, axes),
        "max_pool": _square_max_pool,
    }


def _library_conv2d(
    axes: Axes,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: int,
    padding: int,
    groups: int,
) -> Array:
    product = lax.conv_general_dilated(
        x,
        weight,
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=(*axes, axes[0]),
        feature_group_count=groups,
    )
    if bias is None:
        return product
    return product + (bias[:, None, None] if axes == CUDNN_NCHW else bias)


def _square_max_pool(x: Array, *, kernel: int, stride: int, padding: int) -> Array:
    edges = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
    window, strides = (1, kernel, kernel, 1), (1, stride, stride, 1)
    pooled: Array = lax.reduce_window(x, -jnp.inf, lax.max, window, strides, edges)
    return pooled
