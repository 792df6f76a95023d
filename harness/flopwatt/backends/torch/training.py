"""A forward and a backward pass as one call, through PyTorch's autograd."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from flopwatt.backends.torch.lowering import lower
from flopwatt.graph import training
from flopwatt.graph.ir import Graph, Tensor
from flopwatt.graph.program import Step, as_outputs

# Given a forward pass and its operands, that pass compiled.
Compiler = Callable[[Step, Sequence[torch.Tensor]], Step]


def bind(
    graph: Graph, values: Mapping[Tensor, torch.Tensor], compiler: Compiler | None
) -> tuple[partial[Any], partial[Any]]:
    """The step, and the same step uncompiled. `values` holds the cotangents too."""
    # Autograd takes no in-place op, `out=` buffer or packed weight.
    forward, operands = lower(graph, values, for_compiler=True)
    trained = set(training.trained(graph))
    leaves = [index for index, source in enumerate(graph.sources) if source in trained]
    for index in leaves:
        operands[index] = operands[index].detach().requires_grad_()
    roots = [graph.outputs.index(tensor) for tensor in training.seeded(graph)]
    with torch.enable_grad():
        fast = compiler(forward, operands) if compiler else forward
        outputs = as_outputs(fast(*operands))
    arriving = laid_out_cotangents(graph, values, outputs)
    # This also compiles the backward pass.
    gradients = torch.autograd.grad(
        [outputs[root] for root in roots], [operands[index] for index in leaves], arriving
    )
    returned = (*outputs, *gradients)
    shape = (len(operands), roots, leaves, borrowed(returned, (*operands, *arriving)))
    return (
        partial(_step(fast, *shape), *operands, *arriving),
        partial(_step(forward, *shape), *operands, *arriving),
    )


def laid_out_cotangents(
    graph: Graph, values: Mapping[Tensor, torch.Tensor], outputs: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """Like the outputs, as a loss would give them. Otherwise every call would convert them."""
    pairs = zip(training.seeded(graph), training.cotangents(graph), strict=True)
    return [
        torch.empty_like(outputs[graph.outputs.index(output)]).copy_(values[source.tensor])
        for output, source in pairs
    ]


def borrowed(results: Sequence[torch.Tensor], operands: Sequence[torch.Tensor]) -> list[int]:
    """Which results only view an operand, as the gradient of a sum views its cotangent."""
    # Not by address, which a plugin's storage may not have.
    views = torch._C._is_alias_of  # type: ignore[attr-defined]
    return [i for i, result in enumerate(results) if any(views(result, x) for x in operands)]


def _step(
    forward: Step, sources: int, roots: list[int], leaves: list[int], views: list[int]
) -> Step:
    def step(*operands: torch.Tensor) -> list[torch.Tensor]:
        with torch.enable_grad():
            outputs = as_outputs(forward(*operands[:sources]))
        # Unlike `backward`, this adds nothing to `.grad`.
        gradients = torch.autograd.grad(
            [outputs[i] for i in roots], [operands[i] for i in leaves], operands[sources:]
        )
        results = [output.detach() for output in outputs]
        results += gradients
        # A view moves no data, and so would be timed as free.
        for i in views:
            results[i] = results[i].clone()
        return results

    return step
