"""Training on several ranks: its cases, and what a plan gives them."""

import pytest
from msgspec.structs import replace

from flopwatt.backends.base import Device
from flopwatt.backends.built_in import declared
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import BackendReport
from flopwatt.core.runner import planning
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Status
from flopwatt.schema.run import Selection

SMALL = {"m": (2,), "n": (3,), "k": (4,)}
TRAIN = {**SMALL, "step": ("train",)}


def cases(what, **params):
    return expand(Selection(what=str(what), params=params)).cases


@pytest.fixture
def machine(monkeypatch):
    """Gives the plan 12 cores, and these backends' devices."""
    monkeypatch.setattr(planning, "usable_cores", lambda: 12)

    def install(**devices):
        reports = [BackendReport(name=name, devices=tuple(own)) for name, own in devices.items()]
        monkeypatch.setattr(planning, "discover", lambda *_: reports)

    return install


def test_one_rank_is_the_case_without_ranks_and_more_count_them_all():
    one, four = cases("linear", **TRAIN, ranks=(1, 4))
    assert (one,) == cases("linear", **TRAIN)
    assert (one.ranks, four.ranks, four.one_device) == (None, 4, one.id)
    assert four.id == "linear(m=2,n=3,k=4,step=train,ranks=4)/fp32"
    assert four.fingerprint != one.fingerprint
    counted = {name: 4 * getattr(one.work, name) for name in ("flops", "bytes", "items")}
    assert four.work == replace(one.work, ranks=4, **counted)
    # Each rank also holds a buffer for the 12 gradients, and checking costs no more.
    assert four.memory_bytes == one.memory_bytes + 12 * 4
    assert (four.reference_flops, four.reference_bytes) == (one.work.flops, one.reference_bytes)


def test_ranks_bear_only_on_training():
    infer, *trained = cases("linear", **SMALL, step=("infer", "train"), ranks=(2, 3))
    assert (infer,) == cases("linear", **SMALL) and "ranks" not in infer.omitted
    assert [case.ranks for case in trained] == [2, 3]


def test_ranks_without_training_are_an_error(tmp_path):
    with pytest.raises(UserError, match="ranks applies only with step=train") as raised:
        cases("linear", ranks=(2,))
    assert "`-p step=train`" in raised.value.remedy
    (suite := tmp_path / "s.toml").write_text('[[case]]\nworkload = "linear"\nparams = {ranks = 2}')
    with pytest.raises(UserError, match=r"s\.toml.*ranks applies only with step=train"):
        cases(suite)
    assert [case.ranks for case in cases(suite, step=("train",))] == [2]


def test_a_workload_keeps_ranks_of_its_own(tmp_path):
    (file := tmp_path / "own.py").write_text(
        "from flopwatt import workload\n@workload\n"
        "def own(g, ranks: int = 4):\n    return g.relu(g.input('x', (ranks,)))\n"
    )
    [case] = cases(file, step=("train",), ranks=(8,))
    assert (case.id, case.ranks, case.work.ranks) == ("own(ranks=8,step=train)/fp32", None, 1)


def test_what_cannot_share_gradients_is_unsupported(plan, machine):
    cpu = Device(slot="cpu", forms=("graph", "training"))
    machine(torch=declared("torch", [cpu]), numpy=[cpu])

    def refusals(what, **selection):
        items = plan(what, params={"step": ("train",), "ranks": (2,)}, **selection).items
        return {i.target.backend: i.skip for i in items if i.skip_status == Status.UNSUPPORTED}

    assert refusals("conv2d") == {
        "numpy": "numpy:cpu trains on one device only; several ranks run on torch and jax"
    }
    assert "attention has no weights" in refusals("attention")["torch"]
    assert "warm caches only" in refusals("conv2d", caches=("cold",))["torch"]


def test_a_suite_gains_no_row_that_cannot_run(plan):
    alone, scaled = (plan("training", params={"ranks": ranks}) for ranks in ((1,), (1, 2)))
    assert any(item.target.backend == "numpy" for item in alone.items)
    added = [item for item in scaled.items if item.case.ranks]
    assert {item.target.backend for item in added} == {"torch"}
    assert {item.case.workload for item in added} == {"conv2d", "resnet50", "transformer"}
    assert sum(note.endswith("share: gemm, attention.") for note in scaled.notes) == 1
    on_card = [item for item in scaled.items if item.target.device.kind == "cuda"]
    modes = {(i.case.ranks, i.options["mode"]) for i in on_card if i.case.is_model}
    assert modes == {(None, "eager"), (None, "graph"), (2, "eager")}


@pytest.mark.parametrize(
    ("ranks", "asked", "threads", "note"),
    [
        ((1,), None, 12, None),
        ((1, 2, 5), None, 2, "Every case gets 2 threads, so that 5 ranks fit 12 cores."),
        ((1, 16), None, 1, "16 ranks share 12 usable cores"),
        ((1, 4), 3, 3, None),
        ((1, 4), 4, 4, "4 ranks need 16 cores, and will get no efficiency on 12"),
    ],
)
def test_each_rank_on_a_cpu_has_the_baselines_threads(plan, machine, ranks, asked, threads, note):
    machine(torch=declared("torch", [Device(slot="cpu")]))
    made = plan("linear", {"threads": asked}, params={**TRAIN, "ranks": ranks})
    assert {item.threads for item in made.items} == {made.run.settings.threads} == {threads}
    assert [note in each for each in made.notes if "cores" in each] == [True] * bool(note)


def test_the_baseline_runs_on_the_groups_first_card_only(plan, machine):
    machine(torch=declared("torch", [Device(slot=f"cuda:{index}") for index in range(4)]))

    def slots(ranks, step=("train",), **selection):
        made = plan("linear", params={**SMALL, "step": step, "ranks": ranks}, **selection)
        assert made.run.settings.threads == 12
        return [item.target.device.slot for item in made.items if not item.skip]

    every = [f"cuda:{index}" for index in range(4)]
    assert slots((1, 2, 4)) == ["cuda:0", "cuda:0-1", "cuda:0-3"]
    assert slots((1, 2), devices=("cuda:1", "cuda:3")) == ["cuda:1", "cuda:1+3"]
    assert slots((1,)) == slots((1, 8)) == every
    assert slots((1, 2), ("infer", "train")) == [*every, "cuda:0", "cuda:0-1"]
