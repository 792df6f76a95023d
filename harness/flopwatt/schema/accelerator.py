"""A card in a machine, and which card a result ran on."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

# A driver that does not know a UUID gives zeros. An AMD card with no serial gives "XX" and zeros.
_PLACEHOLDER = re.compile(r"(?:gpu-|mig-)?(?:5858)?[0-]{16,}", re.IGNORECASE)


class Link(Struct, frozen=True, kw_only=True):
    """A PCIe link. An idle card may lower its generation to save power."""

    generation: int | None = None
    width: int | None = None
    max_generation: int | None = None
    max_width: int | None = None


class Slice(Struct, frozen=True, kw_only=True):
    """A MIG instance."""

    uuid: str
    name: str | None = None
    memory_bytes: int | None = None


class Accelerator(Struct, frozen=True, kw_only=True):
    """A GPU, NPU or TPU. What could not be read is null."""

    vendor: str
    # `gpu`, `npu` or `tpu`.
    kind: str = "gpu"
    name: str
    # Equal on cards of the same make: the card's part of `Machine.hardware`.
    model: str
    uuid: str | None = None
    pci: str | None = None
    # Vendor and device: `10de:2330`.
    pci_id: str | None = None
    driver: str | None = None
    driver_version: str | None = None
    memory_bytes: int | None = None
    cores: int | None = None
    memory_bus_bits: int | None = None
    max_core_clock_hz: int | None = None
    max_memory_clock_hz: int | None = None
    power_limit_watts: float | None = None
    default_power_limit_watts: float | None = None
    pcie: Link | None = None
    ecc: bool | None = None
    mig: bool | None = None
    slices: tuple[Slice, ...] = ()
    # The driver works, but keeps this card from the container or job.
    withheld: bool = False
    # Why the driver gave no information about it.
    reason: str | None = None


class UnusedCard(Struct, frozen=True, kw_only=True):
    """A card that no installed runtime can use."""

    name: str
    pci: str | None = None
    reason: str
    remedy: str


def is_placeholder(uuid: str | None) -> bool:
    """Whether the value is a driver's way of saying that the card has no UUID."""
    return not uuid or _PLACEHOLDER.fullmatch(uuid) is not None


def unique_uuids(sightings: Iterable[tuple[str | None, str | int | None]]) -> set[str]:
    """The UUIDs that identify a card: no placeholder, and none that two cards share.

    Each UUID is paired with something else that identifies its card, such as an address, or None.
    """
    seen = set(sightings)
    cards = Counter(uuid for uuid, card in seen if card is not None)
    return {uuid for uuid, _ in seen if uuid and cards[uuid] < 2 and not is_placeholder(uuid)}


def with_unique_uuids(cards: Sequence[Accelerator]) -> list[Accelerator]:
    """The cards, with null for each UUID that identifies nothing."""
    unique = unique_uuids((card.uuid, index) for index, card in enumerate(cards))
    return [card if card.uuid in unique else replace(card, uuid=None) for card in cards]


def card_of(cards: Sequence[Accelerator], uuid: str | None, pci: str | None) -> Accelerator | None:
    """The card behind a device. Only NVIDIA's UUIDs are spelt alike by every library."""
    owners = [c for c in cards if uuid in (c.uuid, *(part.uuid for part in c.slices))]
    if len(owners) == 1 and not is_placeholder(uuid):
        return owners[0]
    return next((card for card in cards if pci and card.pci == pci), None)


def is_host(slot: str) -> bool:
    """Whether the device is the host's CPU, for which ONNX Runtime has several names."""
    kind = slot.partition(":")[0]
    return kind in ("cpu", "acl", "armnn", "dnnl", "xnnpack") or kind.endswith("-cpu")
