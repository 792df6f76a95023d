"""GPUs by identity. Libraries number cards differently, so only a UUID or a PCI address matches."""

import ctypes
import sys
import uuid
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from flopwatt.backends.base import Device
from flopwatt.schema.accelerator import is_placeholder, unique_uuids

Loader = Callable[[str], Any]

_CUDA_LIBRARIES = ("nvcuda.dll",) if sys.platform == "win32" else ("libcuda.so.1",)
_HIP_LIBRARIES = ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6")
# From cuda.h's CUdevice_attribute.
_L2_BYTES, _MAJOR, _MINOR = 38, 75, 76


@dataclass(frozen=True, kw_only=True)
class Card:
    """A GPU as one process's library sees it."""

    # That library's number for it, which means nothing in another.
    ordinal: int
    name: str
    uuid: str | None = None
    pci: str | None = None
    memory_bytes: int | None = None
    cache_bytes: int | None = None
    # NVIDIA's compute capability.
    capability: tuple[int, int] | None = None

    def is_device(self, device: Device) -> bool:
        """Compares both UUID and address: slices share an address, and cards may share a UUID."""
        agree = []
        if not (is_placeholder(self.uuid) or is_placeholder(device.uuid)):
            agree.append(self.uuid == device.uuid)
        if self.pci and device.pci:
            agree.append(self.pci == device.pci)
        return bool(agree) and all(agree)


def pci_address(domain: int, bus: int, device: int, function: int = 0) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


def parse_pci(text: str) -> str:
    """Linux's spelling of an address such as NVML's `00000000:3B:00.0`."""
    return pci_address(*(int(part, 16) for part in text.replace(".", ":").split(":")))


def nvidia_uuid(bare: str, name: str) -> str:
    """A UUID as NVML and `CUDA_VISIBLE_DEVICES` spell it."""
    return f"{'MIG' if ' MIG ' in name else 'GPU'}-{bare}"


def in_slots(kind: str, cards: Iterable[Card]) -> list[tuple[Card, Device]]:
    """Each card with its device, numbered in PCI order so that twin machines match.

    A card that cannot be told apart from the others is left out, with a `UserWarning`.
    """
    seen, known = _with_unique_uuids(list(cards)), []
    addresses = [card.pci for card in seen]
    for card in seen:
        if card.uuid or (card.pci and addresses.count(card.pci) == 1) or len(seen) == 1:
            known.append(card)
        else:
            warnings.warn(
                f"{card.name} ({kind} number {card.ordinal}) is left out: it has no UUID or PCI "
                "address of its own to tell it from the others. Update its driver, or make only "
                "one card visible.",
                stacklevel=2,
            )
    known.sort(key=lambda card: (card.pci or "", card.uuid or "", card.ordinal))
    return [(card, _device(f"{kind}:{index}", card)) for index, card in enumerate(known)]


def gpu_devices(kind: str, cards: Sequence[Card]) -> dict[int, Device]:
    """The devices of a runtime's cards, by `Card.ordinal`, in the slots that all backends use.

    For `cuda` and `rocm`, the driver adds what the runtime does not say, such as a UUID.
    """
    drivers = {"cuda": cuda_cards, "rocm": rocm_cards}
    known = drivers[kind]() if kind in drivers else []
    if len(known) == len(cards) and all(
        card.pci in (None, other.pci) for card, other in zip(cards, known, strict=True)
    ):
        cards = known
    return {card.ordinal: device for card, device in in_slots(kind, cards)}


def _with_unique_uuids(cards: Sequence[Card]) -> list[Card]:
    unique = unique_uuids((card.uuid, index) for index, card in enumerate(cards))
    return [card if card.uuid in unique else replace(card, uuid=None) for card in cards]


def _device(slot: str, card: Card) -> Device:
    # An NVIDIA worker sees its own card alone, and so cannot open a context on another.
    nvidia = card.uuid is not None and card.uuid.startswith(("GPU-", "MIG-"))
    return Device(
        slot=slot,
        name=card.name,
        uuid=card.uuid,
        pci=card.pci,
        memory_bytes=card.memory_bytes,
        cache_bytes=card.cache_bytes,
        environment={"CUDA_VISIBLE_DEVICES": card.uuid} if nvidia and card.uuid else {},
    )


