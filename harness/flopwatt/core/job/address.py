"""Where rank 0 listens. Every task works that out for itself."""

import hashlib
import re
import socket
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from flopwatt.core.job.launch import Launch
from flopwatt.schema.errors import UserError

HOST_VARIABLE, PORT_VARIABLE = "FLOPWATT_JOB_HOST", "FLOPWATT_JOB_PORT"
LOOPBACK = "127.0.0.1"
# Under torchrun's 29400 and 29500, and the ports that Linux gives out by itself.
_PORTS = range(20_000, 29_000)
# Rank 0 takes the first of so many ports that is free.
_CHOICES = 4
_SCONTROL_S = 60.0


@dataclass(frozen=True)
class Address:
    # Numeric.
    host: str
    ports: tuple[int, ...]

    def listen(self) -> socket.socket:
        """On the first port that is free. Raises `OSError`."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        for port in self.ports[:-1]:
            with suppress(OSError):
                return socket.create_server((self.host, port), family=family, backlog=4096)
        return socket.create_server((self.host, self.ports[-1]), family=family, backlog=4096)

    def spare(self) -> str:
        """`HOST:PORT` for a port of this host that is free at the moment."""
        with Address(self.host, (0,)).listen() as probe:
            return str(Address(self.host, (probe.getsockname()[1],)))

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        first, last = self.ports[0], self.ports[-1]
        return f"{host}:{first}" + (f"-{last}" if last != first else "")


def address_of(launch: Launch, variables: Mapping[str, str]) -> Address:
    return Address(_host(launch, variables), _ports(launch, variables.get(PORT_VARIABLE)))


def _host(launch: Launch, variables: Mapping[str, str]) -> str:
    if launch.one_node:
        return LOOPBACK
    name = variables.get(HOST_VARIABLE) or (
        _slurm_address(launch.first_node) if launch.launcher == "srun" else launch.first_node
    )
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"{launch.node} cannot find the address of rank 0's node, {name!r}: {error}.",
            f"Set {HOST_VARIABLE} to an address of that node that all the others reach.",
        ) from None
    # Every task must choose alike, whatever order its resolver gives.
    return min((family != socket.AF_INET, str(place[0])) for family, *_, place in found)[1]


def _slurm_address(node: str) -> str:
    """Slurm's name for a node need not be a host's. A container may lack `scontrol`."""
    with suppress(OSError, subprocess.TimeoutExpired):
        command = ["scontrol", "show", "node", node]
        shown = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SCONTROL_S
        )
        if found := re.search(r"\bNodeAddr=(\S+)", shown.stdout.decode(errors="replace")):
            return found[1]
    return node


def _ports(launch: Launch, given: str | None) -> tuple[int, ...]:
    if not given:
        number = int.from_bytes(hashlib.sha256(launch.key.encode()).digest()[:4])
        first = _PORTS[number % (len(_PORTS) - _CHOICES + 1)]
        return tuple(range(first, first + _CHOICES))
    if not re.fullmatch(r"[0-9]{1,5}", given) or not 0 < int(given) < 2**16:
        raise UserError(
            f"{PORT_VARIABLE} must be a port from 1 to 65535, not {given!r}.",
            "Unset it, and the job's id chooses one.",
        )
    return (int(given),)
