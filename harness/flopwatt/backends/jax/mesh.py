"""The devices of a case's ranks as one mesh, and the arrays and programs that span it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from flopwatt.backends import nccl
from flopwatt.backends.base import Device
from flopwatt.backends.jax import carriers, devices
from flopwatt.backends.jax.calls import wait_for_all
from flopwatt.backends.jax.carriers import Carrier
from flopwatt.backends.jax.devices import JaxDevice
from flopwatt.graph.data import Array

AXIS = "ranks"
_SPLIT = PartitionSpec(AXIS)  # type: ignore[no-untyped-call]


@dataclass(frozen=True, kw_only=True)
class RankMesh:
    """A global array is the ranks' own arrays, joined along their first axis."""

    # A group, or one rank's own device where the ranks are processes.
    device: Device
    # Those of the ranks that this process drives.
    places: Sequence[JaxDevice]
    # Every rank's, in order.
    handles: Sequence[Any]
    # Known once the ranks have exchanged something.
    carrier: Callable[[], Carrier]

    @property
    def kind(self) -> str:
        return self.places[0].kind

    @property
    def spans_processes(self) -> bool:
        return len(self.handles) > len(self.places)

    @cached_property
    def _sharding(self) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.handles), (AXIS,)), _SPLIT)

    def spread(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of global arrays, from what each rank does with its own."""
        mesh = self._sharding.mesh
        # Checking would have JAX add sums of its own to gradients.
        return jax.shard_map(
            function, mesh=mesh, in_specs=_SPLIT, out_specs=_SPLIT, check_vma=False
        )

    def like(self, own: Array) -> jax.ShapeDtypeStruct:
        """The global array's type, given one rank's part."""
        shape = (len(self.handles) * len(own), *own.shape[1:])
        return jax.ShapeDtypeStruct(shape, own.dtype, sharding=self._sharding)  # type: ignore[no-untyped-call]

    def zeros(self, whole: jax.ShapeDtypeStruct) -> jax.Array:
        return jax.numpy.zeros(whole.shape, whole.dtype, device=self._sharding)

    def put(self, own: Sequence[Array]) -> jax.Array:
        """Takes a part for each of `places`, and returns once they are there."""
        parts = [jax.device_put(a, p.handle) for a, p in zip(own, self.places, strict=True)]
        shape = self.like(own[0]).shape
        wait_for_all(parts)
        return jax.make_array_from_single_device_arrays(shape, self._sharding, parts)

    def where(self, whole: jax.Array) -> str:
        """For `Ran.device`: the slot only if each part lies on its rank's device."""
        holders = [part.device for part in _parts(whole)]
        if holders == [place.handle for place in self.places]:
            return self.device.slot
        return ", ".join(map(self.places[0].name, holders))


def fetch(whole: jax.Array) -> list[Array]:
    """The parts that this process holds, in the order of their ranks."""
    return [np.asarray(part.data) for part in _parts(whole)]


def _parts(whole: jax.Array) -> list[Any]:
    return sorted(whole.addressable_shards, key=lambda part: part.index[0].start or 0)


def in_this_process(device: Device) -> RankMesh:
    members = device.members or (device,)
    if device.kind in devices.CARDS:
        nccl.keep_on_loopback(os.environ)
    carriers.watch(device.kind)
    on_cpu = device.kind == "cpu"
    places = _host_devices(len(members)) if on_cpu else [*map(devices.locate, members)]
    handles = [place.handle for place in places]
    carrier = partial(carriers.within_process, device.kind, handles)
    return RankMesh(device=device, places=places, handles=handles, carrier=carrier)


def _host_devices(count: int) -> list[JaxDevice]:
    """JAX splits the CPU once, when it starts. So a worker serves groups of one size."""
    try:
        jax.config.update("jax_num_cpu_devices", count)  # type: ignore[no-untyped-call]
    except RuntimeError:
        if (had := len(jax.local_devices(backend="cpu"))) < count:
            raise RuntimeError(f"JAX has started with {had} of {count} host devices") from None
    handles = jax.local_devices(backend="cpu")[:count]
    names = {handle: f"host device {handle.id}" for handle in handles}
    return [JaxDevice(kind="cpu", handle=handle, names=names) for handle in handles]
