import re
from pathlib import Path

import pytest
from msgspec.json import encode
from msgspec.structs import replace

from flopwatt import plugins
from flopwatt.analysis import roofline
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.catalogue import catalogue
from flopwatt.core.plan.matrix import with_threads
from flopwatt.core.plan.slow import skip_slow
from flopwatt.core.runner.planning import make_plan
from flopwatt.core.runner.request import Request
from flopwatt.core.runner.results import blank
from flopwatt.core.runner.sites import site_of
from flopwatt.features.run.forecast import estimated_seconds
from flopwatt.schema.result import Status, Throughput
from flopwatt.schema.run import Machine, Selection

NAMES = [
    "edge",
    "suite:gemm",
    "interconnect",
    "link",
    "llm",
    "memory",
    "quick",
    "soak",
    "standard",
    "training",
    "vision",
]
HUGE_SUITE = '[[case]]\nworkload = "gemm"\nparams = { m = 8192, n = 8192, k = 8192 }'

# The size and digest of each suite's plan on the made-up machine, from commit 2dd4f00's own code.
RELEASED = {
    "edge": (51, "f7e61e5f078459b5"),
    "gemm": (61, "efbec8976a378211"),
    "llm": (49, "1071d6a91932f1f5"),
    "memory": (56, "fbb35ff599452f2f"),
    "quick": (28, "8a2c34db6d8ae115"),
    "soak": (12, "6a174cd6ca823e78"),
    "standard": (84, "9f25edd05b3958b6"),
    "training": (26, "0a8900fdc67cdc7a"),
    "vision": (54, "40cb8995f950827e"),
}
MIB, GIB = 2**20, 2**30


def test_each_suite_is_listed_documented_and_expands():
    docs = (Path(__file__).parents[3] / "docs/suites.md").read_text(encoding="utf-8")
    assert [suite.name for suite in catalogue().suites] == NAMES
    for name in NAMES:
        assert f"`{name}`" in docs
        assert not expand(Selection(what=name)).notes


def test_standard_covers_every_workload():
    cases = expand(Selection(what="standard")).cases
    # A whole language model needs an extra, and minutes.
    workloads = set(plugins.registered(plugins.WORKLOADS)) - {"causal_lm"}
    # The collectives start a process for each rank, and have a suite of their own.
    workloads -= {case.workload for case in expand(Selection(what="interconnect")).cases}
    assert {case.workload for case in cases} == workloads


def test_standard_includes_quick_on_every_device(plan):
    quick, standard = ({item.identity for item in plan(n).items} for n in ("quick", "standard"))
    assert {identity[3] for identity in quick} == {"cpu", "cuda:0", "npu"}
    assert quick < standard
    rules = {
        case.id: {use.where for use in case.uses}
        for case in expand(Selection(what="standard")).cases
    }
    for case in expand(Selection(what="quick")).cases:
        assert {use.where for use in case.uses} <= rules[case.id]


@pytest.mark.parametrize(
    ("cache_mib", "memory_gib", "device", "array_mib", "is_roof"),
    [
        (2, 1, "cpu", 64, True),
        (32, 3.7, "cpu", 64, True),
        (36, 64, "cpu", 128, True),
        (260, 3.7, "cpu", 256, False),
        (768, 512, "cpu", 2048, True),
        (0, 64, "cpu", 512, True),
        (32, 64, "cuda", 512, True),
        (32, 3.7, "cuda", 256, True),
        (32, 16, "npu", 512, True),
        (32, 3.7, "npu", 128, False),
    ],
)
def test_quick_has_one_copy_that_suits_the_device(
    plan, monkeypatch, cache_mib, memory_gib, device, array_mib, is_roof
):
    sizes = {"cache_bytes": cache_mib * MIB or None, "memory_bytes": int(memory_gib * GIB)}
    machine = Machine(host="h", hardware="h", **sizes)
    monkeypatch.setattr("flopwatt.core.runner.planning.describe_machine", lambda: machine)
    made = plan(keyword="copy", devices=(device,), backends=("torch", "openvino"))
    (item,) = (item for item in made.items if item.skip is None)
    assert item.case.work.bytes == 2 * array_mib * MIB
    rate = Throughput(calls_per_s=10)
    result = replace(blank(item, Outcome(status=Status.OK)), throughput=rate)
    (placed,) = roofline.place([result], [site_of(item, machine, made.ratings)])
    assert (placed.roofline_reason != roofline.NO_BANDWIDTH) == is_roof


def test_sizes_that_the_user_names_are_all_measured(plan):
    made = plan(keyword="copy", params={"n": (64, 128)}, backends=("numpy",))
    assert [item.case.params["n"] for item in made.items] == [64, 128]


@pytest.mark.parametrize("name", RELEASED)
def test_a_run_of_a_released_suite_resumes_with_its_own_plan(plan, tmp_path, name):
    run, (planned, digest) = plan(f"suite:{name}").run, RELEASED[name]
    settings = replace(run.settings, planned=planned, plan_digest=digest, budget_s=None)
    (tmp_path / "run.json").write_bytes(encode(replace(run, settings=settings)))
    resumed = make_plan(Request(selection=Selection(), resume=tmp_path / "run.json"), budgeted=True)
    assert resumed.run.settings == settings
    assert len(resumed.items) == planned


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
    items = skip_slow(with_threads(made.items, [threads]), machine, by_hand=False)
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
