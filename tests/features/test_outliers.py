from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from flopwatt.features.outliers.verdict import find_outliers
from support.fleets import SPREADS, alarm_rate, detection_rates, fleet, pci_of, uuid_of


def runs(**plan):
    return list(fleet(**{"cases": 3, **plan}))


def named(records):
    return [(f.kind, int(f.node[3:]), f.device) for f in find_outliers(records).findings]


@pytest.mark.parametrize("spread", SPREADS.values(), ids=SPREADS)
def test_planted_faults_are_named(spread):
    rates = detection_rates(range(50), cases=2, **spread)
    assert rates["slow"] >= 0.75
    assert min(rates["fading"], rates["absent"]) >= 0.99


@pytest.mark.parametrize(("nodes", "cards"), [(8, 8), (5, 1)])
def test_healthy_fleets_are_left_alone(nodes, cards):
    assert alarm_rate(range(300), nodes=nodes, cards=cards, cases=1, node_spread=0.01) <= 0.01


def test_each_fault_is_named_once_with_what_differs():
    verdict = find_outliers(
        runs(
            soak=True,
            slow={(1, 2): 0.2},
            facts={(1, 2): {"power_limit_watts": 500.0}},
            fading={(2, 2): 0.3},
            missing=((3, 4),),
            hungry={(4, 4): 0.25},
            failing={(5, 0): "crashed"},
            slow_in_one={(6, 1): 0.3},
        )
    )
    slow, _, absent, *_ = found = verdict.findings
    assert [f.kind for f in found] == ["slow", "fading", "absent", "power-hungry", "wrong", "slow"]
    assert (slow.uuid, slow.gap) == (uuid_of(1, 2), pytest.approx(-0.2, abs=0.05))
    assert [(c.value, c.peers) for c in slow.differences] == [("500 W", "700 W")]
    assert (absent.pci, absent.value, absent.peers_value) == (pci_of(4), 7, 8)
    assert msgspec.json.decode(msgspec.json.encode(verdict), type=type(verdict)) == verdict


@pytest.mark.parametrize(("nodes", "cards"), [(8, 8), (8, 4), (2, 8)])
def test_several_slow_cards_of_a_node_do_not_hide_each_other(nodes, cards):
    found = named(runs(nodes=nodes, slow={(1, card): 0.2 for card in range(cards)}))
    assert found == [("slow", 1, f"cuda:{card}") for card in range(cards)]


def test_models_and_node_types_are_not_held_against_each_other():
    other = runs(nodes=1, first=20, model="NVIDIA A100", speed=0.4)
    verdict = find_outliers(runs() + runs(nodes=3, cards=4, first=10) + other)
    assert not verdict.findings
    assert [group.devices for group in verdict.groups] == [76, 8]


def test_four_peers_are_too_few_however_often_they_ran_but_wrong_needs_none():
    verdict = find_outliers(
        2 * runs(nodes=1, cards=4, slow={(0, 1): 0.6}, failing={(0, 2): "wrong"})
    )
    assert [finding.kind for finding in verdict.findings] == ["wrong"]
    assert "cannot judge with 4" in next(
        c.reason for c in verdict.groups[0].checks if c.kind == "slow"
    )


def test_a_small_gap_in_a_fleet_without_spread_is_no_finding():
    found = named(runs(spread=0, noise=0, slow={(0, 0): 0.005, (1, 1): 0.04}))
    assert found == [("slow", 1, "cuda:1")]


def test_the_newest_run_counts():
    later = runs(seed=1)[1]
    later = replace(later, started=later.started + timedelta(days=1))
    assert not named([later, *runs(slow={(1, 2): 0.3})])


def test_a_failure_that_all_share_is_told_and_blames_nobody():
    verdict = find_outliers(runs(nodes=1, failing={(0, card): "error" for card in range(8)}))
    assert not verdict.findings
    assert [(each.status, each.devices) for each in verdict.shared_failures] == [("error", 8)]


def test_a_card_without_results_is_absent_only_from_a_finished_run():
    first, *rest = runs()
    short = replace(first, results=first.results[:-3])
    assert [f.uuid for f in find_outliers([short, *rest]).findings] == [uuid_of(0, 7)]
    assert not named([replace(short, complete=False), *rest])


def test_a_node_that_lost_all_its_cards_is_named():
    found = named(runs(missing=tuple((2, card) for card in range(8))))
    assert found == [("absent", 2, f"cuda:{card}") for card in range(8)]
