"""`outliers` on runs of two nodes, and on several ranks within one."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from flopwatt.commands import fleet_folder as ledgers
from flopwatt.features.outliers.verdict import find_outliers
from flopwatt.features.report import fleet as section
from flopwatt.features.report.runs import ReportRuns
from flopwatt.schema.anonymize import anonymize
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import NO_LINK
from support.collective_runs import GIB, KIB, MIB, exchange, pairs
from support.fleets import fleet, node_name
from support.paired_fleets import paired, partners_of, schedule
from support.records import save


def named(verdict):
    return {(finding.node, finding.kind) for finding in verdict.findings}


def slow(*nodes):
    return {(node_name(node), "slow") for node in nodes}


def pair_name(pair):
    return ",".join(map(node_name, sorted(pair)))


def left_out(verdict, words):
    return {node for each in verdict.left_out if words in each.reason for node in each.nodes}


def written(runs):
    (folder := Path("runs")).mkdir()
    for run in runs:
        names = dict.fromkeys(rank.node for rank in run.results[0].ranks)
        save(ledgers.run_file(folder, ledgers.name_of(names)), run)
    return folder


def test_three_slow_nodes_of_256_are_named_and_no_partner_is(cli):
    folder = written(paired(nodes=256, slow={17: 0.2, 100: 0.2, 231: 0.2}, noise=0.03))
    status, verdict = cli.json("outliers", folder)
    assert (status, verdict["runs"], verdict["nodes"], verdict["devices"]) == (1, 384, 256, 0)
    assert {(f["node"], f["kind"]) for f in verdict["findings"]} == slow(17, 100, 231)
    for finding in verdict["findings"]:
        assert finding["gap"] == pytest.approx(-0.2, abs=0.04)
        assert finding["partners"] == [*map(node_name, partners_of(int(finding["node"][3:]), 256))]
    assert verdict["left_out"] == []


def test_a_healthy_fleet_passes(cli):
    status, out, _ = cli("outliers", written(paired()))
    assert status == 0
    assert out.startswith("No findings among 16 network connections on 16 nodes.\n")


def test_slow_nodes_that_were_paired_are_each_named():
    chain = [0, *partners_of(0, 64)[:2]]
    for nodes in (chain[:2], chain):
        verdict = find_outliers(paired(nodes=64, slow=dict.fromkeys(nodes, 0.25)))
        assert named(verdict) == slow(*nodes)


@pytest.mark.parametrize("fault", ["slow", "failing"])
def test_a_node_whose_partners_are_all_at_fault_is_not_judged(fault):
    others = partners_of(0, 64)
    plan = {fault: dict.fromkeys(others, 0.25 if fault == "slow" else "timeout")}
    verdict = find_outliers(paired(nodes=64, **plan))
    assert {finding.node for finding in verdict.findings} == set(map(node_name, others))
    why = "each of its partners is slow" if fault == "slow" else "none of its pairs has a rate"
    assert node_name(0) in left_out(verdict, why)
    assert verdict.groups[0].rows[0].gap is None


@pytest.mark.parametrize(("fault", "value"), [("slow", 0.3), ("failing", "crashed")])
def test_one_bad_pair_is_named_and_neither_of_its_nodes(fault, value):
    pair = schedule(16)[5]
    (finding,) = find_outliers(paired(**{fault: {pair: value}})).findings
    assert (finding.node, ",".join(finding.pair)) == (pair_name(pair),) * 2
    assert "Both nodes do well with others" in finding.detail


@pytest.mark.parametrize("nodes", [3, 16])
@pytest.mark.parametrize("status", ["wrong", "timeout", "error"])
def test_a_node_that_fails_with_every_partner_is_named(nodes, status):
    verdict = find_outliers(paired(nodes=nodes, failing={1: status}, sizes=(KIB, GIB)))
    assert (named(verdict), verdict.shared_failures) == ({(node_name(1), "wrong")}, ())
    assert status in verdict.findings[0].detail


def test_a_case_that_fails_on_every_pair_blames_no_node():
    verdict = find_outliers(paired(nodes=6, failing=dict.fromkeys(range(6), "timeout")))
    (shared,) = verdict.shared_failures
    assert (verdict.findings, shared.devices, len(shared.nodes)) == ((), 9, 6)


def test_a_bad_path_hides_no_slow_node():
    others, pair = partners_of(0, 64), schedule(64)[7]
    verdict = find_outliers(paired(nodes=64, slow={**dict.fromkeys(others, 0.2), pair: 0.6}))
    assert named(verdict) == slow(*others) | {(pair_name(pair), "slow")}


def test_two_slow_nodes_of_four_are_neither_named_nor_called_sound():
    verdict = find_outliers(paired(nodes=4, slow={0: 0.3, 1: 0.3}))
    assert (verdict.findings, left_out(verdict, "switches")) == ((), {"gpu0000", "gpu0001"})


def test_one_partner_each_shows_the_pair_and_asks_for_more():
    verdict = find_outliers(paired(partners=1, slow={3: 0.4}, noise=0.01))
    (finding,) = verdict.findings
    assert node_name(3) in finding.pair
    assert "Either node" in finding.detail
    assert len(left_out(verdict, "--partners")) == 16
    assert not find_outliers(paired(nodes=4, partners=1, slow={3: 0.4})).findings


def test_two_nodes_cannot_be_judged_and_three_or_four_can(cli):
    status, out, _ = cli("outliers", written(paired(nodes=2, slow={0: 0.5})))
    assert (status, out.startswith("Cannot judge the speed of 2 network")) == (0, True)
    assert "a third node" in " ".join(out.split())
    for nodes in (3, 4):
        (finding,) = find_outliers(paired(nodes=nodes, slow={1: 0.2}, noise=0.002)).findings
        assert (finding.node, finding.gap) == (node_name(1), pytest.approx(-0.2, abs=0.01))


@pytest.mark.parametrize(("nodes", "switch"), [(4, 2), (8, 4), (32, 16), (32, 24), (64, 8)])
def test_no_node_is_blamed_for_the_switches(nodes, switch):
    for seed in range(3):
        runs = paired(nodes=nodes, switch=switch, across=0.3, noise=0.01, seed=seed)
        assert not find_outliers(runs).findings


def test_a_pair_is_one_partner_whoever_led_it_and_its_newest_run_counts():
    flipped = tuple(pair[::-1] for pair in schedule(16) if 3 in pair)
    first = list(paired(slow={3: 0.3}))
    assert not find_outliers([*first, *paired(pairs=flipped, hour=1)]).findings
    again = [run for hour in (1, 2) for run in paired(pairs=((3, 16),), nodes=17, hour=hour)]
    assert left_out(find_outliers([*paired(), *again]), "too few partners") == {node_name(16)}


def test_a_node_is_found_over_all_sizes_or_at_one():
    plan = {"sizes": (KIB, MIB, 16 * MIB, 256 * MIB, GIB), "slow": {2: 0.15}}
    both = find_outliers(paired(nodes=32, slow_in_one={9: 0.3}, **plan))
    assert named(both) == slow(2, 9)
    assert "over 5 cases" in both.findings[0].detail
    assert "bytes=1024," in both.findings[1].case


def test_pairs_say_nothing_of_the_cards_and_leave_their_verdict_alone():
    own = list(fleet(nodes=8, cards=4, cases=2, slow={(5, 1): 0.3}, missing=((6, 2),)))
    alone = find_outliers(own)
    both = find_outliers([*own, *paired(nodes=8, slow={2: 0.4}, hour=5)])
    assert [f for f in both.findings if f.device != "network"] == list(alone.findings)
    assert named(both) - named(alone) == slow(2)
    assert (both.nodes, both.devices, both.groups[0]) == (8, 31, alone.groups[0])


def test_runs_made_by_hand_on_several_days_and_anonymised():
    runs = [
        anonymize(replace(run, tags={}), b"key")
        for day, pair in enumerate(schedule(8))
        for run in paired(pairs=(pair,), slow={2: 0.4}, hour=24 * day, seed=day)
    ]
    verdict = find_outliers(runs)
    (finding,) = verdict.findings
    assert finding.node == anonymize(next(paired(pairs=((2, 0),))), b"key").machine.host
    assert (verdict.nodes, verdict.notes) == (8, ())


def test_three_nodes_and_unlike_nodes_are_left_out():
    first, second, *rest = paired(slow={schedule(16)[0]: 0.5})
    unlike = replace(first.results[0], warnings=(Caution.UNLIKE_NODES,))
    runs = [replace(first, results=(unlike,)), replace(second, results=(exchange(nodes=3),))]
    verdict = find_outliers([*runs, *rest])
    assert (verdict.findings, verdict.nodes) == ((), 16)
    assert left_out(verdict, "only runs on two nodes") == {"n0,n1,n2"}
    assert len(left_out(verdict, "differ in hardware")) == 1


def test_a_pair_without_a_run_is_listed_and_its_nodes_are_not(cli):
    folder = written(list(paired(nodes=4))[1:])
    names = [ledgers.name_of(map(node_name, pair)) for pair in schedule(4)]
    done, failed = (ledgers.NodeStatus(ledgers.NodeState(state)) for state in ("done", "failed"))
    ledger = ledgers.FleetLedger(
        job_name="j",
        work=ledgers.FleetWork(pairs=True),
        placement=ledgers.JobSettings(),
        nodes={node_name(node): done for node in range(4)},
        pairs=dict.fromkeys(names, done) | {names[0]: failed},
    )
    ledgers.write_ledger(folder, ledger)
    status, verdict = cli.json("outliers", folder)
    assert (status, verdict["nodes_without_result"]) == (1, [])
    assert [each["node"] for each in verdict["pairs_without_result"]] == names[:1]


@pytest.mark.parametrize("leader", [None, 0])
def test_the_report_has_the_same_verdict(leader):
    runs = list(paired(nodes=8, slow={2: 0.4}, noise=0.005))
    if leader is not None:
        runs = [replace(run, machine=runs[leader].machine, tags={}) for run in runs]
    content = section.fleet(ReportRuns(runs))
    ((place, detail, *_),) = (row.cells for row in content.tables[0].rows)
    assert (place, detail) == ("gpu0002 network", f"slow: {find_outliers(runs).findings[0].detail}")
    cells = {node: cell for node, (cell,) in content.maps[0].nodes.items()}
    assert {node for node, cell in cells.items() if abs(float(cell.figure)) > 2} == {"gpu0002"}


def with_results(extra, **plan):
    for node, run in enumerate(fleet(**{"nodes": 6, "cards": 4, "cases": 0} | plan)):
        own = [replace(each, device_name="NVIDIA H200") for each in extra(node)]
        yield replace(run, results=(*run.results, *own))


def test_a_slow_link_within_a_node_is_set_against_the_same_link_of_other_nodes():
    def matrix(node):
        def each(pair):
            rate = 100e9 if pair in ((0, 1), (2, 3)) else 20e9
            return {"bytes_per_s": rate / 2 if (node, pair) == (4, (0, 3)) else rate}

        return pairs(4, each=each)

    verdict = find_outliers(with_results(matrix, cases=2, spread=0.005))
    ((node, device, target),) = ((f.node, f.device, f.target) for f in verdict.findings)
    assert (node, device, target) == ("gpu0004", "cuda ranks", "torch:cuda:0+3")
    assert [(g.subject, g.devices) for g in verdict.groups] == [
        ("device", 24),
        ("group of ranks", 6),
    ]


def test_ranks_on_a_cpu_are_not_its_compute_and_no_link_is_not_judged():
    def on_cpu(**fields):
        return lambda node: [exchange(device="cpu", bytes_per_s=1e9 / (1 + (node == 2)), **fields)]

    (finding,) = find_outliers(with_results(on_cpu(), cards=0)).findings
    assert (finding.node, finding.device) == ("gpu0002", "cpu ranks")
    verdict = find_outliers(with_results(on_cpu(link=NO_LINK), cards=0))
    assert (verdict.findings, len(left_out(verdict, "no link carried"))) == ((), 6)


@pytest.mark.parametrize("cases", [0, 1])
def test_a_missing_card_is_found_once_beside_collectives(cases):
    def whole(node):
        return [exchange(cards=tuple(range(3 if node == 1 else 4)))]

    verdict = find_outliers(with_results(whole, cases=cases, missing=((1, 2),), spread=0.005))
    assert [(f.node, f.kind) for f in verdict.findings] == [("gpu0001", "absent")]
