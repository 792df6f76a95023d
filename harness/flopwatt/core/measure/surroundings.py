"""Detects what may have disturbed a timing: other processes, and running on battery."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from flopwatt.hardware.sysfs import read, sysfs_root
from flopwatt.schema.cautions import Caution

# The background work of an idle desktop or server stays under these.
_QUIET_CORES = 0.35
_QUIET_SHARE = 0.1
# CPU time is counted in ticks, which a shorter stretch cannot average out.
_SHORTEST_S = 0.4


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Seconds since some fixed moment."""

    wall_s: float
    # The CPU time of all processes on the cores that count, and of ours.
    busy_s: float
    own_s: float
    cores: int


def usage(whole_machine: bool, in_worker: bool = True, fellows: Sequence[int] = ()) -> Usage:
    """CPU time on all cores, or on those that this process may use. Interrupts are left out."""
    cores = psutil.cpu_times(percpu=True)
    if not whole_machine and hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
        # A container may list only its own cores, numbered afresh.
        if max(allowed) < len(cores):
            cores = [cores[index] for index in allowed]
    me = psutil.Process()
    own_s = 0.0
    # A worker leads a session. On Linux, its keeper stands between it and the main process.
    kept = sys.platform == "linux" and os.getsid(0) == me.pid
    above = me.parents()[: 2 if kept else 1] if in_worker else []
    below = me.children(recursive=True) if in_worker else _workers_of(me)
    for pid in fellows:
        with suppress(psutil.Error):
            below.append(psutil.Process(pid))
    for process in [me, *above, *below]:
        with suppress(psutil.Error):
            times = process.cpu_times()
            own_s += times.user + times.system
            if process not in above:
                own_s += times.children_user + times.children_system
    return Usage(
        wall_s=time.perf_counter(),
        busy_s=sum(core.user + core.system + getattr(core, "nice", 0.0) for core in cores),
        own_s=own_s,
        cores=len(cores),
    )


def _workers_of(main: psutil.Process) -> list[psutil.Process]:
    """With all that they started. A program that calls flopwatt may have other children."""
    found = []
    for child in main.children():
        with suppress(OSError, psutil.Error):
            if sys.platform == "win32" or os.getsid(child.pid) == child.pid:
                found += [child, *child.children(recursive=True)]
    return found


def others_loaded(before: Usage, after: Usage, needed: int | None) -> bool:
    """`needed` is how many cores the work takes; None where a sensor counts every core's power."""
    seconds = after.wall_s - before.wall_s
    others_s = (after.busy_s - before.busy_s) - (after.own_s - before.own_s)
    # On a large shared host, it is normal for others to use the cores that we do not need.
    spare = 0 if needed is None else after.cores - needed
    allowed = max(_QUIET_CORES, _QUIET_SHARE * after.cores, spare / 2)
    return seconds >= _SHORTEST_S and others_s > allowed * seconds


def on_battery(sysfs: Path) -> bool:
    supplies = sysfs / "class/power_supply"
    # psutil takes a wireless mouse's battery for the machine's.
    if psutil.LINUX and not any(
        read(supply / "type") == "Battery" and read(supply / "scope") != "Device"
        for supply in supplies.glob("*")
    ):
        return False
    with suppress(AttributeError, OSError, ValueError):
        battery = psutil.sensors_battery()
        return battery is not None and battery.power_plugged is False
    return False


def watch_surroundings(
    needed: int | None, *, in_worker: bool = True, fellows: Sequence[int] = ()
) -> Callable[[], list[Caution]]:
    """Call as timing starts, and call the result as it ends. `needed` is as for `others_loaded`.

    In the main process, the work of all its workers counts as ours. So does that of `fellows`.
    """

    def look() -> Usage | None:
        with suppress(OSError, psutil.Error):  # a sandbox may hide /proc
            return usage(whole_machine=needed is None, in_worker=in_worker, fellows=fellows)
        return None

    before = look()

    def cautions() -> list[Caution]:
        after = look()
        seen = {
            Caution.OTHER_LOAD: before and after and others_loaded(before, after, needed),
            Caution.ON_BATTERY: on_battery(sysfs_root()),
        }
        return [caution for caution, found in seen.items() if found]

    return cautions
