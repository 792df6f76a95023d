"""Explains why no runtime can use a card: its driver, its device files, or a variable."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from flopwatt.hardware.sysfs import card_folder, sysfs_root
from flopwatt.schema.accelerator import Accelerator

# The kernel drivers that can compute on each family, and how to get one.
_DRIVERS = {
    ("NVIDIA", "gpu"): (("nvidia",), "Install NVIDIA's driver, and restart."),
    ("AMD", "gpu"): (("amdgpu",), "Install the amdgpu driver that comes with ROCm, and restart."),
    ("AMD", "npu"): (("amdxdna",), "Install a kernel with the amdxdna driver, and its firmware."),
    ("Intel", "gpu"): (("i915", "xe"), "Install a kernel whose i915 or xe driver knows the card."),
    ("Intel", "npu"): (("intel_vpu",), "Install a kernel with intel_vpu, and the NPU's firmware."),
}
_HIDING = {
    ("NVIDIA", "gpu"): ("CUDA_VISIBLE_DEVICES",),
    ("AMD", "gpu"): ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    ("Intel", "gpu"): ("ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"),
    ("Google", "tpu"): ("TPU_VISIBLE_CHIPS",),
}
_ASK_FOR_IT = "Give it to the container (docker --gpus or --device) or the job (Slurm's --gpus)."


class Obstacle(NamedTuple):
    cause: str
    remedy: str


def _may_open(node: Path) -> bool:
    return os.access(node, os.R_OK | os.W_OK)


@dataclass(frozen=True, kw_only=True)
class Host:
    """Where /dev and /sys are found, and what this process may do there."""

    root: Path = Path("/")
    variables: Mapping[str, str] = field(default_factory=lambda: os.environ)
    may_open: Callable[[Path], bool] = _may_open


def obstacle(card: Accelerator, host: Host) -> Obstacle | None:
    """The first thing to fix, checking from the kernel driver upwards."""
    if card.driver == "vfio-pci" and card.kind != "tpu":
        return Obstacle("it is set aside for a virtual machine (vfio-pci)", "Run flopwatt there.")
    drivers, remedy = _DRIVERS.get((card.vendor, card.kind), ((), ""))
    if drivers and card.pci and card.driver not in drivers:
        bound = f"its driver is {card.driver}" if card.driver else "no driver is loaded for it"
        return Obstacle(bound, remedy)
    if card.withheld:
        return Obstacle("the driver keeps it from this container or job", _ASK_FOR_IT)
    for node in _nodes(card, sysfs_root(host.root)):
        if not os.path.lexists(host.root / node):
            return Obstacle(f"/{node} is absent", f"In a container, add --device /{node}.")
        if not host.may_open(host.root / node):
            return Obstacle(
                f"this user may not open /{node}",
                f"Join its group (sudo usermod -aG {_group(host.root / node)} $USER), "
                "and log in again.",
            )
    if card.reason:
        return Obstacle(
            card.reason,
            "Check that nvidia-smi works. A container needs --gpus. After upgrading the driver, "
            "restart the machine.",
        )
    if card.mig and not card.slices:
        return Obstacle(
            "MIG is on, and it has no instance",
            "Make one with nvidia-smi mig -cgi PROFILE -C, or turn MIG off.",
        )
    return None


def hiding(card: Accelerator, host: Host) -> tuple[Obstacle, bool] | None:
    """A variable that may hide the card, and whether it surely does."""
    for name in _HIDING.get((card.vendor, card.kind), ()):
        if (value := host.variables.get(name)) is None:
            continue
        entries = [entry.strip() for entry in value.split(",")]
        uuids = [card.uuid or "", *(part.uuid for part in card.slices)]
        if any(entry and uuid.startswith(entry) for entry in entries for uuid in uuids):
            continue
        # An index is in the runtime's own order, so it does not say which card is meant.
        sure = name == "CUDA_VISIBLE_DEVICES" and not entries[0].isdecimal()
        cause = f"{name}={value!r} {'hides' if sure else 'may hide'} it"
        return Obstacle(cause, f"Unset {name}, or add the card to it."), sure
    return None


def _nodes(card: Accelerator, sysfs: Path) -> list[str]:
    """The card's device files. NVIDIA's are left out, since NVML creates them on first use."""
    if card.pci is None or card.vendor == "NVIDIA":
        return []
    folder = card_folder(sysfs, card.pci)
    return [
        *(["dev/kfd"] if card.driver == "amdgpu" else []),
        *(f"dev/dri/{node.name}" for node in sorted(folder.glob("drm/renderD*"))),
        # A TPU's is /dev/accel0, and an NPU's /dev/accel/accel0.
        *(
            f"dev/{node.name}" if card.kind == "tpu" else f"dev/accel/{node.name}"
            for node in sorted(folder.glob("accel/accel*"))
        ),
    ]


def _group(node: Path) -> str:
    if sys.platform != "win32":
        with suppress(KeyError, OSError):
            # Never advise joining the root group.
            if node.stat().st_gid:
                return node.group()
    return "render"
