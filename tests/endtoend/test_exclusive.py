"""Every command that measures, on a device that really admits one process at a time."""

import json
import sys

import pytest

from flopwatt import read_run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses flock")

CASE = "gemm -p m=8 -p n=8 -p k=8 --precision fp32 --threads 1 --backend chips"


@pytest.fixture
def chips(shell):
    shell.register("backends", chips="support.locked:backend")
    yield shell
    assert not (shell.folder / "refused").exists()


def test_ab_alternates_whole_processes_and_finds_the_slowdown(chips):
    chips.env["WAKING_S"] = "0.5"
    sides = "--base-env CALL_S=0.002 --new-env CALL_S=0.04"
    out = chips(f"ab {CASE} --device tpu:0 {sides} --budget 200 --format json", status=1).stdout
    comparison = json.loads(out)
    (row,) = comparison["rows"]
    assert row["verdict"] == "slower" and row["low"] > 2
    assert any("chips:tpu:0, so whole processes took turns" in n for n in comparison["notes"])
    order = (chips.folder / "prepared").read_text().split()
    assert order[:6] == ["0.002", "0.04", "0.04", "0.002", "0.002", "0.04"]
    for file in chips.folder.glob("results/*.json"):
        (result,) = read_run(file).results
        assert [each.pair for each in result.rounds][:3] == [1, 2, 3]
        # More than the one slice that a side without a rival gets.
        assert all(each.count > 2 for each in result.rounds)


@pytest.mark.parametrize(
    ("command", "devices"),
    [
        ("run --rounds 1", ["tpu:0", "tpu:1"]),
        ("load --rate 100 --duration 1s", ["tpu:0", "tpu:1"]),
        ("soak --duration 2s", ["tpu:0"]),
    ],
)
@pytest.mark.brief
def test_other_commands_keep_one_process_on_the_chips(chips, command, devices):
    said = chips(f"{command} {CASE} -o run.json").stderr
    results = read_run(chips.folder / "run.json").results
    assert [(r.device, r.status) for r in results] == [(device, "ok") for device in devices]
    assert ("Only one TPU chip is loaded" in said) == (len(devices) == 1)


def test_two_backends_for_the_same_chips_both_find_them(shell):
    shell.register("backends", chips="support.locked:backend", rival="support.locked:backend")
    out = shell(f"run {CASE},rival --device tpu:0 --dry-run").stdout
    assert (shell.folder / "refused").exists()
    assert "chips:tpu:0" in out and "rival:tpu:0" in out
