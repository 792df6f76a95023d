import pytest

from flopwatt import Builder
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.memory import cannot_check
from flopwatt.graph.training import step_memory, step_work
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Status
from flopwatt.schema.run import Machine, Selection

TRAIN = {"step": ("train",)}


def cases(what, keyword=None, **params):
    sweeps = {name: v if isinstance(v, tuple) else (v,) for name, v in params.items()}
    return expand(Selection(what=str(what), params=sweeps, keyword=keyword)).cases


def test_only_training_shows_in_the_id_and_changes_the_fingerprint():
    infer, train = cases("gemm", m=2, n=3, k=4, step=("infer", "Train"))
    assert (infer,) == cases("gemm", m=2, n=3, k=4)
    assert train.id == "gemm(m=2,n=3,k=4,step=train)/fp32"
    assert infer.fingerprint != train.fingerprint == "13ba442c91e6180f"
    assert cases("gemm", "train", m=2, n=3, k=4, step=("infer", "train")) == (train,)


def test_a_suite_sets_the_step_and_a_flag_overrides_it(tmp_path):
    suite = tmp_path / "suite.toml"
    suite.write_text('[[case]]\nworkload = "gemm"\nparams = { step = "train" }\n')
    assert [case.form for case in (*cases(suite), *cases(suite, step="infer"))] == [
        "training",
        "graph",
    ]


def test_an_unknown_step_is_refused():
    with pytest.raises(UserError, match="step 'training'"):
        cases("gemm", step="training")


def test_a_workload_keeps_a_step_of_its_own(tmp_path):
    (file := tmp_path / "own.py").write_text(
        "from flopwatt import workload\n@workload\n"
        "def own(g, step: str = 'train'):\n    return g.relu(g.input('x', (4,)))\n"
    )
    [case] = cases(file, step="train")
    assert (case.id, case.form) == ("own(step=train)/fp32", "graph")


@pytest.mark.parametrize(
    ("what", "params", "flops"),
    [
        ("gemm", {"m": 2, "n": 3, "k": 4}, 3 * 48),
        # The image needs no gradient.
        ("conv2d", {"in_channels": 2, "out_channels": 4, "size": 5}, 2 * (2 * 100 * 18)),
        ("conv2d", {"in_channels": 4, "out_channels": 4, "size": 5, "groups": 4}, 2 * 2 * 100 * 9),
        ("attention", {"heads": 2, "q_len": 4, "head_dim": 8}, 3 * (4 * 2 * 4 * 4 * 8)),
        # Nor does it here, so the first convolution counts twice and the rest three times.
        ("resnet50", {}, 3 * 8_178_368_512 - 2 * 64 * 112 * 112 * 147),
    ],
)
def test_flops(what, params, flops):
    [case] = cases(what, step="train", **params)
    assert case.work.flops == flops


def test_attention_counts_only_the_gradients_that_are_needed():
    g = Builder()
    q, k, v = (
        make(name, (1, 1, 4, 8))
        for make, name in zip([g.weight, g.input, g.input], "qkv", strict=True)
    )
    # The scores, the output, and the gradients of the scores and of q.
    assert step_work(g.finish(g.attention(q, k, v)), "fp32").flops == 4 * (2 * 4 * 4 * 8)


def test_bytes_and_memory_cover_gradients_and_saved_values():
    g = Builder()
    hidden = g.relu(g.linear(g.input("x", (2, 3)), g.weight("up", (5, 3))))
    graph = g.finish(g.linear(hidden, g.weight("down", (7, 5))))
    sources, output, gradients, saved = 6 + 15 + 35, 14, 15 + 35, 10
    ends = sources + 2 * output + gradients
    assert step_work(graph, "fp16").bytes == 2 * (ends + 2 * saved)
    # The ReLU's operand and result, forward and back.
    assert step_memory(graph, "fp16") == 2 * (ends + saved + 20 + 20)


def test_other_backends_and_precisions_are_unsupported(plan):
    items = plan("gemm", params=TRAIN, precisions=("fp32", "int8")).items
    assert {(i.target.backend, i.case.precision) for i in items if not i.skip} == {
        ("torch", "fp32")
    }
    refused = {(i.target.backend, i.case.precision): i for i in items if i.skip}
    assert {item.skip_status for item in refused.values()} == {Status.UNSUPPORTED}
    assert "numpy has no autograd" in refused["numpy", "fp32"].skip
    assert "not in int8" in refused["torch", "int8"].skip


def test_a_case_whose_reference_is_too_slow_is_skipped(plan):
    sizes = dict.fromkeys("mnk", (16384,))
    items = plan("gemm", params=TRAIN | sizes, devices=("cuda",)).items
    assert {item.skip_status for item in items} == {Status.SKIPPED}
    assert all("in float64 would take the host about" in item.skip for item in items)


def test_a_reference_must_fit_the_host():
    [case] = cases("resnet50", step="train", batch=8)
    small, large = (Machine(host="h", hardware="h", memory_bytes=n * 2**30) for n in (1, 8))
    assert "the host has 1.0 GiB" in cannot_check(case, small)
    assert cannot_check(case, large) is None
