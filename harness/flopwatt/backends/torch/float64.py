"""A training step in float64, for the reference: plain calls and plain layouts, on the CPU."""

from collections.abc import Mapping

import numpy as np
import torch

from flopwatt.backends.torch.ops import OPS
from flopwatt.backends.torch.settings import TorchSwitches
from flopwatt.graph import training
from flopwatt.graph.data import Array
from flopwatt.graph.ir import Graph, Tensor
from flopwatt.graph.program import as_outputs, straight_line


def step(graph: Graph, data: Mapping[Tensor, Array], threads: int) -> list[Array]:
    TorchSwitches(kind="cpu", threads=threads, tf32=False, attention=None).apply()
    cpu = torch.device("cpu")
    program = straight_line(graph, lambda node: OPS[node.op](node, torch.float64, cpu))
    values = {tensor: torch.from_numpy(array.astype(np.float64)) for tensor, array in data.items()}
    leaves = [values[source.tensor].requires_grad_() for source in training.trained(graph)]
    with torch.enable_grad():
        outputs = as_outputs(program(*(values[source.tensor] for source in graph.sources)))
    roots = [outputs[graph.outputs.index(tensor)] for tensor in training.seeded(graph)]
    arriving = [values[source.tensor] for source in training.cotangents(graph)]
    gradients = torch.autograd.grad(roots, leaves, arriving)
    return [result.detach().numpy() for result in (*outputs, *gradients)]
