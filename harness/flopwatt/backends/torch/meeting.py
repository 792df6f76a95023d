"""Where the ranks of a torch.distributed group find each other."""

import socket
from datetime import timedelta
from typing import Any

import torch

from flopwatt.backends import interfaces
from flopwatt.backends.ranks import Peers


def store(peers: Peers, timeout: timedelta) -> Any:
    """Made here, since an `init_method` would follow torchrun's variables to its agent's store."""
    # Its stores are not among its typed names, and a build without it has none.
    dist: Any = torch.distributed
    if not peers.across_nodes:
        file = dist.FileStore(peers.address, peers.count)
        file.set_timeout(timeout)
        return file
    (host, port), leads, listener = peers.host_and_port, peers.rank == 0, None
    if leads:
        # Left to itself, the store listens on every interface.
        listener = socket.create_server((host, port), family=interfaces.family(host)).detach()
    return dist.TCPStore(host, port, peers.count, leads, timeout, master_listen_fd=listener)