def find(cards: Sequence[Card], device: Device) -> Card:
    """The card that `device` stands for, in this process's numbering."""
    if is_placeholder(device.uuid) and not device.pci:
        # It was the only card when it was discovered.
        found = list(cards) if all(card.name == device.name for card in cards) else []
    else:
        found = [card for card in _with_unique_uuids(cards) if card.is_device(device)]
    if len(found) == 1:
        return found[0]
    problem = "cannot be told from another card" if found else "is not visible to the runtime"
    raise RuntimeError(f"{device.slot} ({_identity(device) or device.name}) {problem}")


def where(card: Card, device: Device) -> str:
    """For `Ran.device`: the slot only if `card` really is that device."""
    return device.slot if card.is_device(device) else f"{card.name} ({_identity(card)})"


def _identity(card: Card | Device) -> str | None:
    return card.pci if is_placeholder(card.uuid) else card.uuid


def cuda_cards(load: Loader = ctypes.CDLL) -> list[Card]:
    """By CUDA ordinal, from the driver. Empty where there is no driver or no card."""
    cuda = _open(load, _CUDA_LIBRARIES)
    cards = []
    for ordinal in range(0 if cuda is None else _count(cuda.cuInit, cuda.cuDeviceGetCount)):
        card = _read(ctypes.c_int, cuda.cuDeviceGet, ordinal)
        name = _text(cuda.cuDeviceGetName, card)
        cache, major, minor = (
            _read(ctypes.c_int, cuda.cuDeviceGetAttribute, attribute, card)
            for attribute in (_L2_BYTES, _MAJOR, _MINOR)
        )
        cards.append(
            Card(
                ordinal=ordinal,
                name=name,
                uuid=nvidia_uuid(_uuid(cuda.cuDeviceGetUuid_v2, card), name),
                pci=parse_pci(_text(cuda.cuDeviceGetPCIBusId, card)),
                memory_bytes=_read(ctypes.c_size_t, cuda.cuDeviceTotalMem_v2, card),
                cache_bytes=cache,
                capability=(major, minor),
            )
        )
    return cards


def rocm_cards(load: Loader = ctypes.CDLL) -> list[Card]:
    """By HIP ordinal. Empty where there is no HIP runtime or no card."""
    hip = _open(load, _HIP_LIBRARIES)
    return [
        Card(
            ordinal=ordinal,
            name=_text(hip.hipDeviceGetName, ordinal),
            uuid=_uuid(hip.hipDeviceGetUuid, ordinal),
            pci=parse_pci(_text(hip.hipDeviceGetPCIBusId, ordinal)),
            memory_bytes=_read(ctypes.c_size_t, hip.hipDeviceTotalMem, ordinal),
        )
        for ordinal in range(0 if hip is None else _count(hip.hipInit, hip.hipGetDeviceCount))
    ]


def _open(load: Loader, names: Sequence[str]) -> Any:
    for name in names:
        try:
            return load(name)
        except OSError:
            continue
    return None


def _count(initialise: Any, count: Any) -> int:
    return 0 if initialise(0) else _read(ctypes.c_int, count)


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"the GPU driver failed with error {status}")


def _read(kind: type[ctypes.c_int] | type[ctypes.c_size_t], function: Any, *arguments: int) -> int:
    value = kind()
    _check(function(ctypes.pointer(value), *arguments))
    return value.value


def _text(function: Any, card: int) -> str:
    buffer = ctypes.create_string_buffer(256)
    _check(function(buffer, len(buffer), card))
    return buffer.value.decode(errors="replace")


def _uuid(function: Any, card: int) -> str:
    buffer = ctypes.create_string_buffer(16)
    _check(function(buffer, card))
    return str(uuid.UUID(bytes=buffer.raw))
