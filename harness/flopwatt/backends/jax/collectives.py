"""The collectives, each as the one primitive of `jax.lax` that does it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from flopwatt.backends.base import Prepared, Unsupported
from flopwatt.backends.jax import calls, exchange, group, hlo, mesh
from flopwatt.backends.jax.mesh import AXIS, RankMesh
from flopwatt.backends.jax.program import overwriting, width
from flopwatt.backends.ranks import CollectiveJob
from flopwatt.graph.data import Array
from flopwatt.schema.precision import BITS


def _to_next(x: jax.Array) -> Any:
    ranks = lax.axis_size(AXIS)
    return lax.ppermute(x, AXIS, [(rank, (rank + 1) % ranks) for rank in range(ranks)])  # type: ignore[no-untyped-call]


def _broadcast_by_sends(x: jax.Array) -> jax.Array:
    """In each step, every rank that has the data sends it to one that has not."""
    ranks, have = lax.axis_size(AXIS), 1
    while have < ranks:
        pairs = [(rank, rank + have) for rank in range(min(have, ranks - have))]
        received = lax.ppermute(x, AXIS, pairs)  # type: ignore[no-untyped-call]
        x = lax.select(lax.axis_index(AXIS) < have, x, received)
        have *= 2
    return x


# What each rank does, and the instruction that XLA should make of it.
OPERATIONS: dict[str, tuple[Callable[[jax.Array], Any], str]] = {
    "all_reduce": (partial(lax.psum, axis_name=AXIS), "all-reduce"),
    "all_gather": (partial(lax.all_gather, axis_name=AXIS, tiled=True), "all-gather"),
    "reduce_scatter": (partial(lax.psum_scatter, axis_name=AXIS, tiled=True), "reduce-scatter"),
    "all_to_all": (
        partial(lax.all_to_all, axis_name=AXIS, split_axis=0, concat_axis=0, tiled=True),
        "all-to-all",
    ),
    # It would take a bare name for a sequence of letters.
    "broadcast": (partial(lax.pbroadcast, axis_name=(AXIS,), source=0), "collective-broadcast"),
    "send_recv": (_to_next, "collective-permute"),
}
_SUMS = ("all_reduce", "reduce_scatter")


def prepare(job: CollectiveJob) -> Prepared:
    if job.operation not in OPERATIONS:
        raise Unsupported(f"JAX has no collective {job.operation}")
    ranks = group.mesh_of(job.device, job.peers)
    function, instruction = OPERATIONS[job.operation]
    # JAX has its broadcast only for GPUs.
    if job.operation == "broadcast" and ranks.handles[0].platform != "gpu":
        function = _broadcast_by_sends
    inputs = [_as_sent(array, job, ranks) for array in job.inputs]
    # An accelerator's all-reduce works in place: to keep the input, XLA would copy it in each call.
    bind = _in_place if job.operation == "all_reduce" and ranks.kind != "cpu" else _into_buffer
    with width(job.precision):
        compiled, fresh, operands = bind(ranks, ranks.spread(function), inputs)
        received = [fresh()]
    found = hlo.collectives(compiled.as_text() or "")
    for name, bits in found:
        if bits != BITS[job.precision]:
            raise Unsupported(
                f"on this device, XLA's {name} would send {job.precision} as {bits} bits, "
                "and so move other bytes than are counted"
            )
    dtype, precision = job.inputs[0].dtype, job.precision

    def fetch(latest: list[jax.Array]) -> list[Array]:
        # NumPy would share the memory, which JAX then could not write again.
        with width(precision):
            return [part.view(dtype) for part in mesh.fetch(latest[0].copy())]

    def refill() -> None:
        with width(precision):
            received[:] = [fresh()]

    run = calls.recycling(compiled, received, operands)
    call = exchange.prepared(ranks, compiled, run, calls.wait_for_all, fetch, precision)
    call = replace(call, refill=refill)
    if others := sorted({name for name, _ in found} - {instruction}):
        warning = (
            f"other-collective: JAX did this {job.operation} with {' and '.join(others)} in place "
            f"of {instruction}; a library's own {job.operation} may be faster over the same link"
        )
        return replace(call, warnings=(*call.warnings, warning))
    return call


class _Exchange(NamedTuple):
    """A program that takes an array to overwrite, and then its operands."""

    compiled: jax.stages.Compiled
    # Makes that array as a checked call must find it.
    fresh: Callable[[], jax.Array]
    operands: Sequence[jax.Array]


def _into_buffer(ranks: RankMesh, whole: Callable[..., Any], inputs: Sequence[Array]) -> _Exchange:
    sent = ranks.put(inputs)
    output = jax.eval_shape(whole, sent).update(sharding=sent.sharding)
    compiled = overwriting(whole).lower(output, sent).compile()
    return _Exchange(compiled, partial(ranks.zeros, output), [sent])


def _in_place(ranks: RankMesh, whole: Callable[..., Any], inputs: Sequence[Array]) -> _Exchange:
    jitted = jax.jit(lambda sent: [whole(sent)], donate_argnums=0)
    return _Exchange(jitted.lower(ranks.like(inputs[0])).compile(), partial(ranks.put, inputs), [])


def _as_sent(array: Array, job: CollectiveJob, ranks: RankMesh) -> Array:
    """On a CPU, XLA widens bf16 even to move it. The same bits as integers stay as they are."""
    only_moved = job.operation not in _SUMS
    if only_moved and (ranks.kind, job.precision) == ("cpu", "bf16"):
        return array.view(np.uint16)
    return array
