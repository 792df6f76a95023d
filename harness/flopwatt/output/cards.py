"""Describes a machine's accelerators in words."""

from collections.abc import Iterator, Sequence

from flopwatt.output.units import MEMORY, count, quantity
from flopwatt.schema.accelerator import Accelerator, Link


def cards_summary(cards: Sequence[Accelerator]) -> Iterator[str]:
    for name in dict.fromkeys(card.name for card in cards):
        alike = [card for card in cards if card.name == name]
        given = sum(not card.withheld for card in alike)
        if given < len(alike):
            yield f"{given} of {len(alike)} × {name}"
        else:
            yield f"{given} × {name}" if given > 1 else name


def card_facts(card: Accelerator) -> list[tuple[str, str]]:
    facts = {
        "address": _listed(card.pci, card.uuid),
        "driver": " ".join(filter(None, [card.driver, card.driver_version])),
        "cores": _listed(
            count(card.cores, "core") if card.cores else None, _clock(card.max_core_clock_hz)
        ),
        "memory": _listed(
            size(card.memory_bytes),
            f"{card.memory_bus_bits}-bit bus" if card.memory_bus_bits else None,
            _clock(card.max_memory_clock_hz),
            None if card.ecc is None else f"ECC {_state(card.ecc)}",
        ),
        "power limit": f"{card.power_limit_watts:g} W" if card.power_limit_watts else None,
        "PCIe": _link(card.pcie) if card.pcie else None,
        "MIG": None if card.mig is None else _state(card.mig),
    }
    slices = [("", _listed(part.name, size(part.memory_bytes), part.uuid)) for part in card.slices]
    return [(name, text) for name, text in facts.items() if text] + slices


def size(memory_bytes: int | None) -> str | None:
    return quantity(memory_bytes, MEMORY) if memory_bytes else None


def _listed(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def _state(on: bool) -> str:
    return "on" if on else "off"


def _clock(hertz: int | None) -> str | None:
    return f"up to {hertz / 1e6:.0f} MHz" if hertz else None


def _link(link: Link) -> str:
    def say(generation: int | None, width: int | None, when: str) -> str | None:
        parts = [f"Gen{generation}" if generation else "", f"x{width}" if width else ""]
        return " ".join(filter(None, [*parts, when])) if any(parts) else None

    return _listed(
        say(link.generation, link.width, "now"), say(link.max_generation, link.max_width, "at most")
    )
