"""Which nodes meet."""

import random
from collections import Counter

import pytest

from flopwatt.features.fleet.schedule import Outcome, further_pairs, round_robin


def names(count):
    return [f"n{i}" for i in range(count)]


def planned(nodes, partners):
    first = [pair for pairs in round_robin(nodes, partners) for pair in pairs]
    return first + further_pairs(nodes, partners, dict.fromkeys(first, Outcome.PENDING))


def played(nodes, partners, passes):
    """Every pair's outcome, once no more are added."""
    outcomes, pairs = {}, planned(nodes, partners)
    while pairs:
        assert not {frozenset(pair) for pair in pairs} & set(map(frozenset, outcomes))
        outcomes |= {pair: Outcome.PASSED if passes(pair) else Outcome.FAILED for pair in pairs}
        pairs = further_pairs(nodes, partners, outcomes)
    return outcomes


def degrees(pairs):
    return Counter(node for pair in pairs for node in pair)


@pytest.mark.parametrize("partners", [1, 2, 3, 4, 7])
def test_every_node_meets_its_partners_in_rounds_of_disjoint_pairs(partners):
    for count in (*range(20), 255, 256):
        nodes = names(count)
        for pairs in round_robin(nodes, partners):
            assert len(degrees(pairs)) == 2 * len(pairs) == count - count % 2
        pairs, wanted = planned(nodes, partners), min(partners, count - 1)
        assert len({frozenset(pair) for pair in pairs if pair[0] != pair[1]}) == len(pairs)
        met = degrees(pairs)
        assert all(wanted <= met[node] <= wanted + 1 for node in nodes), count
        assert len(pairs) <= count * wanted // 2 + 2 * (count % 2)


def test_the_schedule_depends_on_the_names_alone_and_links_the_whole_fleet():
    nodes = names(256)
    pairs = planned(nodes, 3)
    assert pairs == planned(random.Random(1).sample(nodes, 256), 3)
    # With 16 to a switch, 6% of all possible pairs share one.
    assert sum(int(a[1:]) // 16 == int(b[1:]) // 16 for a, b in pairs) < 0.12 * len(pairs)
    reached = {"n0"}
    while more := {n for pair in pairs if reached & set(pair) for n in pair} - reached:
        reached |= more
    assert len(reached) == 256


@pytest.mark.parametrize("seed", range(30))
def test_nodes_that_fail_cost_no_other_node_its_partners(seed):
    chance = random.Random(seed)
    nodes = names(chance.randint(10, 60))
    bad = set(chance.sample(nodes, chance.randint(1, len(nodes) // 5)))
    outcomes = played(nodes, 3, bad.isdisjoint)
    passed = degrees(pair for pair, outcome in outcomes.items() if outcome is Outcome.PASSED)
    assert all(passed[node] >= 3 for node in set(nodes) - bad)
    assert max(degrees(outcomes).values()) <= 6


def test_a_node_whose_partners_are_all_bad_gets_good_ones():
    nodes = names(32)
    bad = {n for pair in planned(nodes, 3) if "n0" in pair for n in pair} - {"n0"}
    outcomes = played(nodes, 3, bad.isdisjoint)
    assert sum("n0" in pair and each is Outcome.PASSED for pair, each in outcomes.items()) == 3


def test_a_fault_of_the_whole_fleet_is_not_tried_again():
    assert len(played(names(64), 3, lambda pair: False)) == 96
    only = planned(names(64), 3)[0]
    assert len(played(names(64), 3, only.__eq__)) <= 96 + 6
