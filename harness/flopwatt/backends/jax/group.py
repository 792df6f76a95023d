"""Ranks that are processes, each with one device, as they are under srun or torchrun."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax._src import distributed, xla_bridge
from jaxlib import _jax

from flopwatt.backends import cards, interfaces
from flopwatt.backends.base import Device, Unsupported
from flopwatt.backends.jax import carriers, devices, mesh
from flopwatt.backends.jax.mesh import AXIS, RankMesh
from flopwatt.backends.ranks import Group, Peers
from flopwatt.graph.data import Array

# Of one length on every rank, with room for the names of all the links.
_TEXT = "U256"

_joined: RankMesh | None = None
_begun = 0


def mesh_of(device: Device, peers: Peers | None) -> RankMesh:
    if peers is None:
        return mesh.in_this_process(device)
    if _joined is None:
        raise RuntimeError("this process has joined no group of ranks")
    return _joined


def counted(exchange: Callable[..., Any]) -> Callable[..., Any]:
    """For `Group.begun`."""

    def call(*operands: Any) -> Any:
        global _begun
        _begun += 1
        return exchange(*operands)

    return call


def join(device: Device, peers: Peers) -> Group:
    global _joined
    if device.kind != "cpu" and device.kind not in devices.CARDS:
        raise Unsupported(
            f"JAX gives one process all of a machine's {device.kind} devices, so they cannot be a "
            "process each; run without srun or torchrun to measure those of one machine"
        )
    interfaces.choose(peers, os.environ)
    carriers.watch(device.kind)
    _connect(device, peers)
    handles = sorted(jax.devices(device.kind), key=lambda handle: handle.process_index)
    if len(handles) != peers.count:
        raise RuntimeError(f"JAX found {len(handles)} devices for {peers.count} ranks")
    places = [devices.locate(device)]
    _joined = ranks = RankMesh(device=device, places=places, handles=handles, carrier=lambda: found)
    all_gather = counted(jax.jit(ranks.spread(partial(lax.all_gather, axis_name=AXIS, tiled=True))))

    def gather(own: Array) -> Array:
        # As bytes, since JAX would round float64 to float32 and has no text.
        (everyone,) = mesh.fetch(all_gather(ranks.put([own.view(np.uint8)])))
        return everyone.view(own.dtype)

    def largest(value: float) -> float:
        return float(gather(np.array([value], np.float64)).max())

    # The library connects at its first exchange, which no case should pay for.
    largest(0.0)
    if peers.count == 1:
        found = carriers.within_process(device.kind, handles)
    else:
        found = carriers.between_processes(
            device.kind, lambda text: gather(np.array([text], _TEXT)).tolist()
        )
    return Group(largest=largest, begun=lambda: _begun)


def _connect(device: Device, peers: Peers) -> None:
    address = peers.address if peers.across_nodes else f"unix:{peers.address}"
    on_cpu = device.kind == "cpu"
    ordinal = None if on_cpu else cards.find(devices.CARDS[device.kind](), device).ordinal
    timeout_s = int(peers.patience_s)
    jax.config.update("jax_num_cpu_devices", 1)  # type: ignore[no-untyped-call]
    if "jax_enable_preemption_service" in jax.config.values:
        # It would swallow SIGTERM.
        jax.config.update("jax_enable_preemption_service", False)  # type: ignore[no-untyped-call]
    jax.distributed.initialize(
        address,
        peers.count,
        peers.rank,
        local_device_ids=ordinal,
        cluster_detection_method="deactivate",
        initialization_timeout=timeout_s,
        heartbeat_timeout_seconds=timeout_s,
        # Left to itself, it listens on every interface.
        coordinator_bind_address=address,
    )
    if on_cpu:
        _use_gloo()


def _use_gloo() -> None:
    """JAX has no setting for gloo's address, and would listen on that of the host's name."""
    # It takes one interface, where PyTorch's takes a list.
    interface = os.environ.get(interfaces.GLOO_INTERFACE, "").partition(",")[0] or None
    gloo = _jax.make_gloo_tcp_collectives(distributed.global_state.client, interface=interface)
    factory = partial(xla_bridge.make_cpu_client, gloo)
    xla_bridge.register_backend_factory("cpu", factory, fail_quietly=False)
