"""The network interfaces on which the libraries of a rank's process listen."""

import socket
import sys
from collections.abc import Mapping, MutableMapping

import psutil

from flopwatt.backends import nccl
from flopwatt.backends.ranks import Peers

LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
GLOO_INTERFACE = "GLOO_SOCKET_IFNAME"
# oneCCL's own store, and the TCP provider of its libfabric.
_XCCL_INTERFACES = ("CCL_KVS_IFACE", "FI_TCP_IFACE")


def choose(peers: Peers, variables: MutableMapping[str, str]) -> None:
    """Ranks on one machine keep to loopback. Across nodes, the user's choice holds."""
    if peers.on_loopback:
        variables.update(dict.fromkeys((GLOO_INTERFACE, *_XCCL_INTERFACES), LOOPBACK))
        nccl.keep_on_loopback(variables)
    elif not variables.get(GLOO_INTERFACE) and (found := _leading_to(*peers.host_and_port)):
        # gloo would look up the node's own name, which often gives a loopback address.
        variables[GLOO_INTERFACE] = found


def gloo_link(variables: Mapping[str, str]) -> str:
    """For `Ran.link`, where gloo runs over TCP."""
    return "loopback TCP" if variables.get(GLOO_INTERFACE) == LOOPBACK else "TCP"


def family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _leading_to(host: str, port: int) -> str | None:
    with socket.socket(family(host), socket.SOCK_DGRAM) as probe:
        # This only picks a route. Nothing is sent.
        probe.connect((host, port))
        own = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, held in interfaces if own in (a.address for a in held)), None)
