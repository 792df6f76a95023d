import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from flopwatt import plugins
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.catalogue import catalogue
from flopwatt.core.plan.slow import skip_slow
from flopwatt.features.run.forecast import estimated_seconds
from flopwatt.schema.run import Selection

NAMES = ["edge", "suite:gemm", "llm", "memory", "quick", "soak", "standard", "training", "vision"]
HUGE_SUITE = '[[case]]\nworkload = "gemm"\nparams = { m = 8192, n = 8192, k = 8192 }'


def test_each_suite_is_listed_documented_and_expands():
    docs = (Path(__file__).parents[3] / "docs/suites.md").read_text(encoding="utf-8")
    assert [suite.name for suite in catalogue().suites] == NAMES
    for name in NAMES:
        assert f"`{name}`" in docs
        assert not expand(Selection(what=name)).notes


def test_standard_covers_every_workload():
    cases = expand(Selection(what="standard")).cases
    assert {case.workload for case in cases} == set(plugins.registered(plugins.WORKLOADS))


def test_a_workload_keeps_a_name_that_a_suite_shares():
    assert len(expand(Selection(what="gemm")).cases) == 1
    assert len(expand(Selection(what="Suite:GEMM")).cases) > 1
    assert expand(Selection(what="suite:edge")) == expand(Selection(what="edge"))


def test_a_slow_case_is_skipped_on_the_cpu_and_its_remedy_runs_it(plan, monkeypatch):
    monkeypatch.setattr("flopwatt.core.runner.planning.usable_cores", lambda: 2)
    skips = {item.target.name: item.skip for item in plan(HUGE_SUITE, backends=("torch",)).items}
    assert skips["torch:cuda:0"] is None
    reason = skips["torch:cpu"]
    assert reason.startswith("too slow here")
    params = {name: (value,) for name, value in re.findall(r"-p (\w+)=(\w+)", reason)}
    forced = plan("gemm", params=params, backends=("torch",)).items
    assert {(item.case.id, item.skip) for item in forced} == {
        ("gemm(m=8192,n=8192,k=8192)/fp32", None)
    }
    assert plan(HUGE_SUITE, params={"batch": (2,)}, backends=("numpy",)).items[0].skip


@pytest.mark.parametrize(
    ("instructions", "threads", "slow"),
    [((), 2, {"torch"}), (("avx512_bf16",), 2, set()), ((), 64, set())],
)
def test_16_bits_are_slow_without_the_instructions(plan, instructions, threads, slow):
    made = plan("yolo", params={"size": (640,)}, precisions=("bf16",), devices=("cpu",))
    machine = replace(made.run.machine, instruction_sets=instructions)
    items = skip_slow(made.items, machine, threads, by_hand=False)
    assert {i.target.backend for i in items if "no bf16 instructions" in (i.skip or "")} == slow


def test_a_slow_training_step_is_skipped_unless_forced(plan, monkeypatch):
    monkeypatch.setattr("flopwatt.core.runner.planning.usable_cores", lambda: 2)
    suite = '[[case]]\nworkload = "gemm"\nparams = { m = 4096, n = 4096, k = 4096, step = "train" }'
    on_cpu = {"backends": ("torch",), "devices": ("cpu",)}
    assert "-p step=train" in plan(suite, **on_cpu).items[0].skip
    assert plan(suite, slow=True, **on_cpu).items[0].skip is None


def test_a_long_shape_list_keeps_its_quickest_shapes_on_the_cpu(plan, tmp_path, monkeypatch):
    monkeypatch.setattr("flopwatt.core.runner.planning.usable_cores", lambda: 2)
    file = tmp_path / "long.csv"
    file.write_text("M,N,K\n" + "".join(f"{8 * m},2048,2048\n" for m in range(300, 0, -1)))
    made = plan(file, backends=("numpy", "torch"))
    kept = {
        target.name: {i.case.params["m"] for i in made.items if i.target == target and not i.skip}
        for target in made.targets
    }
    assert len(kept["torch:cuda:0"]) == 300
    count = len(kept["torch:cpu"])
    assert kept["torch:cpu"] == kept["numpy:cpu"] == set(range(8, 8 * count + 1, 8))
    assert any(note.startswith(f"{300 - count} of the list's") for note in made.notes)
    on_cpu = {"backends": ("numpy", "torch"), "devices": ("cpu",)}
    assert 25 * 60 < estimated_seconds(plan(file, **on_cpu)) < 35 * 60
    assert not any(item.skip for item in plan(file, slow=True, **on_cpu).items)
