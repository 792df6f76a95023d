"""A training step that several ranks take together."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import jax

from flopwatt.backends.base import Job, Prepared
from flopwatt.backends.jax import exchange, group, mesh, readback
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

    precision, emulated = readback.read(job.precision, program, place)
    return exchange.prepared(ranks, program.compiled, operands, fetch, precision, emulated=emulated)
