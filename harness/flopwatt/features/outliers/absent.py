"""Cards that a node lacks, and cards that it lists but cannot use."""

from collections import Counter
from collections.abc import Iterator
from statistics import median_low

from msgspec.structs import replace

from flopwatt.features.outliers.nodes import (
    NodeHistory,
    Omissions,
    PeerGroup,
    natural_order,
    same_card,
)
from flopwatt.features.outliers.records import Check, Finding, Kind, Subject
from flopwatt.schema.accelerator import Accelerator

# Nodes with fewer cards count as another type of node once they are this share of the nodes.
_TYPE_SHARE = 0.25
# Nobody sells a node with seven cards, so such a node is always missing one.
_ALWAYS_INCOMPLETE = 7
# A node with half the cards is reported only if at least this many nodes have the full count.
_LEAST_FULL_NODES = 4


class CardCounts:
    """Which cards of each group's model the nodes list."""

    def __init__(self, nodes: list[NodeHistory], groups: list[PeerGroup], notes: Omissions) -> None:
        self._notes = notes
        self._nodes = {node.name: node for node in nodes}
        # By group and node.
        self._cards: dict[str, dict[str, list[Accelerator]]] = {}
        self._without_cards: dict[str, list[NodeHistory]] = {}
        self._selection_keys: dict[str | None, set[object]] = {}
        owners: dict[tuple[str, str], PeerGroup] = {}
        # Whole cards come first. A MIG card is counted in their group, or else in that of its
        # slices.
        for peers in sorted(groups, key=lambda peers: peers.members[0][1].sliced):
            for card in (d.card for _, d in peers.members if d.card and not d.card.reason):
                for key in filter(None, (card.model, card.pci_id, card.vendor)):
                    owners.setdefault((peers.cpu, key), peers)
            if peers.subject is Subject.RANKS:
                # Where the cards ran nothing alone, they are counted here.
                owners.setdefault((peers.cpu, peers.model_name), peers)
            elif peers.members[0][1].is_accelerator:
                owners.setdefault((peers.cpu, peers.model), peers)
                owners.setdefault((peers.cpu, ""), peers)
        for node in nodes:
            self._add_node(node, owners)

    def _add_node(self, node: NodeHistory, owners: dict[tuple[str, str], PeerGroup]) -> None:
        cpu, placed = node.newest.cpu, False
        for run in node.runs:
            for device in run.devices:
                model = device.card.model if device.card else device.model
                self._selection_keys.setdefault(model, set()).add(run.selection_key)
        listed = node.newest.machine.accelerators
        for card in listed:
            keys = (card.model, card.pci_id, card.name)
            peers = next((owners[cpu, key] for key in keys if key and (cpu, key) in owners), None)
            if peers is None and card.reason:
                # The driver gave no name for this card, so put it with its vendor's other cards.
                siblings = (c for c in listed if c.vendor == card.vendor and not c.reason)
                peers = next(filter(None, (owners.get((cpu, c.model)) for c in siblings)), None)
                peers = peers or owners.get((cpu, card.vendor))
            if peers:
                self._cards.setdefault(peers.name, {}).setdefault(node.name, []).append(card)
                placed = True
            elif not any(d.card and same_card(d.card, card) for d in node.devices):
                self._notes.add(card.name, card.reason or "no run measured it", node.name)
        used = [device for device in node.devices if device.is_accelerator]
        if not listed and node.newest.selection_key:
            # The node lists no cards (its PCI bus is hidden), so infer them from the results.
            for d in (d for d in used if not d.sliced and d.model):
                card = Accelerator(vendor="", name=d.name, model=d.model or "", pci=d.pci)
                name = owners[cpu, card.model].name
                self._cards.setdefault(name, {}).setdefault(node.name, []).append(card)
        together = any(d.subject is Subject.RANKS and d.name != "CPU" for d in node.devices)
        if not (placed or used or together) and (peers := owners.get((cpu, ""))):
            self._without_cards.setdefault(peers.name, []).append(node)

    def covers(self, peers: PeerGroup) -> bool:
        return peers.members[0][1].is_accelerator or peers.name in self._cards

    def check(self, peers: PeerGroup) -> Check:
        count = len(self._cards.get(peers.name, ())) + len(self._without_cards.get(peers.name, ()))
        reason = None if count > 1 else "no other node shows how many cards there should be"
        return Check(kind=Kind.ABSENT, judged=reason is None, peers=count, reason=reason)

    def findings(self, peers: PeerGroup) -> Iterator[Finding]:
        if cards := self._cards.get(peers.name):
            unusable = self._unusable(peers, cards) if peers.subject is Subject.DEVICE else ()
            found = [*unusable, *self._missing(peers, cards)]
            yield from _with_slots(found, peers)

    def _unusable(self, peers: PeerGroup, cards: dict[str, list[Accelerator]]) -> Iterator[Finding]:
        withheld = {name: sum(card.withheld for card in own) for name, own in cards.items()}
        usual = median_low(withheld.values())
        models = {card.model for own in cards.values() for card in own}
        selection_keys = set().union(*(self._selection_keys.get(model, ()) for model in models)) - {
            None
        }
        driver_responds = any(not card.reason for own in cards.values() for card in own)
        for name, own in cards.items():
            node = self._nodes[name]
            if not node.newest.machine.accelerators:
                continue
            # The last run that should have used every card, and those after it.
            due = max(
                (i for i, run in enumerate(node.runs) if run.selection_key in selection_keys),
                default=None,
            )
            used = [d for run in node.runs[due or 0 :] for d in run.devices if d.is_accelerator]
            # A device that matches no listed card could be any of the cards that seem unused.
            unmatched = len({device.place for device in used if device.card is None})
            unused = [c for c in own if not any(d.card and same_card(d.card, c) for d in used)]
            for card in unused if len(unused) > unmatched else ():
                expected = due is not None and any(
                    same_card(card, listed) for listed in node.runs[due].machine.accelerators
                )
                if card.reason and driver_responds and (expected or not unmatched):
                    detail = f"listed, but its driver says nothing of it: {card.reason}"
                elif card.withheld and withheld[name] > usual and expected:
                    detail = "on the bus, but its driver does not offer it"
                elif expected and not card.withheld:
                    detail = "listed, but no backend ran anything on it"
                else:
                    why = "the job was not given them" if card.withheld else "no run reached them"
                    self._notes.add(f"some cards of {peers.name}", why, name)
                    continue
                yield _absent(peers, name, detail, len(cards), uuid=card.uuid, pci=card.pci)

    def _missing(self, peers: PeerGroup, cards: dict[str, list[Accelerator]]) -> Iterator[Finding]:
        by_count: dict[int, list[NodeHistory]] = {}
        for name, own in cards.items():
            by_count.setdefault(len(own), []).append(self._nodes[name])
        if bare := self._without_cards.get(peers.name):
            by_count[0] = bare
        models = {card.model for own in cards.values() for card in own}
        total = sum(map(len, by_count.values()))
        full = max(by_count)
        for count in sorted(by_count, reverse=True):
            nodes, whole = by_count[count], by_count[full]
            own_type = count == full or _is_a_type(count, len(nodes), full, len(whole))
            addresses = Counter(card.pci for node in whole for card in cards[node.name])
            agreed = {pci for pci, n in addresses.items() if pci and 2 * n > len(whole)}
            hosts = {_host(node) for node in whole}
            for node in nodes:
                own = cards.get(node.name, [])
                most_ever = max(
                    (
                        [c for c in run.machine.accelerators if c.model in models]
                        for run in node.runs
                    ),
                    key=len,
                )
                if len(most_ever) > count:
                    lost = [
                        (c.uuid, c.pci) for c in most_ever if not any(same_card(c, o) for o in own)
                    ]
                    yield from _missing_cards(
                        peers, node, count, len(most_ever), "its earlier", lost, total
                    )
                elif own_type or (2 * count <= full and _host(node) not in hosts):
                    if count < full:
                        why = f"treated as a different type of node from those with {full}"
                        self._notes.add(f"having {count} × {peers.model_name}", why, node.name)
                else:
                    present = {card.pci for card in own}
                    lost = [(None, pci) for pci in sorted(agreed - present) if present <= agreed]
                    yield from _missing_cards(peers, node, count, full, "its peers'", lost, total)
            if own_type and count:
                full = count


