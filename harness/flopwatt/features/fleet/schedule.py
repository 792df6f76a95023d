"""Chooses which nodes meet. The same names always give the same pairs."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto

Pair = tuple[str, str]


class Outcome(Enum):
    PENDING = auto()
    PASSED = auto()
    FAILED = auto()


def shuffled(nodes: Iterable[str]) -> list[str]:
    """Neighbours share a switch, so pairs of them would leave the links between switches out."""
    return sorted(nodes, key=lambda name: hashlib.sha256(name.encode()).digest())


def round_robin(nodes: Iterable[str], partners: int) -> list[list[Pair]]:
    """Rounds of disjoint pairs, none repeated. With an odd count, one node sits out each round."""
    ring = shuffled(nodes)
    if len(ring) < 2:
        return []
    # It meets whichever node would sit out.
    extra = None if len(ring) % 2 else ring.pop()
    size = len(ring)
    return [
        [(ring[turn - step], ring[(turn + step) % size]) for step in range(1, size // 2 + 1)]
        + ([] if extra is None else [(ring[turn], extra)])
        for turn in range(min(partners, size))
    ]


def further_pairs(
    nodes: Sequence[str], partners: int, planned: Mapping[Pair, Outcome]
) -> list[Pair]:
    """More pairs for those of `nodes` that would be left with too few partners.

    A node whose pairs have all failed is offered to no other. One that has failed with `partners`
    nodes that work gets no more tries, and none is in more than twice that many pairs.
    """
    met: dict[str, dict[str, Outcome]] = {node: {} for node in nodes}

    def record(pair: Pair, outcome: Outcome) -> None:
        for node, other in (pair, pair[::-1]):
            met.setdefault(node, {})[other] = outcome

    def lacks_partners(node: str) -> bool:
        failed = [other for other, outcome in met[node].items() if outcome is Outcome.FAILED]
        # Until a failing node passes once, its pending pairs are expected to fail too.
        tries = met[node] if node in failing else failed
        at_fault = sum(other not in failing for other in tries) >= partners
        return len(met[node]) - len(failed) < partners and not at_fault

    def has_room(node: str) -> bool:
        return len(met[node]) < 2 * partners

    for pair, outcome in planned.items():
        record(pair, outcome)
    failing = {node for node, others in met.items() if set(others.values()) == {Outcome.FAILED}}
    order = shuffled(nodes)
    offered = [node for node in order if node not in failing]
    lacking = set(filter(lacks_partners, order))
    found: list[Pair] = []
    # Each pass gives a node one more partner, which keeps the pairs in rounds.
    while lacking:
        taken: set[str] = set()
        for node in order:
            if node not in lacking or node in taken:
                continue
            free = (n for n in offered if n != node and n not in met[node] and has_room(n))
            other = min(free, key=lambda n: (n not in lacking, len(met[n])), default=None)
            if other is None or not has_room(node):
                lacking.remove(node)
                continue
            found.append((node, other))
            record((node, other), Outcome.PENDING)
            taken |= {node, other}
            lacking -= {each for each in (node, other) if not lacks_partners(each)}
    return found
