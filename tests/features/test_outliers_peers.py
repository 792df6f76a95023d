"""Who is whose peer, on runs written by hand with little more than the fixed names."""

import random

import msgspec
import pytest

from flopwatt.features.outliers.verdict import find_outliers
from flopwatt.schema.anonymize import anonymize
from flopwatt.schema.run import Run


def result(node, card, case, **fields):
    seconds = 0.005 * random.Random(f"{node} {card} {case}").gauss(1, 0.01)
    return {
        "case": f"gemm(m={case})/fp32",
        "workload": "gemm",
        "precision": "fp32",
        "fingerprint": f"f{case}",
        "backend": "torch",
        "device": f"cuda:{card}",
        "device_uuid": f"GPU-{node}-{card}",
        "status": "ok",
        "work": {"flops": 10**9, "bytes": 10**6, "items": 1},
        "latency_s": {"median": seconds},
        "throughput": {"flops_per_s": 10**9 / seconds},
    } | fields


def run(node, cards=range(4), *, model="h100", day=1, listed=None, **fields):
    machine = {"host": f"n{node}", "hardware": f"epyc-64c-{len(cards)}x-{model}"}
    if listed:
        card = {"vendor": "NVIDIA", "name": "H100", "model": model}
        machine["accelerators"] = [
            card | {"uuid": f"GPU-{node}-{c}", "pci": f"0000:0{c}:00.0"} | facts
            for c, facts in enumerate(listed)
        ]
    return {
        "id": "one-id-for-all",
        "started": f"2026-12-0{day}T10:30:00Z",
        "complete": True,
        "suite": "quick",
        "machine": machine,
        "results": [result(node, card, case) for card in cards for case in range(3)],
    } | fields


def fleet(**arguments):
    return [run(node, **arguments) for node in range(6)]


def slowed(record, device, factor=1.3, *, latency=True, throughput=True):
    for each in record["results"]:
        if each["device"] == device:
            each["latency_s"]["median"] *= factor if latency else 1
            each["throughput"]["flops_per_s"] /= factor if throughput else 1
    return record


def judge(records):
    return find_outliers(msgspec.convert(records, list[Run]))


def named(records):
    return [(f.kind, f.node, f.device) for f in judge(records).findings]


def left_out(records):
    return "; ".join(each.reason for each in judge(records).left_out)


@pytest.mark.parametrize(("latency", "throughput"), [(True, True), (True, False), (False, True)])
def test_either_figure_names_a_card_once(latency, throughput):
    runs = fleet()
    slowed(runs[2], "cuda:1", latency=latency, throughput=throughput)
    (finding,) = judge(runs).findings
    assert (finding.kind, finding.uuid) == ("slow", "GPU-2-1")
    assert finding.gap == pytest.approx(1 / 1.3 - 1, abs=0.03)
    assert finding.detail.startswith("by latency") != throughput


def test_a_node_without_throughput_is_judged_by_latency():
    runs = fleet()
    for each in slowed(runs[2], "cuda:1")["results"]:
        del each["throughput"]
    assert named(runs) == [("slow", "n2", "cuda:1")]


def test_the_finding_and_the_map_give_one_figure():
    runs = fleet()
    for node in (1, 2):
        runs[node]["results"].append(result(node, 1, 9))
    verdict = judge([*runs[:2], slowed(runs[2], "cuda:1"), *runs[3:]])
    (row,) = (row for row in verdict.groups[0].rows if row.kinds)
    assert verdict.findings[0].detail.startswith(f"{-row.gap:.1%} slower than its peers over 4")


@pytest.mark.parametrize(("lost", "slot"), [(3, "cuda:3"), (7, None)])
def test_the_count_in_a_hardware_name_makes_no_group(lost, slot):
    short = run(9, [card for card in range(8) if card != lost])
    assert named([*fleet(cards=range(8)), short]) == [("absent", "n9", slot)]


def test_the_card_that_took_over_a_number_is_not_blamed():
    short = run(9, range(3), listed=[{"pci": f"0000:0{c}:00.0"} for c in (0, 2, 3)])
    (finding,) = judge([*fleet(listed=4 * [{}]), short]).findings
    assert (finding.device, finding.pci) == (None, "0000:01:00.0")
    assert "cuda:1 on its peers" in finding.detail


def test_listed_cards_are_counted_though_results_do_not_point_to_them():
    runs = [*fleet(listed=4 * [{}]), run(9, range(3), listed=3 * [{}])]
    for each in (each for record in runs for each in record["results"]):
        each |= {"device_uuid": None, "device_name": "H100"}
    assert [found[:2] for found in named(runs)] == [("absent", "n9")]


def test_unnamed_cards_of_two_models_are_kept_apart():
    runs = [*fleet(), slowed(run(9, model="a100"), "cuda:0", 2)]
    for record in runs:
        record["machine"]["cpu"] = "AMD EPYC"
    verdict = judge(runs)
    assert (verdict.findings, [group.devices for group in verdict.groups]) == ((), [24, 4])


def test_cpus_are_a_group_and_two_backends_are_one_peer():
    runs = fleet()
    for node, record in enumerate(runs):
        record["results"] += [
            result(node, "cpu", 0, device="cpu", device_uuid=None),
            *(result(node, card, 0, backend="jax", device_uuid=None) for card in range(4)),
        ]
    slowed(runs[3], "cpu", 2)
    assert [group.devices for group in judge(runs).groups] == [24, 6]
    assert named(runs) == [("slow", "n3", "cpu")]


