"""Makes a case of `transfer` ready to measure. Only workers import this."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from flopwatt.backends.base import Backend, Prepared, TransferBackend, TransferJob, Unsupported
from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.measure.proof import Proof
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.setup import Ready
from flopwatt.forms.transfer.form import MIB, TO_DEVICE
from flopwatt.graph.data import Array, aligned_empty


def ready(item: Item, backend: Backend) -> Ready:
    case, device = item.case, item.target.device
    peak = HostPeak()
    job = TransferJob(
        data=_payload(int(case.params["mib"])),
        device=device,
        to_device=case.params["direction"] == TO_DEVICE,
        pinned=bool(case.params["pinned"]),
    )

    def prepare() -> Iterator[Prepared]:
        if not isinstance(backend, TransferBackend):
            raise Unsupported(f"{item.target.backend} has no `transfer` method")
        yield backend.transfer(job)

    error = partial(_unchanged, job.data)
    proof = Proof(device=device.slot, precision=case.precision, error=error, tolerance=0.0)
    return Ready(prepare, proof, peak)


def _unchanged(sent: Array, outputs: Sequence[Array]) -> float:
    (arrived,) = outputs
    if arrived.shape != sent.shape:
        raise ValueError(f"{arrived.size:,} of {sent.size:,} bytes arrived")
    if changed := np.count_nonzero(arrived != sent):
        raise ValueError(f"{changed:,} of {sent.size:,} bytes differ from those that were sent")
    return 0.0


def _payload(mib: int) -> Array:
    """Seeded bytes, which no link can compress."""
    data = aligned_empty((mib, MIB), np.dtype(np.uint8))
    for index, row in enumerate(data):
        row[:] = np.random.PCG64(index).random_raw(MIB // 8).view(np.uint8)
    return data.reshape(-1)
