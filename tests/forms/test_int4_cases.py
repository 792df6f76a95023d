"""Which cases int4 and `group` give, and what the planner counts for them."""

import pytest

from flopwatt.backends.base import CPU, Device
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.cold import copies_needed
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.plan.workloads import load_form
from flopwatt.forms.graph.form import build
from flopwatt.graph.linear_weights import int4_weights
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection

OWN = """
import flopwatt

@flopwatt.workload
def mlp(g, group=3):
    x = g.linear(g.input("x", (group, 64)), g.weight("w", (32, 64)), g.weight("b", (32,)))
    return g.linear(g.relu(x), g.weight("v", (16, 32)))

@mlp.kernel("numpy")
def mine(x, w, b, v): ...
"""
SHARED = """
import flopwatt

@flopwatt.workload
def tied(g):
    w = g.weight("w", (64, 64))
    return g.linear(g.matmul(g.linear(g.input("x", (1, 64)), w), w), g.weight("v", (64, 64)))
"""
MASKED = """
import flopwatt

@flopwatt.workload
def masked(g):
    w = g.mul(g.weight("w", (64, 64)), g.weight("mask", (64, 64)))
    return g.linear(g.linear(g.input("x", (1, 64)), w), g.weight("v", (64, 64)))
"""


def cases(what="linear", precisions="int4", **params):
    given = {name: tuple(str(values).split(",")) for name, values in params.items()}
    selection = Selection(what=str(what), precisions=tuple(precisions.split(",")), params=given)
    return expand(selection).cases


def refusal(case, device, backend="plugin"):
    return load_form(case.form).refusal(
        Item(case=case, target=Target(backend=backend, device=device))
    )


def test_only_int4_cases_have_a_group():
    found = cases(precisions="bf16,int4", group="128,32")
    assert [(case.id, case.omitted.get("group"), len(case.uses)) for case in found] == [
        ("linear(m=1,n=4096,k=4096)/bf16", None, 1),
        ("linear(m=1,n=4096,k=4096,group=128)/int4", None, 1),
        ("linear(m=1,n=4096,k=4096)/int4", 32, 1),
    ]
    assert len({case.fingerprint for case in found}) == 3
    assert [int4_weights(build(case)[1])[0].element.group for case in found[1:]] == [128, 32]


def test_bytes_and_cold_copies_count_the_packed_weights():
    (case,) = cases(n=1024, k=2048, group=64)
    weights = 1024 * 2048 // 2 + 1024 * 32 * 2
    assert case.work.bytes == weights + 2 * (2048 + 1024)
    assert case.work.group_size == 64
    assert case.memory_bytes == weights + 4 * (2048 + 1024)
    assert (copies_needed(case, CPU, 32 * 2**20) - 1) * (weights + 2 * 2048) >= 64 * 2**20


@pytest.mark.parametrize(
    ("what", "precisions", "params", "words"),
    [
        ("linear", "int4", {"group": 48}, "a power of two from 16"),
        ("linear", "int4", {"group": 8}, "a power of two from 16"),
        ("linear", "int4", {"k": 192, "group": 128}, "rows of 192 values.*`-p group=64`"),
        ("linear", "int4", {"k": 100}, "a multiple of 32\\.$"),
        ("linear", "bf16,int8", {"group": 64}, "group applies only to int4.*Add int4"),
        ("gemm", "int4", {}, "gemm has no int4.*`linear`"),
        ("resnet50", "int4", {}, "a conv2d in it would stay in floats"),
    ],
)
def test_what_cannot_be_int4_is_an_error(what, precisions, params, words):
    with pytest.raises(UserError, match=f"(?s){words}"):
        cases(what, precisions, **params)


def test_a_users_graph_keeps_its_own_group_and_its_bias_in_floats(tmp_path):
    (file := tmp_path / "own.py").write_text(OWN, encoding="utf-8")
    in_floats, packed = cases(file, "fp32,int4", group=5)
    assert (in_floats.id, packed.id) == ("mlp(group=5)/fp32", "mlp(group=5)/int4")
    assert (len(in_floats.kernels), packed.kernels) == (1, ())
    weights = int4_weights(build(packed)[1])
    assert [(s.name, s.element.group) for s in weights] == [("w", 32), ("v", 32)]


def test_a_weight_that_another_op_reads_is_refused(tmp_path):
    (file := tmp_path / "own.py").write_text(SHARED, encoding="utf-8")
    with pytest.raises(UserError, match="would stay in floats"):
        cases(file)


def test_a_device_must_declare_int4_weights():
    (case,) = cases()
    # An older plugin may list int4 for language models, and knows nothing of `Job.packed`.
    older = Device(slot="cpu", precisions=("fp32", "int4"))
    assert "plugin:cpu has no kernel for int4 weights" in refusal(case, older)
    assert refusal(case, Device(slot="cpu", weight_formats=("int4",))) is None


def test_training_is_unsupported():
    device = Device(slot="cpu", forms=("graph", "training"), weight_formats=("int4",))
    (case,) = cases(step="train")
    assert refusal(case, device).endswith("not in int4")


@pytest.mark.parametrize(
    ("precision", "params", "words"),
    [("int4", {}, "would stay in floats"), ("bf16", {"sparsity": "2:4"}, "would stay dense")],
)
def test_a_weight_that_reaches_its_product_through_another_op_is_refused(
    tmp_path, precision, params, words
):
    (file := tmp_path / "own.py").write_text(MASKED, encoding="utf-8")
    with pytest.raises(UserError, match=words):
        cases(file, precision, **params)


@pytest.mark.parametrize(
    ("name", "default", "value", "shown"),
    [("sparsity", 0.1, "0.5", "0.5"), ("sparsity", "", "2:4", '"2:4"'), ("group", "a", "b", "b")],
)
def test_in_a_suite_a_workloads_own_parameter_is_the_only_one_of_its_name(
    tmp_path, name, default, value, shown
):
    source = OWN.replace("group=3", f"{name}={default!r}").replace("(group, 64)", "(1, 64)")
    (tmp_path / "own.py").write_text(source, encoding="utf-8")
    entries = '[[case]]\nworkload = "own.py"\n[[case]]\nworkload = "gemm"\n'
    (suite := tmp_path / "both.toml").write_text(entries, encoding="utf-8")
    mine, other = cases(suite, "fp32", **{name: value})
    assert (mine.id, other.id) == (f"mlp({name}={shown})/fp32", cases("gemm", "fp32")[0].id)