def test_slices_are_compared_with_slices_and_their_card_is_not_absent():
    slices = [{"uuid": f"MIG-{n}", "name": "H100 MIG 1g.10gb"} for n in range(7)]
    split = run(9, range(10), listed=[{}, {}, {}, {"mig": True, "slices": slices}])
    for n in range(7):
        slowed(split, f"cuda:{3 + n}", 14 if n == 2 else 7)
        for each in split["results"][9 + 3 * n : 12 + 3 * n]:
            each["device_uuid"] = f"MIG-{n}"
    assert named([*fleet(listed=4 * [{}]), split]) == [("slow", "n9", "cuda:5")]


@pytest.mark.parametrize("tagged", [True, False])
def test_nodes_that_share_a_host_name_stay_apart(tagged):
    runs = fleet()
    slowed(runs[2], "cuda:1")
    for node, record in enumerate(runs):
        record["machine"]["host"] = "vm"
        record["tags"] = {"node": f"n{node}"} if tagged else {}
    verdict = judge(runs)
    assert (verdict.runs, verdict.nodes) == (6, 6)
    assert [finding.uuid for finding in verdict.findings] == ["GPU-2-1"]


def test_anonymized_nodes_stay_apart_and_unnamed():
    runs = [run(node, tags={"node": f"q{node}"}) for node in range(6)]
    for record in runs:
        record["machine"]["host"] = "vm"
    masked = [anonymize(record, b"key") for record in msgspec.convert(runs, list[Run])]
    names = {row.node for row in find_outliers(masked).groups[0].rows}
    assert [name[:5] for name in names] == 6 * ["host-"]
    assert anonymize(masked[0], b"key") == masked[0]


def test_a_replaced_board_takes_its_results_with_it():
    later = run(7, day=2)
    later["machine"]["host"] = "n0"
    runs = [slowed(run(0), "cuda:1"), *fleet()[1:], later]
    assert (named(runs), judge(runs).nodes) == ([], 6)
    assert "has since left" in left_out(runs)


def test_an_earlier_run_does_not_stand_in_for_a_lost_card():
    assert named([*fleet(), run(0, [0, 2, 3], day=2)]) == [("absent", "n0", "cuda:1")]


@pytest.mark.parametrize(("software", "found"), [({}, 1), ({"torch": "3"}, 0)])
def test_only_other_software_clears_wrong_outputs(software, found):
    runs = [*fleet(), run(0, day=2, software=software)]
    runs[0]["results"][0]["status"] = "wrong"
    assert named(runs) == found * [("wrong", "n0", "cuda:0")]


def test_a_card_that_alone_skips_a_case_is_named():
    runs = fleet()
    runs[0]["results"][0] |= {"status": "skipped", "reason": "too slow"}
    assert named(runs) == [("wrong", "n0", "cuda:0")]
    for each in runs[1]["results"] + runs[2]["results"]:
        each["status"] = "skipped"
    assert (named(runs), judge(runs).shared_failures) == ([], ())
    assert "skipped" in left_out(runs)


@pytest.mark.parametrize(
    ("facts", "told"),
    [({"withheld": True}, "does not offer it"), ({"reason": "GPU is lost"}, "GPU is lost")],
)
def test_a_card_that_its_driver_keeps_back_is_absent(facts, told):
    odd = run(9, range(3), listed=[{}, {}, {}, facts | {"uuid": None}])
    (finding,) = judge([*fleet(listed=4 * [{}]), odd]).findings
    assert (finding.kind, finding.node, finding.device) == ("absent", "n9", "cuda:3")
    assert told in finding.detail


def test_cards_that_nobody_asked_for_are_not_absent():
    withheld = fleet(cards=range(3), listed=[{}, {}, {}, {"withheld": True}])
    assert (named(withheld), left_out(withheld)) == ([], "the job was not given them")
    picked = run(9, [0], listed=4 * [{}], settings={"selection": {"devices": ["cuda:0"]}})
    runs = [*fleet(listed=4 * [{}]), picked]
    assert (named(runs), left_out(runs)) == ([], "no run reached them")


def test_another_fingerprint_is_not_compared():
    odd = slowed(run(9), "cuda:0")
    for each in odd["results"]:
        each["fingerprint"] = "other"
    runs = [*fleet(), odd]
    assert (named(runs), left_out(runs)) == ([], "unlike its peers in fingerprint")


@pytest.mark.parametrize(("seconds", "found"), [(600, 1), (6000, 0)])
def test_a_longer_soak_is_not_compared(seconds, found):
    def soaked(node, duration, drop):
        fade = {"burst_calls_per_s": 100, "settled_calls_per_s": 100 * (1 - drop), "drop": drop}
        soak = {"planned_s": duration, "duration_s": duration, "fade": fade}
        return run(node, [0], results=[result(node, 0, 0, kind="soak", soak=soak)])

    runs = [*(soaked(node, 600, 0.1 + node / 500) for node in range(8)), soaked(9, seconds, 0.4)]
    assert named(runs) == found * [("fading", "n9", "cuda:0")]
    assert ("the length of the soak" in left_out(runs)) != found
