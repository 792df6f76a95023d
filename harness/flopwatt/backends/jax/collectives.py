"""The collectives, each as the one primitive of `jax.lax` that does it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from flopwatt.backends.base import Prepared, Unsupported
from flopwatt.backends.jax import exchange, group, mesh
from flopwatt.backends.jax.mesh import AXIS, RankMesh
from flopwatt.backends.jax.program import bytes_held, width
from flopwatt.backends.ranks import CollectiveJob
from flopwatt.graph.data import Array
from flopwatt.schema.result import Ran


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
    "broadcast": (partial(lax.pbroadcast, axis_name=AXIS, source=0), "collective-broadcast"),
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
    found = exchange.instructions(ranks, compiled, job.precision)
    run, wait = exchange.calls(ranks, compiled, [sent])
    ran_on = ""

    def fetch(received: jax.Array) -> list[Array]:
        nonlocal ran_on
        ran_on = ranks.where(received)
        return [part.view(job.inputs[0].dtype) for part in mesh.fetch(received)]

    def inspect() -> Ran:
        if not ran_on:
            fetch(run())
        ran = Ran(precision=job.precision, device=ran_on, kernels=found)
        return exchange.described(ran, ranks)

    return Prepared(
        run=run,
        wait=wait,
        fetch=fetch,
        inspect=inspect,
        profile=exchange.profiler(ranks),
        device_bytes=None if ranks.kind == "cpu" else partial(bytes_held, compiled),
        warnings=_substitution(job.operation, instruction, found),
    )


def _as_sent(array: Array, job: CollectiveJob, ranks: RankMesh) -> Array:
    """On a CPU, XLA widens bf16 even to move it. The same bits as integers stay as they are."""
    only_moved = job.operation not in _SUMS
    if only_moved and (ranks.kind, job.precision) == ("cpu", "bf16"):
        return array.view(np.uint16)
    return array


def _substitution(operation: str, instruction: str, found: tuple[str, ...]) -> tuple[str, ...]:
    if set(found) <= {instruction}:
        return ()
    return (
        f"other-collective: JAX does this {operation} with {' and '.join(found)}, not with "
        f"{instruction}; a library's own {operation} may be faster over the same link",
    )
