"""Where the ranks of a torch.distributed group find each other, and where they listen."""

import ipaddress
import socket
import sys
from collections.abc import MutableMapping
from datetime import timedelta

import psutil
import torch.distributed as dist

from flopwatt.backends import nccl
from flopwatt.backends.ranks import Peers

LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
GLOO_INTERFACE = "GLOO_SOCKET_IFNAME"
# oneCCL's own store, and the TCP provider of its libfabric.
_XCCL_INTERFACES = ("CCL_KVS_IFACE", "FI_TCP_IFACE")


def choose_interfaces(peers: Peers, variables: MutableMapping[str, str]) -> None:
    """Ranks on one machine keep to loopback. Across nodes, the user's choice holds."""
    if not peers.across_nodes or _is_loopback(_host_and_port(peers)[0]):
        variables.update(dict.fromkeys((GLOO_INTERFACE, *_XCCL_INTERFACES), LOOPBACK))
        nccl.keep_on_loopback(variables)
    elif not variables.get(GLOO_INTERFACE) and (found := _interface_to(*_host_and_port(peers))):
        # gloo would look up the node's own name, which often gives a loopback address.
        variables[GLOO_INTERFACE] = found


def store(peers: Peers, timeout: timedelta) -> "dist.Store":
    """Made here, since an `init_method` would follow torchrun's variables to its agent's store."""
    if not peers.across_nodes:
        file = dist.FileStore(peers.address, peers.count)
        file.set_timeout(timeout)
        return file
    (host, port), leads, listener = _host_and_port(peers), peers.rank == 0, None
    if leads and _is_loopback(host):
        # Left to itself, the store listens on every interface.
        listener = socket.create_server((host, port), family=_family(host)).detach()
    return dist.TCPStore(host, port, peers.count, leads, timeout, master_listen_fd=listener)


def _host_and_port(peers: Peers) -> tuple[str, int]:
    host, _, port = peers.address.rpartition(":")
    return host.strip("[]"), int(port)


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _is_loopback(host: str) -> bool:
    """A node's name does not count, though on that node it often resolves to loopback."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _interface_to(host: str, port: int) -> str | None:
    with socket.socket(_family(host), socket.SOCK_DGRAM) as probe:
        # This only picks a route. Nothing is sent.
        probe.connect((host, port))
        own = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, held in interfaces if own in (a.address for a in held)), None)
