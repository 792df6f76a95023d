"""A training step in float64, for the reference where PyTorch is not installed."""

import math
from collections.abc import Mapping
from functools import partial

import jax
import numpy as np
from jax import numpy as jnp

from flopwatt.backends.jax.layout import PLAIN, AxisOrders, rearranged
from flopwatt.backends.jax.ops import XLA_NHWC, Ops, accelerator_ops
from flopwatt.backends.jax.training import differentiated, with_cotangent_orders
from flopwatt.graph import training
from flopwatt.graph.data import Array
from flopwatt.graph.ir import Graph, Tensor
from flopwatt.graph.program import straight_line


def _attention(q: jax.Array, k: jax.Array, v: jax.Array, *, causal: bool) -> jax.Array:
    k, v = (jnp.repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[3])
    if causal:
        q_len, kv_len = scores.shape[2:]
        scores = jnp.where(jnp.tri(q_len, kv_len, kv_len - q_len, dtype=bool), scores, -jnp.inf)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)


def _rmsnorm(x: jax.Array, weight: jax.Array, *, eps: float) -> jax.Array:
    return x / jnp.sqrt(jnp.square(x).mean(-1, keepdims=True) + eps) * weight


def _layernorm(x: jax.Array, weight: jax.Array, bias: jax.Array, *, eps: float) -> jax.Array:
    return _rmsnorm(x - x.mean(-1, keepdims=True), weight, eps=eps) + bias


# The backend's own forms of these three round to fp32 inside.
_OPS: Ops = {
    **accelerator_ops(XLA_NHWC, "xla"),
    "attention": _attention,
    "rmsnorm": _rmsnorm,
    "layernorm": _layernorm,
}


def step(graph: Graph, data: Mapping[Tensor, Array], threads: int) -> list[Array]:
    """XLA takes its thread count from the worker's environment."""
    # Otherwise JAX would open every accelerator, and take most of its memory.
    jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]
    layout = AxisOrders(graph, _OPS, XLA_NHWC)
    orders = with_cotangent_orders(graph, layout.orders)
    tensors = [source.tensor for source in training.with_cotangents(graph).sources]
    operands = [rearranged(data[t].astype(np.float64), PLAIN, orders[t]) for t in tensors]
    with jax.enable_x64(True):
        results = jax.jit(differentiated(graph, straight_line(graph, layout.step)))(*operands)
    held = [orders[tensor] for tensor in training.results(graph)]
    return list(map(partial(rearranged, wanted=PLAIN), map(np.asarray, results), held))
