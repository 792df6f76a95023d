"""The `transfer` workload: copies between two buffers that are allocated once."""

from functools import partial

import torch

from flopwatt.backends.base import Prepared, TransferJob, Unsupported
from flopwatt.backends.torch import profiling
from flopwatt.backends.torch.place import select
from flopwatt.backends.torch.transfer import download, upload
from flopwatt.graph.data import Array, aligned_copy
from flopwatt.schema.precision import UNSTATED
from flopwatt.schema.result import Ran


def prepare(job: TransferJob) -> Prepared:
    place = select(job.device)
    discrete = place.native.type in ("cuda", "xpu")
    if job.pinned and not discrete:
        raise Unsupported(f"torch offers no pinned memory for {job.device.slot}")
    host = torch.from_numpy(aligned_copy(job.data))
    if job.pinned:
        host = host.pin_memory()
    if discrete and host.is_pinned() != job.pinned:
        raise Unsupported(f"the host's buffer is {'not ' if job.pinned else ''}pinned")
    there = upload(job.data, place.native)
    source, destination = (host, there) if job.to_device else (there, host)

    def clear() -> None:
        """Erase the destination, so that an earlier copy's bytes cannot pass the check."""
        destination.zero_()
        place.api.synchronize()

    def fetch(_: object) -> list[Array]:
        arrived = download(destination)
        clear()
        return [arrived]

    clear()
    return Prepared(
        run=partial(destination.copy_, source, non_blocking=True),
        wait=place.waiter(),
        fetch=fetch,
        inspect=lambda: Ran(precision=UNSTATED, device=place.name_of(there.device)),
        profile=partial(profiling.profile, place) if discrete else None,
        device_bytes=lambda: there.nbytes,
    )
