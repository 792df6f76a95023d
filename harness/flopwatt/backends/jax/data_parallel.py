"""A training step that several ranks take together."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import jax

from flopwatt.backends.base import Job, Prepared
from flopwatt.backends.jax import exchange, group, mesh, readback
from flopwatt.backends.jax.calls import QueueLimit, wait_for_all
from flopwatt.backends.jax.program import build, host_operands
from flopwatt.backends.ranks import DataParallel
from flopwatt.graph.data import Array


def prepare(job: Job, parallel: DataParallel) -> Prepared:
    ranks = group.mesh_of(job.device, parallel.peers)
    place = ranks.places[0]
    program = build(job, place)
    by_rank = [host_operands(replace(job, data=data), program.orders) for data in parallel.data]
    operands = [ranks.put(own) for own in zip(*by_rank, strict=True)]
    plain = program.output_restorer(job)

    def fetch(results: Sequence[jax.Array]) -> list[Array]:
        each = zip(*map(mesh.fetch, results), strict=True)
        return [*chain.from_iterable(map(plain, each))]

    compiled = program.compiled
    all_bytes = sum(output.size * output.dtype.itemsize for output in compiled.out_info)
    queue = QueueLimit(wait_for_all, all_bytes // len(ranks.handles), job.device.memory_bytes)
    run = queue.limit(partial(compiled, *operands))
    precision, emulated = readback.read(job.precision, program, place)
    return exchange.prepared(ranks, compiled, run, queue.wait, fetch, precision, emulated=emulated)
