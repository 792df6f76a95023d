"""The `transfer` workload. Arrays are immutable, so each copy fills a buffer from a pool."""

from collections import deque
from typing import Any

import jax
import numpy as np
from jax.sharding import SingleDeviceSharding

from flopwatt.backends.base import Prepared, TransferJob, Unsupported
from flopwatt.backends.jax import devices
from flopwatt.schema.precision import UNSTATED
from flopwatt.schema.result import Ran

# With one copy queued behind another, the link is never idle.
_IN_FLIGHT = 2


def prepare(job: TransferJob) -> Prepared:
    place = devices.locate(job.device)
    on_device = SingleDeviceSharding(place.handle)
    source: Any
    if job.to_device:
        target = on_device
        source = _put(job.data, _on_host(job, place.handle)) if job.pinned else job.data
    else:
        target, source = _on_host(job, place.handle), _put(job.data, on_device)
    _put(source, target)
    queued: deque[Any] = deque()

    def run() -> Any:
        if len(queued) >= _IN_FLIGHT:
            queued.popleft().block_until_ready()
        queued.append(jax.device_put(source, target, may_alias=False))
        return queued[-1]

    def wait(_: object) -> None:
        # Copies that JAX stages on several threads may end in any order.
        while queued:
            queued.popleft().block_until_ready()

    def inspect() -> Ran:
        (holder,) = (_put(source, target) if job.to_device else source).devices()
        return Ran(precision=UNSTATED, device=place.name(holder))

    return Prepared(run=run, wait=wait, fetch=lambda copy: [np.asarray(copy)], inspect=inspect)


def _on_host(job: TransferJob, handle: Any) -> SingleDeviceSharding:
    kind = "pinned_host" if job.pinned else "unpinned_host"
    if kind in {memory.kind for memory in handle.addressable_memories()}:
        return SingleDeviceSharding(handle, memory_kind=kind)
    if job.pinned:
        raise Unsupported(f"JAX offers no pinned memory for {job.device.slot}")
    raise Unsupported("JAX copies an array to pageable memory only once, and then keeps that copy")


def _put(array: Any, where: SingleDeviceSharding) -> Any:
    """A finished copy, read back to lie in that kind of memory."""
    copy = jax.device_put(array, where, may_alias=False).block_until_ready()
    if (kind := copy.sharding.memory_kind) != where.memory_kind:
        raise Unsupported(f"JAX put the data in {kind} memory, not in {where.memory_kind}")
    return copy
