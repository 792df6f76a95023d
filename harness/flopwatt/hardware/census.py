"""Lists the machine's accelerators, combining the PCI bus with what their drivers report."""

import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from flopwatt.hardware.nvidia import UNNAMED, model_of
from flopwatt.hardware.pci import pci_cards
from flopwatt.hardware.sysfs import read, sysfs_root
from flopwatt.schema.accelerator import Accelerator, Link

# NVML's cards, or why it does not work.
Survey = Callable[[], list[Accelerator] | str]

# A sandbox, WSL and Jetson each show a GPU that is on no PCI bus.
_NVIDIA_NODES = ("dev/nvidiactl", "dev/dxg", "dev/nvmap")


def accelerators(root: Path, cpu: str | None, survey: Survey) -> tuple[Accelerator, ...]:
    """In PCI order. `survey` is called only where there is a sign of NVIDIA."""
    cards = pci_cards(sysfs_root(root), root)
    on_bus = [_named_by_driver(card, root) for card in cards if card.vendor == "NVIDIA"]
    if on_bus or _has_nvidia_driver(root):
        surveyed = survey()
        if isinstance(surveyed, str):
            # A sandbox hides the bus, but has a device file for each card.
            known = on_bus or [UNNAMED for _ in root.glob("dev/nvidia[0-9]*")]
            nvidia = [replace(card, reason=f"NVML failed: {surveyed}") for card in known]
        else:
            nvidia = _join(on_bus, surveyed)
        cards = [card for card in cards if card.vendor != "NVIDIA"] + nvidia
    if sys.platform == "darwin" and cpu and cpu.startswith("Apple "):
        cards.append(apple_gpu(cpu, _apple_registry()))
    return tuple(sorted(cards, key=lambda card: (card.pci is None, card.pci or "")))


def make_up(cards: Sequence[Accelerator]) -> list[str]:
    """The cards' parts of `Machine.hardware`, which do not depend on their slots."""
    counts = Counter(card.model for card in cards)
    return [f"{counts[model]}x-{model}" for model in sorted(counts)]


def _has_nvidia_driver(root: Path) -> bool:
    if sys.platform == "win32":
        return Path(os.environ.get("WINDIR", "C:/Windows"), "System32/nvcuda.dll").exists()
    return any(os.path.exists(root / node) for node in _NVIDIA_NODES)  # noqa: PTH110 (never raises)


def _named_by_driver(card: Accelerator, root: Path) -> Accelerator:
    """Name a card from /proc. This matches NVML's name, so `hardware` is the same if NVML fails."""
    facts = read(root / f"proc/driver/nvidia/gpus/{card.pci}/information")
    found = re.search(r"^Model:[ \t]*(?!Unknown)(\S.*)", facts, re.MULTILINE)
    return replace(card, name=found[1], model=model_of(found[1])) if found else card


def _join(on_bus: list[Accelerator], surveyed: list[Accelerator]) -> list[Accelerator]:
    left = {card.pci: card for card in on_bus}
    cards, strays = [], []
    for card in surveyed:
        if (seen := left.pop(card.pci, None)) is None:
            strays.append(card)
            continue
        named = seen if card.model == UNNAMED.model else card
        link = _joined_link(card.pcie, seen.pcie)
        cards.append(replace(card, name=named.name, model=named.model, pcie=link))
    # A card whose NVML address is unreadable, or differs from the bus's, must not count twice.
    for card in strays:
        same = (c for c in left.values() if card.pci_id in (None, c.pci_id))
        if (seen := next((c for c in same if c.driver == "nvidia"), None)) is not None:
            del left[seen.pci]
        cards.append(replace(seen, reason=card.reason) if seen and card.reason else card)
    twins = {card.pci_id: card for card in cards}
    for card in left.values():
        named = twins.get(card.pci_id, card)
        withheld = card.driver == "nvidia"
        cards.append(replace(card, name=named.name, model=named.model, withheld=withheld))
    return cards


def _joined_link(surveyed: Link | None, on_bus: Link | None) -> Link | None:
    """NVML lowers the greatest width to the slot's, which would hide a narrow slot."""
    if surveyed and on_bus and (on_bus.max_width or 0) > (surveyed.max_width or 0):
        return replace(surveyed, max_width=on_bus.max_width)
    return surveyed or on_bus


def apple_gpu(chip: str, registry: str) -> Accelerator:
    """Apple's GPU. One chip is sold with different numbers of GPU cores, which `ioreg` reports."""
    found = re.search(r'"gpu-core-count" = (\d+)', registry)
    cores = int(found[1]) if found else None
    model = f"apple-gpu-{cores}c" if cores else "apple-gpu"
    return Accelerator(vendor="Apple", name=f"{chip} GPU", model=model, cores=cores)


def _apple_registry() -> str:
    command = ["/usr/sbin/ioreg", "-r", "-d", "1", "-c", "AGXAccelerator"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, errors="replace", timeout=2).stdout
    return ""
