"""What a search may try, and what it refuses."""

import pytest
from msgspec.structs import replace

from flopwatt.features.tune.applied.options import Axis
from flopwatt.features.tune.view.progress import plan_document
from flopwatt.schema.costs import Costs, Entry
from flopwatt.schema.errors import UserError
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.power import Source
from flopwatt.sensors.poller import SensorReport

SMALL = {"m": (8,), "n": (8,), "k": (8,)}
BENCH = """
import flopwatt

@flopwatt.benchmark(backend="torch")
def dense(device, batch=3, impl="lib", precision="fp32"):
    return print
"""


def values(plan, field, **where):
    chosen = (s for s in plan.space.settings if all(getattr(s, k) == v for k, v in where.items()))
    return sorted({getattr(setting, field) for setting in chosen})


def layouts(plan, device="cpu"):
    return sorted({(s.threads, s.instances) for s in plan.space.settings if s.device == device})


def sensor(name, scope, **fields):
    source = Source(
        name=name, sensor=name, scope=scope, covers=name, counter=True, period_s=0.1, **fields
    )
    return SensorReport(name=name, sources=(source,))


def test_threads_and_instances_share_the_cores_and_stay_put_on_an_accelerator(planned):
    plan = planned("gemm", params=SMALL)
    assert layouts(plan) == [(1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (4, 1)]
    assert layouts(plan, "cuda:0") == [(4, 1)]
    assert all(plan.items[each].threads == each.threads for each in plan.space.settings)
    assert values(plan, "batch") == [1, 2, 4, 8, 16, 32, 64, 128, 256]


def test_the_physical_cores_are_a_rung(planned):
    machine = replace(planned.machine, usable_cores=12, physical_cores=6)
    plan = planned("launch", "latency", machine, devices=("cpu",))
    assert layouts(plan) == [(1, 1), (2, 1), (4, 1), (6, 1), (8, 1), (12, 1)]


def test_flags_narrow_the_ranges(planned):
    plan = planned("gemm", params=SMALL | {"batch": (2, 6)}, threads=(1, 2, 8), instances=(1, 3))
    assert layouts(plan) == layouts(plan, "cuda:0") == [(1, 1), (1, 3), (2, 1)]
    assert values(plan, "batch") == [2, 6]
    assert (plan.space.defaults[0].batch, plan.space.defaults[0].threads) == (2, 2)
    assert any("Left out: --threads 8;" in note for note in plan.base.notes)
    with pytest.raises(UserError, match="No setting fits"):
        planned("launch", threads=(4,), instances=(2,))


def test_instances_must_fit_in_memory_together(planned):
    plan = planned("launch", machine=replace(planned.machine, memory_bytes=600 * 2**20))
    assert values(plan, "instances") == [1, 2]


def test_the_batch_ends_where_calls_would_eat_the_budget(planned):
    tops = [
        values(planned("gemm", budget_s=budget_s, devices=("cpu",)), "batch")[-1]
        for budget_s in (1, 10, 1000)
    ]
    assert tops == [1, 4, 64]


def test_an_option_is_tried_only_where_it_bears_and_was_not_given(planned):
    def options(what, **given):
        plan = planned(what, "latency", backends=("torch",), devices=("cpu",), **given)
        return {tuple(sorted(s.options.values())) for s in plan.space.settings}

    assert options("gemm") == {(), ("compile",)}
    assert options("attention") == {(), ("compile",), ("math",), ("compile", "math")}
    assert options("attention", options={"torch.MODE": ("eager",)}) == {
        ("eager",),
        ("eager", "math"),
    }


def test_the_defaults_are_what_a_user_would_run_untuned(planned):
    watts = Axis(name="watts", values=("3", "5", "7"), apply=("set", "{}"), undo=("set", "5"))
    plan = planned("gemm", params=SMALL, precisions=("fp32", "fp16"), axes=(watts,))
    found = [(s.backend, s.device) for s in plan.space.defaults]
    assert found == [
        ("torch", "cuda:0"),
        ("torch", "cpu"),
        ("onnxruntime", "cpu"),
        ("numpy", "cpu"),
    ]
    for each in plan.space.defaults:
        assert (each.precision, each.batch, each.threads, each.instances) == ("fp32", 1, 4, 1)
        assert each.options == {"watts": "5"}
        assert plan.items[each].options == {}


def test_a_benchmark_has_its_own_batch_as_the_default_and_takes_no_options(planned, tmp_path):
    (file := tmp_path / "bench.py").write_text(BENCH)
    plan = planned(file, devices=("cpu",), params={"precision": ("fp32", "bf16")})
    assert values(plan, "batch") == [1, 2, 3, 4, 8, 16, 32, 64]
    assert values(plan, "precision") == ["bf16", "fp32"]
    assert plan.space.defaults[0].batch == 3
    assert not any(setting.options for setting in plan.space.settings)
    quickest = planned(file, "latency")
    assert values(quickest, "batch") == values(quickest, "instances") == [1]
    with pytest.raises(UserError, match="2 values of impl"):
        planned(file, params={"impl": ("lib", "mine")})


def test_int4_is_tuned_beside_floats_one_group_at_a_time(planned):
    both = {"precisions": ("fp32", "int4")}
    assert "fp32" in values(planned("linear", params={"group": (128,)}, **both), "precision")
    with pytest.raises(UserError, match="2 values of group"):
        planned("linear", params={"group": (32, 128)}, **both)


def test_a_limit_on_fidelity_admits_the_precisions_that_are_not_emulated(planned, net):
    plain = planned(net)
    assert values(plain, "precision") == ["fp32"]
    assert any("--min-cosine" in note for note in plain.base.notes)
    limited = planned(net, fidelity_limits=FidelityLimits(min_cosine=0.99))
    assert values(limited, "precision") == ["fp32", "int8"]
    assert limited.space.defaults[0].precision == "fp32"


@pytest.mark.parametrize(
    ("given", "batches"),
    [
        ({"shapes": {"x": ("1x2",)}}, [1, 2, 4, 8, 16, 32, 64]),
        ({"shapes": {"x": ("5x2",)}}, [5]),
        ({"shapes": {"x": ("1x2",)}, "params": {"batch": ("2", "3")}}, [2, 3]),
        ({"keyword": "net"}, [1, 2, 4, 8, 16, 32, 64]),
    ],
)
def test_a_models_batches(planned, net, given, batches):
    assert values(planned(net, **given), "batch") == batches


@pytest.mark.parametrize(
    ("what", "given", "said"),
    [
        ("quick", {}, "quick has 5.*-k "),
        ("gemm", {"params": {"m": (8, 16)}}, "2 values of m.*-p m=8"),
        ("gemm", {"params": {"step": ("infer", "train")}}, "2 values of step"),
        ("gemm", {"caches": ("warm", "cold")}, "--cache warm or"),
        ("gemm", {"caches": ("cold",), "p99_s": 1}, "cannot go with --p99"),
        ("gemm", {"params": {"step": ("train",)}, "p99_s": 1}, "no request to serve"),
        ("causal_lm", {}, "two phases.*-p phase=decode"),
        ("causal_lm", {"params": {"phase": ("decode",)}, "p99_s": 1}, "Leave --p99 out"),
        ("gemm", {"by": "energy"}, "Leave out --no-energy"),
        ("gemm", {"by": "energy", "sensors": []}, "no power sensor for this CPU.*--meter"),
        ("gemm", {"by": "cost"}, "--costs FILE"),
        ("gemm", {"by": "cost", "costs": Costs()}, "no price"),
    ],
)
def test_what_cannot_be_answered_is_refused_with_the_remedy(planned, what, given, said):
    with pytest.raises(UserError, match=f"(?s){said}"):
        planned(what, **given)


def test_a_target_with_no_sensor_or_price_is_left_out(planned):
    card = sensor("card", "device", uuids=("GPU-1",))
    priced = Costs(hardware=(Entry(device="cuda", price_per_hour=2),))
    for plan in (
        planned("launch", "energy", sensors=[card]),
        planned("launch", "cost", costs=priced),
    ):
        assert values(plan, "device") == ["cuda:0"]
        assert any(note.startswith("torch:cpu is left out") for note in plan.base.notes)
    with pytest.raises(UserError, match="cover unlike things"):
        planned("launch", "energy", sensors=[card, sensor("rapl", "package", kinds=("cpu",))])


def test_a_dry_run_gives_the_ranges_once_and_then_only_what_is_narrower(planned):
    plan = planned("launch", backends=("torch",), options={"torch.mode": ("eager",)})
    _, facts, versions = plan_document(plan)
    assert {("threads", "1, 2, 4"), ("instances", "1, 2, 4")} <= set(facts.pairs)
    assert list(versions.lines) == [
        "launch/fp32  torch:cpu (mode=eager)",
        "launch/fp32  torch:cuda:0  only threads 4; instances 1",
    ]
