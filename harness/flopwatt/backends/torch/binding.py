"""Joins a job's work with its data on a device, as a call. The adapter does all the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch

from flopwatt.backends.base import Job
from flopwatt.backends.torch import data_parallel, products, sparse, training
from flopwatt.backends.torch.int4_graphs import Int4Layers
from flopwatt.backends.torch.lowering import lower
from flopwatt.backends.torch.transfer import upload
from flopwatt.graph.data import aligned_copy
from flopwatt.graph.ir import Tensor
from flopwatt.graph.linear_weights import sparse_weights
from flopwatt.graph.program import Step, as_outputs
from flopwatt.graph.training import with_cotangents

Compile = Callable[[Step, Sequence[Any]], Step]


@dataclass(frozen=True, kw_only=True)
class Bound:
    # The call in the case's mode, short of any capture, and the same call uncompiled.
    call: Callable[[], Any]
    plain: Callable[[], Any]
    # Every tensor that it reads, and those of them that a request brings.
    operands: Sequence[torch.Tensor]
    inputs: Sequence[torch.Tensor]
    # The tensors in what it returns.
    outputs: Callable[[Any], Sequence[torch.Tensor]] = as_outputs
    # The type and the device of its weights, where its outputs need not show them.
    computes_in: tuple[torch.dtype, torch.device] | None = None
    # The kernels that prove a model's int8, whose outputs are floats.
    integer_kernels: tuple[str, ...] = ()
    # A graph's int4 weights, which prove their kernel.
    int4: Int4Layers | None = None
    # How many different products of a graph have 2:4 weights.
    sparse_products: int = 0
    # How many of the first outputs repeat bit for bit. None where all do.
    repeating: int | None = None
    # It is a custom kernel, which may use streams of its own, and TF32 whatever the switch says.
    custom: bool = False
    # As in `Prepared`.
    feed: Callable[[], None] | None = None


class Binder(Protocol):
    # It runs a user's code, which a compiler may take in parts.
    own_code: bool
    train: bool

    def bind(self, compile: Compile | None) -> Bound:
        """After the first, each has its own copy of the data."""


class GraphBinder:
    def __init__(self, job: Job, device: torch.device) -> None:
        self.own_code, self.train = job.kernel is not None, job.train
        self._graph, self._kernel, self._precision = job.graph, job.kernel, job.precision
        self._data, self._cold, self._device = job.data, job.cold, device
        self._int4 = Int4Layers(job, device) if job.packed else None
        self._first = True
        self._bind_step = data_parallel.bind if job.parallel else training.bind

    def bind(self, compile: Compile | None) -> Bound:
        graph, data, copy = self._graph, self._data, not self._first
        if copy and self._device.type == "cpu":
            data = {tensor: aligned_copy(value) for tensor, value in data.items()}
        # A call may be held long after its case, and only replicas need the host's data.
        self._first, self._data = False, self._data if self._cold else {}
        sources = (with_cotangents(graph) if self.train else graph).sources
        values: dict[Tensor, Any] = {
            s.tensor: upload(data[s.tensor], self._device) for s in sources if s.tensor in data
        }
        if self._int4:
            values = {**self._int4.narrowed(values), **self._int4.weights(copy=copy)}
        if self.train:
            call, plain = self._bind_step(graph, values, compile)
            # Some kernels sum gradients in no fixed order.
            forward = len(graph.outputs)
            return Bound(call=call, plain=plain, operands=call.args, inputs=(), repeating=forward)
        pruned = {source.tensor for source in sparse_weights(graph)}
        for tensor in pruned:
            values[tensor] = sparse.compress(values[tensor])
        if pruned and graph.is_linear:
            x, weight = (values[tensor] for tensor in graph.nodes[0].inputs)
            return _sparse_layer(x, weight, compile)
        compiles = compile is not None
        if self._kernel:
            program, operands = self._kernel, list(values.values())
        elif self._precision in products.RESULTS:
            program, operands = products.lower(
                graph, values, self._precision, for_compiler=compiles
            )
        else:
            program, operands = lower(graph, values, for_compiler=compiles)
        plain = partial(program, *operands)
        held = zip(graph.sources, operands, strict=True)
        inputs = [operand for source, operand in held if not source.weight]
        return Bound(
            call=partial(compile(program, operands), *operands) if compile else plain,
            plain=plain,
            operands=[operand for operand in operands if isinstance(operand, torch.Tensor)],
            inputs=inputs,
            int4=self._int4,
            sparse_products=len({n.inputs for n in graph.nodes if pruned.intersection(n.inputs)}),
            custom=self.own_code,
            feed=partial(self._int4.feed, inputs) if self._int4 else None,
        )


def _sparse_layer(x: torch.Tensor, compressed: torch.Tensor, compile: Compile | None) -> Bound:
    """The call is the kernel alone. Its padding is made once, and cut off outside the timing."""
    program, operands = sparse.lone_layer(x, compressed)
    plain, m = partial(program, *operands), len(x)
    return Bound(
        call=partial(compile(program, operands), *operands) if compile else plain,
        plain=plain,
        operands=operands,
        inputs=[operands[1].t()[:m]],
        outputs=lambda result: (result[:m],),
        sparse_products=1,
    )
