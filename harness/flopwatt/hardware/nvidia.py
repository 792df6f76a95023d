"""NVIDIA's cards, from NVML. A call can hang with its driver, so only workers make them."""

import re
from typing import Any

from msgspec.structs import replace

from flopwatt.backends.cards import parse_pci
from flopwatt.schema.accelerator import Accelerator, Link, Slice

UNNAMED = Accelerator(vendor="NVIDIA", name="NVIDIA GPU", model="nvidia-gpu")


class Nvml:
    """The `pynvml` module, started. Raises its `NVMLError` where there is no working driver."""

    def __init__(self, module: Any) -> None:
        self.module = module
        module.nvmlInit()

    def ask(self, query: str, *arguments: object) -> Any:
        """The answer of `nvmlDeviceGet<query>`, or None: each query may fail alone."""
        function = getattr(self.module, f"nvmlDeviceGet{query}")
        try:
            return function(*arguments)
        except Exception:  # a query that an old driver lacks does not always raise `NVMLError`
            return None

    def handle(self, uuid: str | None, pci: str | None) -> Any:
        """A card's or a MIG slice's handle, or None."""
        if uuid and (found := self.ask("HandleByUUID", uuid)) is not None:
            return found
        # The address of a slice is its whole card's.
        whole = pci and not (uuid or "").startswith("MIG-")
        return self.ask("HandleByPciBusId", pci) if whole else None


def model_of(name: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", re.sub(r"nvidia|geforce|tesla", "", name.lower())))


def survey(module: Any) -> list[Accelerator] | str:
    """The cards that NVML lets this process see, or why it does not work."""
    try:
        nvml = Nvml(module)
        count = module.nvmlDeviceGetCount()
    except module.NVMLError as error:
        return str(error)
    try:
        version = module.nvmlSystemGetDriverVersion()
    except module.NVMLError:
        version = None
    cards = []
    for index in range(count):
        try:
            cards.append(_card(nvml, module.nvmlDeviceGetHandleByIndex(index), version))
        except module.NVMLError as error:
            cards.append(replace(UNNAMED, reason=f"NVML failed: {error}"))
    return cards


def _card(nvml: Nvml, handle: Any, version: str | None) -> Accelerator:
    def ask(query: str, *arguments: object) -> Any:
        """The answer, with 0 as None: a virtual GPU gives 0 for figures that it lacks."""
        return nvml.ask(query, handle, *arguments) or None

    def top_clock(domain: int) -> int | None:
        megahertz = ask("MaxClockInfo", domain)
        return int(megahertz) * 10**6 if megahertz else None

    name, bus, milliwatts = ask("Name"), ask("PciInfo"), ask("EnforcedPowerLimit")
    default_milliwatts = ask("PowerManagementDefaultLimit")
    # Each is the mode now, then the mode after a reset.
    ecc, mig = ask("EccMode"), ask("MigMode")
    link = Link(
        generation=ask("CurrPcieLinkGeneration"),
        width=ask("CurrPcieLinkWidth"),
        # The plain maximum is already lowered to the slot's.
        max_generation=ask("GpuMaxPcieLinkGeneration") or ask("MaxPcieLinkGeneration"),
        max_width=ask("MaxPcieLinkWidth"),
    )
    return Accelerator(
        vendor="NVIDIA",
        name=name or UNNAMED.name,
        model=model_of(name or "") or UNNAMED.model,
        uuid=ask("UUID"),
        pci=_address(bus.busId) if bus else None,
        pci_id=f"{bus.pciDeviceId & 0xFFFF:04x}:{bus.pciDeviceId >> 16:04x}" if bus else None,
        driver="nvidia",
        driver_version=version,
        memory_bytes=_memory(nvml, handle),
        cores=ask("NumGpuCores"),
        memory_bus_bits=ask("MemoryBusWidth"),
        max_core_clock_hz=top_clock(nvml.module.NVML_CLOCK_SM),
        max_memory_clock_hz=top_clock(nvml.module.NVML_CLOCK_MEM),
        power_limit_watts=milliwatts / 1000 if milliwatts else None,
        default_power_limit_watts=default_milliwatts / 1000 if default_milliwatts else None,
        pcie=None if link == Link() else link,
        ecc=bool(ecc[0]) if ecc else None,
        mig=bool(mig[0]) if mig else None,
        slices=_slices(nvml, handle) if mig and mig[0] else (),
    )


def _address(text: str) -> str | None:
    return parse_pci(text) if re.fullmatch(r"(?i)([0-9a-f]+:){2}[0-9a-f]+\.\d", text) else None


def _memory(nvml: Nvml, handle: Any) -> int | None:
    memory = nvml.ask("MemoryInfo", handle)
    return int(memory.total) or None if memory else None


def _slices(nvml: Nvml, card: Any) -> tuple[Slice, ...]:
    places = range(nvml.ask("MaxMigDeviceCount", card) or 0)
    handles = (nvml.ask("MigDeviceHandleByIndex", card, index) for index in places)
    return tuple(
        Slice(uuid=uuid, name=nvml.ask("Name", handle), memory_bytes=_memory(nvml, handle))
        for handle in handles
        if handle is not None and (uuid := nvml.ask("UUID", handle))
    )
