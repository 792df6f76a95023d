"""The reference and the proof of a graph with int4 weights. Only workers import this.

The check is against the dequantised weights, which a right kernel matches to its rounding. What
quantising loses is the fidelity, and is never judged.
"""

import io
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as altered
from functools import partial
from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace

from flopwatt.backends.base import Prepared
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.timing import call_once
from flopwatt.graph.data import Array
from flopwatt.graph.int4 import generate_int4, unquantised_blocks
from flopwatt.graph.ir import Graph, Tensor
from flopwatt.graph.linear_weights import INT4, int4_weights
from flopwatt.graph.reference import Reference, linear_in_blocks, reference
from flopwatt.graph.work import count
from flopwatt.schema.fidelity import Fidelity
from flopwatt.schema.result import Ran, Status, Work

# A lone `linear` is checked on this many rows of input, for each row of its weight. With one, a
# wrong group of weights often has too little effect to stand out from the rounding.
PROBE_ROWS = 32


@dataclass(frozen=True, eq=False)
class Int4Reference:
    dequantised: Reference
    unquantised: Reference
    # For a lone `linear`: its output for the `_probe_rows` of its input, with every column.
    probe: Array | None

    @classmethod
    def of(cls, graph: Graph, threads: int = 1) -> Self:
        data, packed = generate_int4(graph, threads)
        exact = {tensor: weight.blocks for tensor, weight in packed.items()}
        original = {s.tensor: partial(unquantised_blocks, s) for s in int4_weights(graph)}
        probe = None
        if graph.is_linear:
            (x,), (blocks,) = data.values(), exact.values()
            probe = linear_in_blocks(_probe_rows(x).astype(np.float64), blocks())
        return cls(
            reference(graph, data, in_blocks=exact),
            reference(graph, data, in_blocks=original),
            probe,
        )

    def to_bytes(self) -> bytes:
        probe = io.BytesIO()
        if self.probe is not None:
            np.save(probe, self.probe, allow_pickle=False)
        parts = self.dequantised.to_bytes(), self.unquantised.to_bytes(), probe.getvalue()
        return msgspec.msgpack.encode(parts)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        exact, original, probe = msgspec.msgpack.decode(data, type=list[bytes])
        return cls(
            Reference.from_bytes(exact),
            Reference.from_bytes(original),
            np.load(io.BytesIO(probe), allow_pickle=False) if probe else None,
        )


@dataclass(frozen=True, kw_only=True)
class Int4Proof(Proof):
    """Its tolerance and its work follow what the runtime says that it did."""

    graph: Graph
    reference: Int4Reference
    # For a value of `Ran.activations`.
    tolerance_for: Callable[[str | None], float]
    # A lone `linear`'s input as the job holds it, until the first check has probed with it.
    unprobed: list[Array] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        graph: Graph,
        data: Mapping[Tensor, Array],
        expected: Int4Reference,
        device: str,
        tolerance_for: Callable[[str | None], float],
    ) -> Self:
        return cls(
            device=device,
            precision=INT4,
            error=expected.dequantised.error,
            tolerance=tolerance_for(None),
            graph=graph,
            reference=expected,
            tolerance_for=tolerance_for,
            unprobed=list(data.values()) if graph.is_linear else [],
        )

    def judge(self, ran: Ran, outputs: Sequence[Array]) -> Outcome:
        limit = self.tolerance_for(ran.activations)
        seen = Proof.judge(altered(self, tolerance=limit), ran, outputs)
        if seen.status != Status.OK:
            return seen
        original = self.reference.unquantised
        distance, cosine = original.error(outputs), original.cosine(outputs)
        return replace(
            seen,
            work=work_as_ran(self.graph, ran, np.asarray(outputs[0]).itemsize),
            fidelity=Fidelity(relative_l2=distance, cosine=cosine),
        )

    def check(self, call: Prepared, handle: object, ran: Ran | None = None) -> Outcome:
        seen = super().check(call, handle, ran)
        if seen.status != Status.OK or not self.unprobed:
            return seen
        assert self.reference.probe is not None and seen.tolerance is not None
        if (found := _probe(call, handle, self.unprobed.pop())) is None:
            return seen
        errors = column_errors(found, self.reference.probe)
        if (worst := errors.max()) <= seen.tolerance:
            return seen
        reason = (
            f"the outputs from row {errors.argmax()} of the weight have a relative error of "
            f"{worst:.1e} over {PROBE_ROWS} inputs, and the tolerance is {seen.tolerance:.1e}"
        )
        return replace(seen, status=Status.WRONG, reason=reason, fidelity=None)


def work_as_ran(graph: Graph, ran: Ran, float_bytes: int) -> Work:
    """`float_bytes` is the width of its inputs and outputs. Unknown weights leave bytes null."""
    planned = count(graph, INT4)
    if ran.bits_per_weight is None:
        return replace(planned, bytes=None)
    weights = sum(source.tensor.size for source in int4_weights(graph))
    values = sum(t.size for t in (*(source.tensor for source in graph.sources), *graph.outputs))
    moved = round(weights * ran.bits_per_weight / 8) + (values - weights) * float_bytes
    return replace(planned, bytes=moved)


def column_errors(found: Array, expected: Array) -> Array:
    """Each column's L2 error, relative to its own norm or to the usual one, if that is larger."""
    squares = np.square(expected).sum(0)
    scale = np.maximum(squares, max(squares.mean(), np.finfo(np.float64).tiny))
    errors: Array = np.sqrt(np.square(found - expected).sum(0) / scale)
    return errors


def _inputs(x: Array) -> Iterator[Array]:
    """`x`, and then `x` with its columns shuffled, until there are enough rows."""
    yield x
    for seed in range(1, math.ceil(PROBE_ROWS / len(x))):
        yield x[:, np.random.default_rng(seed).permutation(x.shape[1])]


def _spread(rows: Array) -> Array:
    kept: Array = rows[np.linspace(0, len(rows) - 1, PROBE_ROWS).round().astype(int)]
    return kept


def _probe_rows(x: Array) -> Array:
    return _spread(x if len(x) >= PROBE_ROWS else np.concatenate(list(_inputs(x))))


def _probe(call: Prepared, handle: object, x: Array) -> Array | None:
    """The call's output for the `_probe_rows` of `x`. None if it takes up no other inputs."""
    first = np.asarray(call.fetch(handle)[0])
    if len(x) >= PROBE_ROWS:
        return _spread(first).astype(np.float64)

    def output_for(values: Array) -> Array:
        x[...] = values
        if call.feed is not None:
            call.feed()
        return np.array(call.fetch(call_once(call))[0], np.float64)

    # The job's own input goes last, so that the call is left as it was found.
    outputs = [output_for(values) for values in reversed(list(_inputs(x.copy())))][::-1]
    return None if np.array_equal(outputs[0], outputs[1]) else _spread(np.concatenate(outputs))
