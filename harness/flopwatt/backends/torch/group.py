"""This process's place in a torch.distributed group, which is the default one once joined."""

import os
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from msgspec import Struct
from msgspec.structs import replace

from flopwatt.backends import interfaces, nccl
from flopwatt.backends.base import Device, Unsupported
from flopwatt.backends.ranks import COLLECTIVE, DATA_PARALLEL, Group, Peers
from flopwatt.backends.torch import meeting
from flopwatt.backends.torch.place import select
from flopwatt.schema.result import NO_LINK

# For each kind of device: torch.distributed's name for its library.
_BACKENDS = {"cpu": "gloo", "cuda": "nccl", "rocm": "nccl", "xpu": "xccl"}


class Connection(Struct, frozen=True, kw_only=True):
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
    """A device that cannot be a rank takes no work of ranks, and says why."""
    if (why := _obstacle(device.kind)) is None:
        return device
    forms = tuple(form for form in device.forms if form not in (COLLECTIVE, DATA_PARALLEL))
    return replace(device, forms=forms, rank_obstacle=why)


def _obstacle(kind: str) -> str | None:
    if kind not in _BACKENDS:
        return f"torch.distributed has no library for {kind}"
    if not dist.is_available():
        return "this build of PyTorch has no torch.distributed"
    lacking = [name for name in (_BACKENDS[kind], "gloo") if not dist.is_backend_available(name)]
    return f"this build of PyTorch has no {lacking[0]} backend" if lacking else None


def join(device: Device, peers: Peers) -> Group:
    global _connection
    if why := _obstacle(device.kind):
        raise Unsupported(why)
    place, backend = select(device), _BACKENDS[device.kind]
    timeout = timedelta(seconds=peers.patience_s)
    # This monitor has a limit of its own, at which it ends a process whose card is stuck.
    os.environ["TORCH_NCCL_ENABLE_MONITORING"] = "0"
    interfaces.choose(peers, os.environ)
    log = nccl.Log(os.environ) if backend == "nccl" else None
    dist.init_process_group(
        backend,
        store=meeting.store(peers, timeout),
        rank=peers.rank,
        world_size=peers.count,
        timeout=timeout,
        device_id=None if backend == "gloo" else place.native,
    )
    world: Any = dist.group.WORLD
    # The ranks agree on their counts through the host, which gives the cards no other work.
    hosts: Any = world if backend == "gloo" else dist.new_group(backend="gloo", timeout=timeout)
    # A library connects at its first exchange, which no case should pay for.
    probe = torch.ones(1, device=place.native)
    dist.all_reduce(probe)
    probe.item()
    found = _by_nccl(device.kind, log, hosts) if log else _by_torch(backend)
    _connection = found if peers.count > 1 else replace(found, link=NO_LINK)
    return Group(
        largest=partial(_largest, hosts),
        begun=lambda: sum(each._get_sequence_number_for_group() for each in {world, hosts}),
    )


def _largest(hosts: "dist.ProcessGroup", value: float) -> float:
    values = torch.tensor([value], dtype=torch.float64)
    dist.all_reduce(values, dist.ReduceOp.MAX, hosts)
    return values.item()


def _by_nccl(kind: str, log: nccl.Log, hosts: "dist.ProcessGroup") -> Connection:
    links: list[set[str]] = [set() for _ in range(hosts.size())]
    dist.all_gather_object(links, log.links(kind), hosts)
    built_with = ".".join(map(str, torch.cuda.nccl.version()))  # type: ignore[no-untyped-call]
    return Connection(
        library=f"{'RCCL' if kind == 'rocm' else 'NCCL'} {log.version() or built_with}",
        link=nccl.link_of(links),
        warnings=nccl.tuning_warnings(os.environ),
    )


def _by_torch(backend: str) -> Connection:
    """A library that has no version of its own to give."""
    if backend == "xccl":
        return Connection(library=f"XCCL (torch {torch.__version__})", link=None)
    over_tcp = os.environ.get("GLOO_DEVICE_TRANSPORT", "TCP") in ("TCP", "UV")
    link = interfaces.gloo_link(os.environ) if over_tcp else None
    return Connection(library=f"gloo (torch {torch.__version__})", link=link)
