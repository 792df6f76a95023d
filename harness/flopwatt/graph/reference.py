"""The float64 result that every backend's outputs are compared with."""

import io
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from flopwatt.graph.data import Array
from flopwatt.graph.float64 import OPS
from flopwatt.graph.ir import Graph, Shape, Tensor
from flopwatt.graph.sampling import MAX_COST, MAX_VALUES, choose
from flopwatt.graph.selection import Selection, parts, take

# All of the exponent's bits, which only infinities and NaNs set. NumPy's own test of a 16-bit
# float converts each element and is several times slower.
_EXPONENT = {"float16": 0x7C00, "bfloat16": 0x7F80}
_CHUNK = 2**18


@dataclass(frozen=True, eq=False)
class Expected:
    """The true values of one output, or of a sample of it."""

    shape: Shape
    selection: Selection
    values: Array

    def error(self, output: Array) -> float:
        if not _finite(output):
            return math.inf
        difference = take(output, self.selection).astype(np.float64) - self.values
        distance, norm = _norm(difference), _norm(self.values)
        if distance == 0:
            return 0.0
        return distance / norm if 0 < norm < math.inf else math.inf

    def cosine(self, output: Array) -> float:
        values = take(output, self.selection).astype(np.float64)
        lengths = _norm(values) * _norm(self.values)
        return min(1.0, float((values * self.values).sum()) / lengths) if lengths else 0.0


@dataclass(frozen=True, eq=False)
class Reference:
    """What a case's outputs should be."""

    outputs: tuple[Expected, ...]

    def error(self, outputs: Sequence[Array]) -> float:
        """The worst relative L2 error; infinite if any element, sampled or not, is not finite.

        Raises `ValueError` if the outputs differ from the graph's in number or shape.
        """
        if len(outputs) != len(self.outputs):
            raise ValueError(f"expected {len(self.outputs)} output(s), but got {len(outputs)}")
        pairs = list(zip(self.outputs, map(np.asarray, outputs), strict=True))
        for index, (expected, output) in enumerate(pairs):
            if output.shape != expected.shape:
                raise ValueError(
                    f"output {index} has the shape {output.shape}, not {expected.shape}"
                )
            if not np.can_cast(output.dtype, np.float64, "same_kind"):
                raise ValueError(f"output {index} holds {output.dtype}, not real numbers")
        return max(expected.error(output) for expected, output in pairs)

    def cosine(self, outputs: Sequence[Array]) -> float:
        """The lowest of any output, for outputs that `error` accepts."""
        pairs = zip(self.outputs, map(np.asarray, outputs), strict=True)
        return min(expected.cosine(output) for expected, output in pairs)

    def to_bytes(self) -> bytes:
        """A series of `.npy` arrays. An empty list of indices stands for a whole axis."""
        arrays = []
        for output in self.outputs:
            indices = [np.empty(0, np.int64) if kept is None else kept for kept in output.selection]
            arrays += [np.array(output.shape), *indices, output.values]
        stream = io.BytesIO()
        for array in (np.array(len(self.outputs)), *arrays):
            np.save(stream, array, allow_pickle=False)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        stream = io.BytesIO(data)

        def read() -> Array:
            array: Array = np.load(stream, allow_pickle=False)
            return array

        outputs = []
        for _ in range(int(read())):
            shape = tuple(int(length) for length in read())
            selection = tuple(kept if (kept := read()).size else None for _ in shape)
            outputs.append(Expected(shape, selection, read()))
        return cls(tuple(outputs))


def reference(
    graph: Graph,
    data: Mapping[Tensor, Array],
    *,
    max_cost: int = MAX_COST,
    max_values: int = MAX_VALUES,
    observe: Callable[[Tensor, Array], None] = lambda tensor, values: None,
    in_blocks: Mapping[Tensor, Callable[[], Iterable[Array]]] | None = None,
) -> Reference:
    """Evaluate the graph in float64: whole within the limits, else on a seeded sample.

    `in_blocks` gives the weights of `linear` ops that `data` lacks, each as blocks of its rows.
    """
    wanted = choose(graph, max_cost, max_values)
    last_use = {tensor: node.output for node in graph.nodes for tensor in node.inputs}
    values = dict(data)
    held: dict[Tensor, Selection] = {}
    for part in parts(graph, wanted):
        node = part.node
        operands = (
            take(values[tensor], selection, held.get(tensor)).astype(np.float64, copy=False)
            for tensor, selection in zip(node.inputs, part.inputs, strict=True)
            if tensor in values
        )
        if in_blocks and node.op == "linear" and node.inputs[1] in in_blocks:
            x, *bias = operands
            product = linear_in_blocks(x, in_blocks[node.inputs[1]](), part.output[-1])
            values[node.output] = product + bias[0] if bias else product
        else:
            values[node.output] = OPS[node.op](*operands, **part.attrs)
        held[node.output] = part.output
        observe(node.output, values[node.output])
        for tensor in set(node.inputs):
            if last_use[tensor] == node.output and tensor not in wanted:
                values.pop(tensor, None)
    return Reference(
        tuple(
            Expected(t.shape, wanted[t], np.ascontiguousarray(take(values[t], wanted[t], held[t])))
            for t in graph.outputs
        )
    )


def linear_in_blocks(x: Array, blocks: Iterable[Array], rows: Array | None = None) -> Array:
    """`x` times a weight that comes in blocks of rows, of which only `rows` count if given."""
    flat, start = x.reshape(-1, x.shape[-1]), 0
    products = []
    for block in blocks:
        stop = start + len(block)
        kept = block if rows is None else block[rows[(start <= rows) & (rows < stop)] - start]
        products.append(OPS["linear"](flat, kept.astype(np.float64)))
        start = stop
    return np.concatenate(products, -1).reshape(*x.shape[:-1], -1)


def _norm(x: Array) -> float:
    # Not through BLAS, whose threads would spin on into the timing that follows a check.
    return math.sqrt(np.square(x).sum())


def _finite(output: Array) -> bool:
    flat = output.ravel(order="K")
    chunks = (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))
    if (exponent := _EXPONENT.get(flat.dtype.name)) is None:
        return all(np.isfinite(chunk).all() for chunk in chunks)
    return all((chunk.view(np.uint16) & exponent).max() < exponent for chunk in chunks)
