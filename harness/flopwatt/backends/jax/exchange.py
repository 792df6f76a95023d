"""A compiled program that spans several ranks: how to call it, and what it exchanges over what."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

from flopwatt.backends import nccl
from flopwatt.backends.base import Prepared, Unsupported
from flopwatt.backends.jax import cpu, group, hlo
from flopwatt.backends.jax.calls import Run, Wait
from flopwatt.backends.jax.devices import CARDS
from flopwatt.backends.jax.mesh import RankMesh
from flopwatt.backends.jax.program import bytes_held
from flopwatt.graph.data import Array
from flopwatt.graph.program import as_outputs
from flopwatt.schema.result import Ran


def prepared(
    ranks: RankMesh,
    compiled: jax.stages.Compiled,
    start: Run,
    wait: Wait,
    fetch: Callable[[Any], Sequence[Array]],
    precision: str,
    *,
    emulated: bool = False,
) -> Prepared:
    found = dict.fromkeys(name for name, _ in hlo.collectives(compiled.as_text() or ""))
    if not found and len(ranks.handles) > 1:
        raise Unsupported("the program that XLA compiled shows no exchange between the ranks")
    on_cpu = ranks.kind == "cpu"
    run = group.counted(start) if ranks.spans_processes else start
    if on_cpu:
        run = partial(_run_and_wait, run, wait)
    # Where the fetched outputs lay.
    seen: set[str] = set()

    def fetch_and_locate(outputs: Any) -> Sequence[Array]:
        seen.update(map(ranks.where, as_outputs(outputs)))
        return fetch(outputs)

    def inspect() -> Ran:
        if not seen:
            fetch_and_locate(run())
        carrier = ranks.carrier()
        return Ran(
            precision=precision,
            emulated=emulated,
            device=", ".join(sorted(seen)),
            threads=cpu.threads() if on_cpu else None,
            kernels=tuple(found),
            placement_unproved=ranks.places[0].is_plugin,
            library=carrier.library,
            link=carrier.link,
        )

    return Prepared(
        run=run,
        wait=None if on_cpu else wait,
        fetch=fetch_and_locate,
        inspect=inspect,
        device_bytes=None if on_cpu else partial(bytes_held, compiled),
        warnings=nccl.tuning_warnings(os.environ) if ranks.kind in CARDS else (),
    )


def _run_and_wait(run: Run, wait: Wait) -> Any:
    """On a CPU, queued calls deadlock: later ones take the threads that an earlier one needs."""
    wait(outputs := run())
    return outputs
