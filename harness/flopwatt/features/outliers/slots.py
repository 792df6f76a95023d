"""Which slot an absent card would have had."""

from collections.abc import Iterator

from msgspec.structs import replace

from flopwatt.features.outliers.nodes import Peers, natural
from flopwatt.features.outliers.records import Finding


def with_slots(findings: list[Finding], peers: Peers) -> Iterator[Finding]:
    """The cards after a lost one take over its number, and that slot must not be blamed."""
    held: dict[str, dict[str, str | None]] = {}
    for node, device in peers.members:
        if not device.sliced:
            held.setdefault(node.name, {})[device.slot] = device.pci
    most = max(map(len, held.values()), default=0)
    full = [slots for slots in held.values() if len(slots) == most]
    for finding in findings:
        own = held.get(finding.node, {})
        if finding.pci:
            slots = {slot for each in full for slot, pci in each.items() if pci == finding.pci}
        else:
            # Without an address only a hole in the numbers tells.
            last = max(map(natural, own), default=[])
            slots = {slot for each in full for slot in each if slot not in own}
            slots = slots if all(natural(slot) < last for slot in slots) else set()
        if len(slots) != 1:
            yield finding
        elif (slot := slots.pop()) in own:
            yield replace(finding, detail=f"{finding.detail} ({slot} on its peers)")
        else:
            yield replace(finding, device=slot)
