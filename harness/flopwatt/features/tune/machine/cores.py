"""Gives each instance cores of its own, and keeps its threads on them."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

import psutil
from msgspec import Struct

from flopwatt.hardware.sysfs import number, read, sysfs_root

# Logical CPUs, by the system's numbers. Empty for a process that is not pinned.
Cores = tuple[int, ...]

# macOS has no way to.
CAN_PIN = hasattr(psutil.Process, "cpu_affinity")


def physical_cores(allowed: Sequence[int], sysfs: Path) -> list[Cores]:
    """The allowed CPUs of each physical core, package by package."""
    cores: dict[tuple[int | None, str | int], list[int]] = {}
    for cpu in sorted(allowed):
        topology = sysfs / f"devices/system/cpu/cpu{cpu}/topology"
        siblings = read(topology / "thread_siblings_list") or cpu
        cores.setdefault((number(topology, "physical_package_id"), siblings), []).append(cpu)
    return [tuple(cores[key]) for key in sorted(cores, key=lambda key: key[0] or 0)]


def share_out(cores: Sequence[Cores], threads: int, instances: int) -> list[Cores]:
    """A physical core for each thread if there are enough, or else one CPU, siblings together."""
    units = cores if threads * instances <= len(cores) else [(cpu,) for cpu in chain(*cores)]
    if instances == 1 or threads * instances > len(units):
        return [()] * instances
    return [tuple(chain(*units[k * threads : (k + 1) * threads])) for k in range(instances)]


@cache
def core_sets(threads: int, instances: int) -> list[Cores]:
    """Those of each instance on this machine. One alone is not pinned, as in `flopwatt run`."""
    allowed = psutil.Process().cpu_affinity() if CAN_PIN else None
    return share_out(physical_cores(allowed or (), sysfs_root()), threads, instances)


class Pin(Struct, frozen=True):
    """Move all the worker's threads to these cores. Threads that start later inherit them."""

    cores: Cores

    def perform(self) -> bool:
        """Whether none was elsewhere. A runtime may place its own threads as it starts them."""
        me = psutil.Process()
        if sys.platform != "linux":
            kept = set(me.cpu_affinity() or ()) <= set(self.cores)
            me.cpu_affinity(list(self.cores))
            return kept
        kept = True
        for thread in me.threads():
            with suppress(ProcessLookupError):
                if not os.sched_getaffinity(thread.id) <= set(self.cores):
                    os.sched_setaffinity(thread.id, self.cores)
                    kept = False
        return kept
