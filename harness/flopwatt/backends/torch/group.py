"""This process's place in a torch.distributed group, which is the default one once joined."""

import ipaddress
import os
import socket
import sys
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from msgspec.structs import replace

from flopwatt.backends.base import Device, Unsupported
from flopwatt.backends.ranks import COLLECTIVE, Group, Peers
from flopwatt.backends.torch.place import select
from flopwatt.schema.result import NO_LINK

# For each kind of device: torch.distributed's name for its library.
_BACKENDS = {"cpu": "gloo", "cuda": "nccl", "rocm": "nccl", "xpu": "xccl"}
_LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
# Some of the libraries' clocks count milliseconds in 32 bits.
_LONGEST_S = 20 * 24 * 3600


@dataclass(frozen=True, kw_only=True)
class Connection:
    """What carries the group's data, for `Ran`."""

    library: str
    link: str | None
    warnings: tuple[str, ...] = ()


_connection: Connection | None = None


def connection() -> Connection:
    if _connection is None:
        raise RuntimeError("this process has joined no group of ranks")
    return _connection


def with_obstacle(device: Device) -> Device:
    """A device that cannot be a rank takes no collectives, and says why."""
    if (why := _obstacle(device.kind)) is None:
        return device
    forms = tuple(form for form in device.forms if form != COLLECTIVE)
    return replace(device, forms=forms, rank_obstacle=why)


def _obstacle(kind: str) -> str | None:
    if kind not in _BACKENDS:
        return f"torch.distributed has no library for {kind}"
    if not dist.is_available():
        return "this build of PyTorch has no torch.distributed"
    if not dist.is_backend_available(_BACKENDS[kind]):
        return f"this build of PyTorch has no {_BACKENDS[kind].upper()}"
    return None


def join(device: Device, peers: Peers) -> Group:
    global _connection
    if why := _obstacle(device.kind):
        raise Unsupported(why)
    native = select(device).native
    on_cpu = native.type == "cpu"
    # Well past flopwatt's own time-out, which names the rank that the others wait for.
    timeout = timedelta(seconds=min(2 * peers.timeout_s + 60, _LONGEST_S))
    if not peers.across_nodes:
        os.environ["GLOO_SOCKET_IFNAME"] = _LOOPBACK
    dist.init_process_group(
        _BACKENDS[device.kind],
        store=_store(peers, timeout),
        rank=peers.rank,
        world_size=peers.count,
        timeout=timeout,
        device_id=None if on_cpu else native,
    )
    world: Any = dist.group.WORLD
    link = NO_LINK if peers.count == 1 else None if peers.across_nodes else "loopback TCP"
    _connection = Connection(library=f"gloo (torch {torch.__version__})", link=link)

    def largest(value: float) -> float:
        values = torch.tensor([value], dtype=torch.float64)
        dist.all_reduce(values, dist.ReduceOp.MAX, world)
        return values.item()

    return Group(largest=largest, begun=world._get_sequence_number_for_group)


def _store(peers: Peers, timeout: timedelta) -> "dist.Store":
    """Made here, since an `init_method` would follow torchrun's variables to its agent's store."""
    if not peers.across_nodes:
        store = dist.FileStore(peers.address, peers.count)
        store.set_timeout(timeout)
        return store
    host, _, port = peers.address.rpartition(":")
    host, leads, listener = host.strip("[]"), peers.rank == 0, None
    if leads and _is_loopback(host):
        # Left to itself, the store listens on every interface.
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, int(port)), family=family).detach()
    return dist.TCPStore(host, int(port), peers.count, leads, timeout, master_listen_fd=listener)


def _is_loopback(host: str) -> bool:
    """A node's name does not count, though on that node it often resolves to loopback."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
