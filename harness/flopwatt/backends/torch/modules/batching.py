"""Frees the batch of a program that was exported for one size, and proves that this holds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node

from flopwatt.backends.errors import first_line
from flopwatt.backends.torch.modules.model import Model
from flopwatt.backends.torch.modules.reference import in_float64
from flopwatt.graph.data import Array

aten = torch.ops.aten
_RESHAPES = (aten.view, aten.reshape, aten._unsafe_view)
# Ops that make a tensor of a given shape, with the place of that argument.
_MAKERS = {aten.expand: 1, aten.new_zeros: 1, aten.new_ones: 1, aten.new_full: 1}
_MAKERS |= {aten.zeros: 0, aten.ones: 0, aten.full: 0}
# Sums in another order differ by 1e-15 in float64, and by 1e-6 in a step that stays in fp32.
_ROUNDING = 1e-5
# Batches for the proof. Two could hide a swap of the batch with an axis of that size.
_LAPS = 3


def free_batch(model: Model, name: str) -> None:
    """Rewrite each shape that starts with the examples' batch, to follow that of input `name`."""
    assert isinstance(model.module, GraphModule)
    graph, batch = model.module.graph, len(model.examples[name])
    inputs = graph.find_nodes(op="placeholder")
    with graph.inserting_after(inputs[-1]):
        [batched] = (node for node in inputs if node.target == name)
        size = graph.call_function(aten.sym_size.int, (batched, 0))
    for node in list(graph.nodes):
        op: Any = getattr(node.target, "overloadpacket", None)
        place = 1 if op in _RESHAPES else _MAKERS.get(op)
        shape = None if place is None else node.args[place]
        if place is None or not (isinstance(shape, list | tuple) and shape):
            continue
        first, *rest = shape
        if op in _RESHAPES:
            # With a batch of 1 a transposed tensor is contiguous, so the trace may lack a copy.
            node.target = aten.reshape.default
        if op in _RESHAPES and -1 not in shape and all(isinstance(n, int) for n in shape):
            # `nn.MultiheadAttention` puts the batch second, at times folded with the heads.
            before = tuple(node.all_input_nodes[0].meta["val"].shape[:2])
            second = (
                first != batch and len(rest) > 1 and (rest[0] == batch or before == (first, batch))
            )
            node.update_arg(place, [first, -1, *rest[1:]] if second else [-1, *rest])
        elif first == batch:
            if op in _RESHAPES:
                with graph.inserting_before(node):
                    own: Node = graph.call_function(aten.sym_size.int, (node.args[0], 0))
            node.update_arg(place, [own if op in _RESHAPES else size, *rest])
    model.module.recompile()


def disproof(fixed: Model, freed: Model, inputs: Mapping[str, Array], names: Sequence[str]) -> str:
    """Why `freed` cannot be said to compute, for each item of a batch, what `fixed` does.

    `inputs` fit `fixed`, and `names` are those with a batch. Empty where it can.
    """
    random = np.random.default_rng(0)
    laps = [
        {name: _varied(x, lap, random) if name in names else x for name, x in inputs.items()}
        for lap in range(_LAPS)
    ]
    joined = {**inputs, **{name: np.concatenate([lap[name] for lap in laps]) for name in names}}
    each = in_float64(fixed.copy())
    apart = [each(lap) for lap in laps]
    if all(all(map(np.array_equal, apart[0], other)) for other in apart[1:]):
        return "its example inputs are too uniform to show whether the items stay apart"
    try:
        together = in_float64(freed.copy())(joined)
    except (RuntimeError, IndexError) as error:
        return f"a larger batch fails: {first_line(error).rstrip('.')}"
    for output, *parts in zip(together, *apart, strict=True):
        if any(part.ndim == 0 for part in parts):
            return "an output has no batch"
        expected = np.concatenate(parts).astype(np.float64)
        if output.shape != expected.shape:
            return "an output does not have the batch as its first axis"
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        if not np.allclose(output, expected, rtol=0, atol=_ROUNDING * scale, equal_nan=True):
            return "the items of a larger batch change each other's outputs"
    return ""


def _varied(array: Array, lap: int, random: np.random.Generator) -> Array:
    """Other values that the model takes too: whole numbers may be indices, so they only move."""
    if array.dtype.kind == "f":
        return (array + 0.1 * lap * random.random(array.shape)).astype(array.dtype)
    return np.roll(array, lap, axis=-1)
