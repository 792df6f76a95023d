"""A training step on one of several ranks, through DistributedDataParallel at its defaults."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from flopwatt.backends.torch.lowering import lower
from flopwatt.backends.torch.training import Compiler, borrowed, laid_out_cotangents
from flopwatt.graph import training
from flopwatt.graph.ir import Graph, Tensor
from flopwatt.graph.program import Step, as_outputs


class _Model(torch.nn.Module):
    """Shows DDP the weights. They still reach the program as its operands, as on one device."""

    def __init__(self, program: Step, weights: list[torch.Tensor], compiler: Compiler | None):
        super().__init__()
        self.weights = torch.nn.ParameterList(weights)
        self._program, self._compiler = program, compiler

    def forward(self, *operands: torch.Tensor) -> Any:
        # Only inside DDP's call does the compiler cut the graph at each bucket, so that one
        # bucket's reduction can overlap the rest of the backward pass.
        if self._compiler is not None:
            self._program, self._compiler = self._compiler(self._program, operands), None
        return self._program(*operands)


def bind(
    graph: Graph, values: Mapping[Tensor, torch.Tensor], compiler: Compiler | None
) -> tuple[partial[Any], Callable[[], Any]]:
    """The step, and this rank's forward pass uncompiled. Every rank must call it."""
    forward, operands = lower(graph, values, for_compiler=True)
    leaves = [index for index, source in enumerate(graph.sources) if source.weight]
    for index in leaves:
        operands[index] = torch.nn.Parameter(operands[index])
    weights = [operands[index] for index in leaves]
    roots = [graph.outputs.index(tensor) for tensor in training.seeded(graph)]
    with torch.enable_grad():
        model = DistributedDataParallel(_Model(forward, weights, compiler))
        outputs = as_outputs(model(*operands))
    # This also compiles the backward pass.
    spent = laid_out_cotangents(graph, values, outputs)
    torch.autograd.backward([outputs[root] for root in roots], spent)
    # DDP writes the mean into each gradient, and so into a cotangent that it only views.
    for index in borrowed([weight.grad for weight in weights], spent):
        weights[index].register_hook(torch.clone)
    views, count = borrowed(outputs, operands), len(operands)

    def step(*given: torch.Tensor) -> list[torch.Tensor]:
        # As an optimiser's `zero_grad` does.
        for weight in weights:
            weight.grad = None
        with torch.enable_grad():
            outputs = as_outputs(model(*given[:count]))
        torch.autograd.backward([outputs[root] for root in roots], given[count:])
        results = [output.detach() for output in outputs]
        for index in views:
            results[index] = results[index].clone()
        return results + [weight.grad for weight in weights]

    arriving = laid_out_cotangents(graph, values, outputs)
    return partial(step, *operands, *arriving), partial(forward, *operands)
