"""What joins two cards of one machine, by the numbers that NCCL's and RCCL's logs give them."""

import importlib
from pathlib import Path
from typing import Any

from flopwatt.backends.cards import pci_address

NVLINK = "NVLink"


def between_nvidia(first: str, second: str, nvml: Any = None) -> str | None:
    """The numbers are NVML's own. `nvml` is `pynvml`, which is imported when it is left out."""
    nvml = nvml or importlib.import_module("pynvml")
    try:
        nvml.nvmlInit()
        cards = [nvml.nvmlDeviceGetHandleByIndex(int(number)) for number in (first, second)]
        status = nvml.nvmlDeviceGetP2PStatus(*cards, nvml.NVML_P2P_CAPS_INDEX_NVLINK)
    except (nvml.NVMLError, ValueError):
        return None
    if status == nvml.NVML_P2P_STATUS_UNKNOWN:
        return None
    return NVLINK if status == nvml.NVML_P2P_STATUS_OK else "PCIe"


def between_amd(first: str, second: str, sysfs: Path = Path("/sys")) -> str | None:
    """The numbers are PCI addresses as bare hex digits. Cards that XGMI joins share a hive."""
    try:
        hives = {
            (sysfs / "bus/pci/devices" / _address(int(number, 16)) / "xgmi_hive_info/xgmi_hive_id")
            .read_text()
            .strip()
            for number in (first, second)
        }
    except (OSError, ValueError):
        return None
    return "XGMI" if len(hives) == 1 and hives != {"0"} else None


def _address(digits: int) -> str:
    return pci_address(digits >> 20, digits >> 12 & 0xFF, digits >> 4 & 0xFF, digits & 0xF)
