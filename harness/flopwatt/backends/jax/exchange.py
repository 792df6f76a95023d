"""A compiled program that spans several ranks: how to call it, and what it exchanges over what."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import jax
import jaxlib.version
from msgspec.structs import replace

from flopwatt.backends.base import NoProfile, Profile, Unsupported
from flopwatt.backends.jax import cpu, group, hlo
from flopwatt.backends.jax.calls import QueueLimit, Run, Wait, waiter
from flopwatt.backends.jax.mesh import RankMesh
from flopwatt.graph.program import as_outputs
from flopwatt.schema.precision import BITS
from flopwatt.schema.result import NO_LINK, Ran

_LIBRARIES = {"cuda": "NCCL", "rocm": "RCCL", "tpu": "libtpu"}


def instructions(ranks: RankMesh, compiled: jax.stages.Compiled, precision: str) -> tuple[str, ...]:
    """The program's kinds of collective. Refuses one that moves other bytes than are counted."""
    found = hlo.collectives(compiled.as_text() or "")
    if not found and len(ranks.handles) > 1:
        raise Unsupported("the program that XLA compiled shows no exchange between the ranks")
    for instruction, bits in found:
        if bits != BITS[precision]:
            raise Unsupported(
                f"XLA's {instruction} on this device would send {precision} in {bits} bits, "
                "which is not the size that was asked for"
            )
    return tuple(dict.fromkeys(instruction for instruction, _ in found))


def calls(
    ranks: RankMesh, compiled: jax.stages.Compiled, operands: Sequence[Any]
) -> tuple[Run, Wait | None]:
    """`Prepared.run` and `Prepared.wait`."""
    shapes = compiled.out_info
    start, wait = partial(compiled, *operands), waiter(several=isinstance(shapes, tuple | list))
    run = group.counted(start) if ranks.spans_processes else start
    if ranks.kind == "cpu":
        # Queued calls deadlock: later ones take the threads that an earlier one's ranks need.
        def run_and_wait() -> Any:
            wait(outputs := run())
            return outputs

        return run_and_wait, None
    whole = sum(shape.size * shape.dtype.itemsize for shape in as_outputs(shapes))
    memory = (ranks.device.members or (ranks.device,))[0].memory_bytes
    queue = QueueLimit(wait, whole // len(ranks.handles), memory)
    return queue.limit(run), queue.wait


def profiler(ranks: RankMesh) -> Callable[[Run, int], Profile] | None:
    def refuse(run: Run, count: int) -> NoReturn:
        raise NoProfile("a rank's device is also busy while it waits for the others")

    return None if ranks.kind == "cpu" else refuse


def described(ran: Ran, ranks: RankMesh) -> Ran:
    """With what carried the data."""
    library = _LIBRARIES.get(ranks.kind, "XLA")
    if len(ranks.handles) == 1:
        # XLA leaves the collective out.
        library = "XLA"
    elif ranks.kind == "cpu" and ranks.spans_processes:
        library = "gloo"
    return replace(
        ran,
        library=f"{library} (jaxlib {jaxlib.version.__version__})",
        link=_link(ranks),
        threads=cpu.threads() if ranks.kind == "cpu" else None,
        placement_unproved=ranks.places[0].is_plugin,
    )


def _link(ranks: RankMesh) -> str | None:
    if len(ranks.handles) == 1 or (ranks.kind == "cpu" and not ranks.spans_processes):
        return NO_LINK
    return None
