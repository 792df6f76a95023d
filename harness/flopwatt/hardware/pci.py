"""The accelerators on the PCI bus, from sysfs."""

import re
from pathlib import Path

from msgspec.structs import replace

from flopwatt.hardware.sysfs import number, read
from flopwatt.schema.accelerator import Accelerator, Link, with_unique_uuids

# Any other maker's display chip (ASPEED, Matrox, a hypervisor's) only drives a console.
_GPU_VENDORS = {"10de": "NVIDIA", "1002": "AMD", "8086": "Intel"}
# So do ATI's ES1000 and Rage XL, on old servers.
_CONSOLES = {"1002:515e", "1002:4752"}
_NPUS = {
    **dict.fromkeys(("8086:7d1d", "8086:ad1d", "8086:643e", "8086:b03e", "8086:fd3e"), "Intel"),
    "intel_vpu": "Intel",
    **dict.fromkeys(("1022:1502", "1022:17f0", "amdxdna"), "AMD"),
}
# Google's network and disk controllers have the same vendor, so only these are TPUs.
_TPUS = {
    "1ae0:0027": "v2/v3",
    "1ae0:005e": "v4",
    "1ae0:0062": "v5p",
    "1ae0:0063": "v5e",
    "1ae0:006f": "v6e",
    "1ae0:0076": "7x",
    "1ae0:007c": "8t",
    "1ae0:0083": "8i",
}
_DISPLAY, _PROCESSING, _BRIDGE = "03", "12", "0604"
# By gigatransfers a second.
_GENERATIONS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}
_NAME_LISTS = ("usr/share/hwdata/pci.ids", "usr/share/misc/pci.ids")


def pci_cards(sysfs: Path, root: Path) -> list[Accelerator]:
    """In PCI order. `root` is where /usr is found."""
    cards = []
    for folder in sorted((sysfs / "bus/pci/devices").glob("*")):
        card = _identify(folder)
        # Skip virtual functions: each is part of a card that is already listed.
        if card is None or (folder / "physfn").exists():
            continue
        version = read(sysfs / "module" / card.driver / "version") if card.driver else ""
        card = replace(card, driver_version=version or None, pcie=_link(folder))
        if card.kind == "gpu":
            card = replace(card, name=_listed_name(card, root) or card.name)
        if card.driver == "amdgpu":
            card = _with_amd_facts(card, folder)
        elif card.vendor == "Intel":
            card = _with_intel_facts(card, folder)
        cards.append(card)
    return with_unique_uuids(cards)


def _code(folder: Path, name: str) -> str:
    return read(folder / name).removeprefix("0x")


def _identify(folder: Path) -> Accelerator | None:
    maker = _code(folder, "vendor")
    if maker not in (*_GPU_VENDORS, "1022", "1ae0"):
        return None
    device, category = _code(folder, "device"), _code(folder, "class")[:2]
    pci_id = f"{maker}:{device}"
    driver = (folder / "driver").resolve().name if (folder / "driver").is_symlink() else None
    # AMD Instinct cards have the processing class, but Intel's devices of that class are not GPUs.
    is_gpu = category == _DISPLAY or (category == _PROCESSING and maker != "8086")
    if pci_id in _TPUS:
        vendor, kind, label = "Google", "tpu", _TPUS[pci_id]
    elif npu_vendor := _NPUS.get(pci_id) or _NPUS.get(driver or ""):
        vendor, kind, label = npu_vendor, "npu", device
    elif is_gpu and maker in _GPU_VENDORS and pci_id not in _CONSOLES:
        vendor, kind, label = _GPU_VENDORS[maker], "gpu", device
    else:
        return None
    # Only the revision tells an RX 7900 XT from an XTX.
    revision = _code(folder, "revision") if (vendor, kind) == ("AMD", "gpu") else ""
    name = f"{vendor} {kind.upper()} {label}"
    return Accelerator(
        vendor=vendor,
        kind=kind,
        name=name,
        # Not from pci.ids, whose version can differ between otherwise identical machines.
        model="-".join(re.findall(r"[a-z0-9]+", f"{name} {revision}".lower())),
        pci=folder.name,
        pci_id=pci_id,
        driver=driver,
    )


def _listed_name(card: Accelerator, root: Path) -> str | None:
    maker, _, device = (card.pci_id or "").partition(":")
    for path in _NAME_LISTS:
        rest = read(root / path).partition(f"\n{maker}  ")[2]
        section = re.split(r"\n[0-9a-f]{4}  ", rest, maxsplit=1)[0]
        # "Navi 31 [Radeon RX 7900 XT]": the name that it is sold under stands in brackets.
        if found := re.search(rf"^\t{re.escape(device)}  (?:.*\[(.+)\].*|(.+))$", section, re.M):
            return f"{card.vendor} {found[1] or found[2]}"
    return None


def _link(folder: Path) -> Link | None:
    port = folder.resolve()
    # AMD's and Intel's cards have a switch on board: its upper port is the one in the slot.
    switch, maker = port.parents[:2], _code(port, "vendor")
    if (
        all(_code(p, "class").startswith(_BRIDGE) and _code(p, "vendor") == maker for p in switch)
        and (switch[1].parent / "class").exists()
    ):
        port = switch[1]

    def generation(name: str) -> int | None:
        speed = re.match(r"\d+(\.\d+)?", read(port / name))
        return _GENERATIONS.get(float(speed[0])) if speed else None

    def width(name: str) -> int | None:
        lanes = number(port, name)
        return lanes if lanes and lanes <= 32 else None  # a built-in GPU gives 63 or 255

    link = Link(
        generation=generation("current_link_speed"),
        width=width("current_link_width"),
        max_generation=generation("max_link_speed"),
        max_width=width("max_link_width"),
    )
    return None if link == Link() else link


def _watts(folder: Path, name: str) -> float | None:
    microwatts = number(folder, f"hwmon/hwmon*/{name}")
    return microwatts / 1e6 if microwatts else None


def _with_amd_facts(card: Accelerator, folder: Path) -> Accelerator:
    def top_clock(name: str) -> int | None:
        levels = re.findall(r"(?<!\d)(\d+)\s*mhz", read(folder / name).lower())
        return max(map(int, levels), default=0) * 10**6 or None

    # The lowest bit stands for the memory controller.
    checked = re.search(r"feature mask: 0x([0-9a-f]+)", read(folder / "ras/features"))
    return replace(
        card,
        name=read(folder / "product_name") or card.name,
        uuid=read(folder / "unique_id") or None,
        memory_bytes=number(folder, "mem_info_vram_total"),
        max_core_clock_hz=top_clock("pp_dpm_sclk"),
        max_memory_clock_hz=top_clock("pp_dpm_mclk"),
        power_limit_watts=_watts(folder, "power1_cap"),
        default_power_limit_watts=_watts(folder, "power1_cap_default"),
        ecc=bool(int(checked[1], 16) & 1) if checked else None,
    )


def _with_intel_facts(card: Accelerator, folder: Path) -> Accelerator:
    # As the i915, xe and NPU drivers name it.
    megahertz = number(
        folder, "drm/card*/gt_RP0_freq_mhz", "tile0/gt0/freq0/rp0_freq", "npu_max_frequency_mhz"
    )
    tiles = sum(number(tile, "physical_vram_size_bytes") or 0 for tile in folder.glob("tile*"))
    return replace(
        card,
        memory_bytes=tiles or number(folder, "drm/card*/lmem_total_bytes"),
        max_core_clock_hz=megahertz * 10**6 if megahertz else None,
        power_limit_watts=_watts(folder, "power1_max"),
    )
