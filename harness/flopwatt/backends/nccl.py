"""NCCL and RCCL, under any runtime: where they listen, how they are tuned, what they run over.

They read their variables once, so those must be set before a process's first communicator.
"""

import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, MutableMapping

from flopwatt.backends import wires

_ON_LOOPBACK = {
    "NCCL_SOCKET_IFNAME": "=lo",
    "NCCL_OOB_NET_ENABLE": "0",
    # Its monitor would listen on a fixed port, which another job on the machine may want.
    "NCCL_RAS_ENABLE": "0",
}
_ELSEWHERE = ("NCCL_COMM_ID", "NCCL_SOCKET_FAMILY")
# The variables that choose an algorithm, a transport, or how much of the card or network it takes.
_TUNING = re.compile(
    r"NCCL_(ALGO|PROTO|NET|BUFFSIZE|CROSS_NIC|IB_HCA|IB_QPS_PER_CONNECTION|NSOCKS_PERTHREAD"
    r"|(P2P|SHM|IB|PXN|NVB)_DISABLE|(NVLS|MNNVL|COLLNET|CUMEM)_ENABLE|P2P_LEVEL|NET_GDR_\w+"
    r"|\w*(NTHREADS|NCHANNELS|CTAS|CHUNKSIZE)|(TOPO|GRAPH|CONF)_FILE|(NET|TUNER)_PLUGIN)"
    r"|RCCL_MSCCL(PP)?_ENABLE|TORCH_NCCL_(BLOCKING_WAIT|NAN_CHECK|ENABLE_TIMING)"
)
# As in `Channel 00/0 : 3[1] -> 1[1] [send] via NET/IB/2/GDRDMA`. Each rank has its card after it.
_CONNECTION = re.compile(r"\d+\[(\w+)\] -> \d+\[(\w+)\] (?:\[send\] )?via (P2P|SHM|NET)/(.*)")
_VERSION = re.compile(r"[NR]CCL version\W+(\d+(?:\.\d+)+)")
_WIRES = {"cuda": wires.between_nvidia, "rocm": wires.between_amd}


def keep_on_loopback(variables: MutableMapping[str, str]) -> None:
    variables.update(_ON_LOOPBACK)
    for name in _ELSEWHERE:
        variables.pop(name, None)


def tuning_warnings(variables: Mapping[str, str]) -> tuple[str, ...]:
    """For `Prepared.warnings`. A path may name its user, so it is not shown."""
    found = [
        name if "/" in value else f"{name}={value}"
        for name, value in sorted(variables.items())
        if value and _TUNING.fullmatch(name)
    ]
    if not found:
        return ()
    return (
        f"link-settings: the environment sets {' '.join(found)}, which may change the speed; "
        "compare only with runs that set the same",
    )


class Log:
    """Collects what the library says as it connects. No line is written for a call."""

    def __init__(self, variables: MutableMapping[str, str]) -> None:
        # It has no name, so a rank that is killed leaves nothing behind.
        self._file = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        if not variables.get("NCCL_DEBUG_FILE"):
            variables.update(
                NCCL_DEBUG="INFO",
                NCCL_DEBUG_SUBSYS="INIT",
                NCCL_DEBUG_FILE=f"/proc/self/fd/{self._file.fileno()}",
            )

    def links(self, kind: str) -> set[str]:
        """What this process has sent over so far. Empty where the user keeps the log."""
        self._file.seek(0)
        return links_in(self._file.read(), _WIRES[kind])

    def version(self) -> str | None:
        """That of the library that was really loaded, for a runtime that cannot say."""
        self._file.seek(0)
        return found[1] if (found := _VERSION.search(self._file.read())) else None


def links_in(log: str, wire: Callable[[str, str], str | None]) -> set[str]:
    """`wire` says what joins two cards, by the library's numbers for them."""
    links = set()
    for sender, receiver, transport, detail in set(_CONNECTION.findall(log)):
        way = detail.partition("/")[0].strip()
        if transport == "SHM":
            links.add("shared memory")
        elif transport == "NET":
            network = "TCP" if way == "Socket" else way
            links.add(f"{network} with GPUDirect" if "/GDRDMA" in detail else network)
        elif way == "MNNVL":
            # The other card may be in another node, where its number means another card.
            links.add(wires.NVLINK)
        else:
            links.add((way != "indirect" and wire(sender, receiver)) or "P2P")
    return links


def link_of(processes: Iterable[set[str]]) -> str | None:
    """For `Ran.link`, from each one's links. A part of them might leave out the slowest."""
    found = list(processes)
    return " + ".join(sorted(set().union(*found))) if found and all(found) else None
