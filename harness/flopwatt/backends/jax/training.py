"""A forward and a backward pass as one function, through JAX's autograd."""

from collections.abc import Mapping
from typing import Any

import jax

from flopwatt.backends.jax.layout import Order
from flopwatt.backends.jax.mesh import AXIS
from flopwatt.graph import training
from flopwatt.graph.ir import Graph, Tensor
from flopwatt.graph.program import Step, as_outputs


def differentiated(graph: Graph, forward: Step) -> Step:
    """It returns the outputs too, or XLA would drop the work that only they need."""
    count, trained = len(graph.sources), set(training.trained(graph))
    leaves = [index for index, source in enumerate(graph.sources) if source in trained]
    roots = [graph.outputs.index(tensor) for tensor in training.seeded(graph)]

    def step(*operands: Any) -> tuple[Any, ...]:
        def of_leaves(*values: Any) -> tuple[list[Any], tuple[Any, ...]]:
            sources = dict(enumerate(operands[:count])) | dict(zip(leaves, values, strict=True))
            outputs = as_outputs(forward(*sources.values()))
            return [outputs[root] for root in roots], outputs

        _, pull_back, outputs = jax.vjp(of_leaves, *(operands[i] for i in leaves), has_aux=True)
        return (*outputs, *pull_back(list(operands[count:])))

    return step


def averaged(graph: Graph, step: Step) -> Step:
    """One rank's step, which ends with the mean of all the ranks' gradients."""
    count = len(graph.outputs)

    def together(*operands: Any) -> tuple[Any, ...]:
        results = step(*operands)
        return (*results[:count], *jax.lax.pmean(results[count:], AXIS))  # type: ignore[no-untyped-call]

    return together


def with_cotangent_orders(graph: Graph, orders: Mapping[Tensor, Order]) -> dict[Tensor, Order]:
    """A cotangent is laid out like its output."""
    pairs = zip(training.cotangents(graph), training.seeded(graph), strict=True)
    return {**orders, **{source.tensor: orders[output] for source, output in pairs}}
