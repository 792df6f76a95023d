"""The collectives, each as the one primitive of `jax.lax` that does it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from flopwatt.backends.base import Prepared, Unsupported
from flopwatt.backends.jax import exchange, group, hlo, mesh
from flopwatt.backends.jax.mesh import AXIS, RankMesh
from flopwatt.backends.jax.program import width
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
    with width(job.precision):
        compiled = jax.jit(ranks.spread(function)).lower(ranks.like(inputs[0])).compile()
        sent = ranks.put(inputs)
    found = hlo.collectives(compiled.as_text() or "")
    for name, bits in found:
        if bits != BITS[job.precision]:
            raise Unsupported(
                f"on this device, XLA's {name} would send {job.precision} as {bits} bits, "
                "and so move other bytes than are counted"
            )
    dtype = job.inputs[0].dtype

    def fetch(received: jax.Array) -> list[Array]:
        return [part.view(dtype) for part in mesh.fetch(received)]

    call = exchange.prepared(ranks, compiled, [sent], fetch, job.precision)
    if others := sorted({name for name, _ in found} - {instruction}):
        warning = (
            f"other-collective: JAX did this {job.operation} with {' and '.join(others)} in place "
            f"of {instruction}; a library's own {job.operation} may be faster over the same link"
        )
        return replace(call, warnings=(*call.warnings, warning))
    return call


def _as_sent(array: Array, job: CollectiveJob, ranks: RankMesh) -> Array:
    """On a CPU, XLA widens bf16 even to move it. The same bits as integers stay as they are."""
    only_moved = job.operation not in _SUMS
    if only_moved and (ranks.kind, job.precision) == ("cpu", "bf16"):
        return array.view(np.uint16)
    return array