def _is_a_type(count: int, nodes: int, full: int, full_nodes: int) -> bool:
    """Whether `nodes` nodes were built with `count` cards, where `full_nodes` have `full`."""
    common = nodes > 1 and nodes >= _TYPE_SHARE * (nodes + full_nodes)
    if count == 0:
        return nodes > 1 and nodes > _TYPE_SHARE * (nodes + full_nodes)
    if 2 * count <= full and full % count == 0:
        # Losing one card is common. Two nodes are unlikely to have both lost half of theirs.
        return full_nodes < _LEAST_FULL_NODES or (common if full - count == 1 else nodes > 1)
    if count % 2:
        return count != _ALWAYS_INCOMPLETE and nodes > full_nodes
    return common


def _host(node: NodeHistory) -> tuple[int | None, int]:
    """The host's cores and memory. A node that differs in these was built to another design."""
    machine = node.newest.machine
    return machine.logical_cores, round((machine.memory_bytes or 0) / 2**35)


def _missing_cards(
    peers: PeerGroup,
    node: NodeHistory,
    count: int,
    full: int,
    whose: str,
    lost: list[tuple[str | None, str | None]],
    nodes: int,
) -> Iterator[Finding]:
    """One finding for each card where it is known which are missing, or else one for all."""
    for uuid, pci in lost if len(lost) == full - count else [(None, None)]:
        detail = f"the node has {count} of {whose} {full} cards"
        detail += f", and none at {pci}" if pci else ""
        yield _absent(peers, node.name, detail, nodes, uuid=uuid, pci=pci, cards=(count, full))


def _absent(
    peers: PeerGroup,
    node: str,
    detail: str,
    nodes: int,
    *,
    uuid: str | None,
    pci: str | None,
    cards: tuple[int, int] | None = None,
) -> Finding:
    return Finding(
        kind=Kind.ABSENT,
        node=node,
        uuid=uuid,
        pci=pci,
        group=peers.name,
        gap=cards[0] / cards[1] - 1 if cards else None,
        value=cards[0] if cards else None,
        peers_value=cards[1] if cards else None,
        unit="cards" if cards else None,
        peers=nodes,
        detail=detail,
    )


def _with_slots(findings: list[Finding], peers: PeerGroup) -> Iterator[Finding]:
    """Add the slot that each absent card has on its peers, where that is known.

    The cards after a lost one are renumbered. If a working card now has that slot, the slot is only
    mentioned in the detail.
    """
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
            # Without a PCI address, only a gap in the slot numbers shows which card is absent.
            last = max(map(natural_order, own), default=[])
            slots = {slot for each in full for slot in each if slot not in own}
            slots = slots if all(natural_order(slot) < last for slot in slots) else set()
        if len(slots) != 1:
            yield finding
        elif (slot := slots.pop()) in own:
            yield replace(finding, detail=f"{finding.detail} ({slot} on its peers)")
        else:
            yield replace(finding, device=slot)
