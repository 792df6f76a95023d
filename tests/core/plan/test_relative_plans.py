import pytest
from msgspec.json import encode

from flopwatt import UserError
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.runner.planning import make_plan
from flopwatt.core.runner.request import Request
from flopwatt.core.runner.results import blank
from flopwatt.features.run.rivals import rivals
from flopwatt.schema.result import Status
from flopwatt.schema.run import Selection

CPU = {"devices": ("cpu",), "backends": ("torch",)}
BATCHES = '[[case]]\nworkload = "gemm"\nparams = { m = [8, 16], batch = [1, 4] }'
MODES = {"options": {"torch.mode": ("eager", "compile")}}
OWN = """
import flopwatt

@flopwatt.benchmark
def sort(device, impl="lib", n=8):
    return list

@flopwatt.workload
def twice(g):
    return g.relu(g.input("x", (8, 8)))

@twice.kernel("numpy")
def mine(x):
    return x
"""


@pytest.mark.parametrize(
    ("what", "selection", "given", "saved", "sizes"),
    [
        ("gemm", {"params": {"m": ("10", "20"), "k": ("8", "9")}}, "M=1e1", "m=10", [2, 2]),
        ("gemm", {"params": {"batch": ("1", "2", "4")}}, "batch=1", "batch=1", [3]),
        (BATCHES, {}, "batch=1", "batch=1", [2, 2]),
        ("attention", {"params": {"causal": ("no", "yes")}}, "causal=No", "causal=false", [2]),
        ("gemm", {"params": {"step": ("infer", "train")}}, "step=train", "step=train", [2]),
        ("gemm", {"precisions": ("fp32", "bf16")}, "precision=float32", "precision=fp32", [2]),
        ("gemm", {"caches": ("warm", "cold")}, "cache=warm", "cache=warm", [2]),
        ("gemm", MODES, "torch.mode=eager", "torch.mode=eager", [2]),
    ],
)
def test_what_differs_only_in_the_parameter_takes_turns(plan, what, selection, given, saved, sizes):
    made = plan(what, {"relative_to": given}, **CPU, **selection)
    assert made.run.settings.relative_to == saved
    assert [len(group) for group in rivals(made)] == sizes
    assert [len(family) for family in made.families] == sizes


def test_a_users_benchmark_and_kernel_can_be_compared(plan, tmp_path):
    (file := tmp_path / "own.py").write_text(OWN)
    selection = {"params": {"impl": ("lib", "mine"), "n": (8, 9)}, "backends": ("numpy",)}
    made = plan(file, {"relative_to": "impl=lib"}, **selection)
    assert [[item.case.id for item in group] for group in rivals(made)] == [
        ["sort(impl=lib,n=8)", "sort(impl=mine,n=8)"],
        ["sort(impl=lib,n=9)", "sort(impl=mine,n=9)"],
        ["twice()/fp32", "twice()/fp32"],
    ]
    for reference in ("kernel=mine", "kernel=default"):
        (family,) = plan(file, {"relative_to": reference}, **selection).families
        assert [identity[-1] for identity in family] == [(), (("kernel", "mine"),)]


def test_the_results_record_a_default_that_their_ids_leave_out(plan):
    made = plan(BATCHES, {}, **CPU)
    results = [blank(item, Outcome(status=Status.OK)) for item in made.items]
    assert [result.defaults.get("batch") for result in results] == [1, None, 1, None]


@pytest.mark.parametrize(("count", "sizes"), [(8, [16]), (9, [9, 9])])
def test_other_targets_join_in_unless_they_are_too_many(plan, count, sizes):
    params = {"m": tuple(range(1, count + 1))}
    made = plan("gemm", {"relative_to": "m=1"}, params=params, devices=("cpu",))
    assert [len(group) for group in rivals(made)] == sizes


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("bach=1", "Did you mean 'batch'"),
        ("m=32", "Choose from: 8, 16."),
        ("m=many", "Choose from: 8, 16."),
        ("batch=2", "Choose from: 1, 4."),
        ("precision=fp32", "nothing to compare"),
        ("step=infer", "nothing to compare"),
    ],
)
def test_a_reference_that_the_plan_lacks_is_refused(plan, given, said):
    with pytest.raises(UserError, match=said):
        plan(BATCHES, {"relative_to": given}, **CPU)


def test_a_resumed_run_keeps_its_reference(plan, tmp_path):
    begun = plan(BATCHES, {"relative_to": "batch=1"}, **CPU)
    (path := tmp_path / "run.json").write_bytes(encode(begun.run))
    assert make_plan(Request(selection=Selection(), resume=path)).families == begun.families
    with pytest.raises(UserError, match="Leave out the other options"):
        make_plan(Request(selection=Selection(), resume=path, relative_to="m=8"))
