"""A matrix product in fp64, int8 or fp8."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from flopwatt.backends.base import Job, Unsupported
from flopwatt.backends.jax.layout import PLAIN, Order, rearranged
from flopwatt.graph.data import output_dtype
from flopwatt.graph.ir import Tensor
from flopwatt.graph.program import Step, straight_line
from flopwatt.schema.precision import BITS


def lower(job: Job, kind: str) -> tuple[Step, Mapping[Tensor, Order]]:
    """The function to compile, and how each tensor's axes are held."""
    graph = job.graph
    if not graph.is_lone_product:
        raise Unsupported(f"JAX runs only a single matrix product in {job.precision}")
    (node,) = graph.nodes
    left, right = node.inputs
    *stack, rows, columns = range(len(right.shape))
    swapped = (*stack, columns, rows)
    # The right operand as k × n, and as n × k.
    by_rows, by_columns = (swapped, PLAIN) if graph.is_linear else (PLAIN, swapped)
    # A GPU's 8-bit kernels read it by columns. Held otherwise, it is transposed in every call.
    transposed = kind in ("cuda", "rocm") and BITS[job.precision] == 8
    orders = {left: PLAIN, right: by_columns if transposed else by_rows, node.output: PLAIN}
    result = output_dtype(graph, job.precision)
    # At the default, cuBLAS adds fp8 products in fewer bits than it does for PyTorch.
    level = jax.lax.Precision.HIGHEST if job.precision == "fp8" else None

    def product(a: Any, b: Any) -> Any:
        a, b = rearranged(a, orders[left], PLAIN), rearranged(b, orders[right], by_rows)
        return jnp.matmul(a, b, precision=level, preferred_element_type=result)

    return straight_line(graph, lambda _: product), orders
