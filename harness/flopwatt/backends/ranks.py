"""What a backend adds for work that several devices do together."""

from __future__ import annotations

import ipaddress
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from msgspec import Struct

from flopwatt.backends.base import Backend, Device, Prepared

if TYPE_CHECKING:
    from flopwatt.graph.data import Array
    from flopwatt.graph.ir import Tensor

# The form whose cases are collectives.
COLLECTIVE = "collective"
# In `Device.forms`: the backend honours `Job.parallel`.
DATA_PARALLEL = "data_parallel"
# Some of the libraries' clocks count milliseconds in 32 bits.
_LONGEST_S = 20 * 24 * 3600


class Peers(Struct, frozen=True, kw_only=True):
    """Where one rank's process stands among the others."""

    rank: int
    count: int
    # Where they meet. On one machine it is a path that does not exist yet, in a private folder, and
    # every socket must be on loopback. Across nodes it is `HOST:PORT`, where rank 0 is to listen.
    address: str
    across_nodes: bool = False
    # The runtime must wait for a peer at least this long: flopwatt ends a case that stalls.
    timeout_s: float

    @property
    def patience_s(self) -> float:
        """For the runtime's own time-outs: well past flopwatt's, which names the stalled rank."""
        return min(2 * self.timeout_s + 60, _LONGEST_S)

    @property
    def host_and_port(self) -> tuple[str, int]:
        """Across nodes only."""
        host, _, port = self.address.rpartition(":")
        return host.strip("[]"), int(port)

    @property
    def on_loopback(self) -> bool:
        """A node's name does not count, though on that node it often resolves to loopback."""
        if not self.across_nodes:
            return True
        host, _ = self.host_and_port
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"


@dataclass(frozen=True, kw_only=True)
class Group:
    """A process's part in the ranks that it has joined."""

    # The largest of the values that the ranks give, exactly. It returns once all have called it.
    largest: Callable[[float], float]
    # How many exchanges this rank has begun, which shows the one that the others wait for. It is
    # called from another thread, while a call may hang.
    begun: Callable[[], int] | None = None


@dataclass(frozen=True, kw_only=True)
class CollectiveJob:
    """A collective, to be made ready on the ranks that this process drives."""

    # The workload's name, such as `all_reduce`. docs/collectives.md defines each.
    operation: str
    # One flat array for each of those ranks, in their order, which must be left unchanged.
    inputs: Sequence[Array]
    precision: str
    # The rank's own. Where `peers` is None, this process drives all of its `members`.
    device: Device
    peers: Peers | None


@dataclass(frozen=True, kw_only=True)
class DataParallel:
    """Each rank takes the step on its own data, and all end with the mean of their gradients.

    For each rank that this process drives, in their order, `fetch` gives that rank's outputs and
    then its copy of every averaged gradient.
    """

    # `Job.data` for each of those ranks; `Job.data` itself is the first's. Their weights are equal,
    # and equal arrays may be shared between them.
    data: Sequence[Mapping[Tensor, Array]]
    # Where it is None, this process drives all the `members` of `Job.device`.
    peers: Peers | None


@runtime_checkable
class GroupBackend(Backend, Protocol):
    """A backend whose ranks can be separate processes."""

    def join(self, device: Device, peers: Peers) -> Group:
        """Meet the other ranks. Called once in a process, before any case is prepared."""


@runtime_checkable
class CollectiveBackend(Backend, Protocol):
    """A backend with a device that declares the form `collective`."""

    def collective(self, job: CollectiveJob) -> Prepared:
        """`fetch` gives one flat array for each input. Raises `Unsupported` or `MemoryError`."""
