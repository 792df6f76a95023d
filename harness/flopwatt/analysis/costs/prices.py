"""Which entry of a costs file prices which hardware."""

import json
import re
from collections.abc import Iterable

from msgspec import Struct

from flopwatt.schema.accelerator import card_of
from flopwatt.schema.costs import Costs, Entry
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run


class Hardware(Struct, frozen=True, kw_only=True):
    """The facts about a device that an entry of the costs file can match."""

    # The runtime's name for the device first, then its card's or its CPU's.
    names: tuple[str, ...] = ()
    device: str = ""
    machine: str = ""
    host: str = ""
    # Each is `KEY=VALUE`.
    tags: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return self.names[0] if self.names else f"{self.device} of {self.machine}"


def hardware_of(run: Run, result: Result) -> Hardware:
    machine = run.machine
    card = card_of(machine.accelerators, result.device_uuid, result.device_pci)
    # Only work on the CPU gets the CPU's name. Otherwise a card would match the CPU's price.
    on_cpu = result.device_kind == "cpu"
    names = (result.device_name, card and card.name, machine.cpu if on_cpu else None)
    return Hardware(
        names=tuple(dict.fromkeys(name for name in names if name)),
        device=result.device,
        machine=machine.hardware,
        host=machine.host,
        tags=tuple(f"{key}={value}" for key, value in run.tags.items()),
    )


def entry_for(costs: Costs, hardware: Hardware) -> int | None:
    """The number, from 1, of the entry that prices `hardware`."""
    found = _matches(costs, hardware)
    if len(found) > 1:
        entries = " and ".join(describe(costs, number) for number in found)
        raise UserError(
            f"In the costs file, {entries} each match {hardware.label} on {hardware.host}.",
            f"Narrow them until one does: with the name in full, device, machine, host or tag. "
            f"This one is: {', '.join(selector_lines(hardware))}.",
        )
    return next(iter(found), None)


def notes_on(costs: Costs, fleet: Iterable[Hardware]) -> list[str]:
    """Entries that match nothing, and those that match unlike devices."""
    priced: dict[int, list[Hardware]] = {}
    for hardware in dict.fromkeys(fleet):
        for number in _matches(costs, hardware):
            priced.setdefault(number, []).append(hardware)
    notes = []
    for number in range(1, len(costs.hardware) + 1):
        kinds = {_words(one.label): one.label for one in priced.get(number, ())}
        if not kinds:
            notes.append(f"In the costs file, {describe(costs, number)} matches no device.")
        elif len(kinds) > 1:
            notes.append(
                f"In the costs file, {describe(costs, number)} gives the same price to "
                f"{' and '.join(kinds.values())}."
            )
    return notes


def describe(costs: Costs, number: int) -> str:
    selectors = costs.hardware[number - 1].selectors
    return f"entry {number} ({', '.join(_line(*pair) for pair in selectors.items())})"


def selector_lines(hardware: Hardware) -> list[str]:
    """The lines of an entry that matches `hardware`."""
    if hardware.names and _words(hardware.names[0]):
        return [_line("name", hardware.names[0])]
    return [_line("machine", hardware.machine), _line("device", hardware.device)]


def _line(key: str, value: str) -> str:
    # A JSON string is also a valid TOML string.
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"


def _matches(costs: Costs, hardware: Hardware) -> list[int]:
    found = {n: entry for n, entry in enumerate(costs.hardware, 1) if _fits(entry, hardware)}
    # `RTX 4070` also matches `RTX 4070 Ti`, so an entry with the full name wins over a partial one.
    full = [_words(name) for name in hardware.names]
    if any(entry.name and _words(entry.name) in full for entry in found.values()):
        found = {n: e for n, e in found.items() if not e.name or _words(e.name) in full}
    return list(found)


def _fits(entry: Entry, hardware: Hardware) -> bool:
    def among(wanted: str | None, *values: str) -> bool:
        return wanted is None or wanted.casefold() in [value.casefold() for value in values]

    return (
        (entry.name is None or any(_words(entry.name) in _words(n) for n in hardware.names))
        and among(entry.device, hardware.device, hardware.device.partition(":")[0])
        and among(entry.machine, hardware.machine)
        and among(entry.host, hardware.host)
        and among(entry.tag, *hardware.tags)
    )


def _words(name: str) -> str:
    """The name's words with spaces around them, so that `in` does not find A10 in A100."""
    words = re.findall(r"[^\W_]+", re.sub(r"\((r|tm)\)", " ", name.casefold()))
    return f" {' '.join(words)} " if words else ""
