"""Detects other processes on a card. Call these only while flopwatt itself is not using it."""

import re
import time
from collections.abc import Callable
from pathlib import Path

from flopwatt.hardware.nvidia import Nvml
from flopwatt.hardware.sysfs import card_folder, number, read

# A desktop that only redraws itself stays under this.
BUSY_PERCENT = 10
# Drivers average utilisation over up to a second, so our own work shows for that long after it.
_LINGER_S = 2.0
_POLL_S = 0.05


def stays_in_use(look: Callable[[], bool], sleep: Callable[[float], None] = time.sleep) -> bool:
    """Whether `look` stays true for longer than our own finished worker could explain."""
    for _ in range(round(_LINGER_S / _POLL_S)):
        if not look():
            return False
        sleep(_POLL_S)
    return True


def nvidia_in_use(nvml: Nvml, uuid: str | None, pci: str | None) -> bool:
    handle = nvml.handle(uuid, pci)
    if handle is None:
        return False
    computing, drawing = (
        {process.pid for process in nvml.ask(f"{kind}RunningProcesses", handle) or ()}
        for kind in ("Compute", "Graphics")
    )
    # Desktop programs are in both lists, and count only if utilisation is high. Utilisation also
    # reveals the processes of other containers, which may be in neither list.
    rates = nvml.ask("UtilizationRates", handle)
    return bool(computing - drawing) or (rates is not None and rates.gpu > BUSY_PERCENT)


def amd_in_use(sysfs: Path, pci: str) -> bool:
    folder, kfd = card_folder(sysfs, pci), sysfs / "class/kfd/kfd"
    minors = {node.name.removeprefix("renderD") for node in folder.glob("drm/renderD*")}
    ours = {
        read(node / "gpu_id")
        for node in kfd.glob("topology/nodes/*")
        if minors & set(re.findall(r"drm_render_minor (\d+)", read(node / "properties")))
    }
    try:
        # Only computing processes have these queues.
        queued = {read(file) for file in kfd.glob("proc/*/queues/*/gpuid")}
    except OSError:  # one ended meanwhile
        queued = set()
    return bool(ours & queued - {""}) or (number(folder, "gpu_busy_percent") or 0) > BUSY_PERCENT
