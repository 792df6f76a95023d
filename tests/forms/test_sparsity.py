import pytest

from flopwatt import Device
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.plan.workloads import load_form
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection

SIZES = {"m": 8, "n": 32, "k": 64}
CARD = Device(
    slot="cuda:0",
    precisions=("fp32", "bf16", "int8"),
    forms=("graph", "training"),
    weight_formats=("int4", "2:4"),
    linear_like_gemm=True,
)


def cases(what="linear", precision="bf16", sparsity=("2:4",), **params):
    sweeps = {name: (value,) for name, value in params.items()} | {"sparsity": sparsity}
    return expand(Selection(what=what, params=sweeps, precisions=(precision,))).cases


@pytest.mark.parametrize(("precision", "saved_bits"), [("bf16", 16 - 9), ("int8", 8 - 5)])
def test_flops_stay_dense_and_bytes_count_the_kept_half_with_its_positions(precision, saved_bits):
    dense, sparse = cases(precision=precision, sparsity=("none", "2:4"), **SIZES)
    assert dense.id == f"linear(m=8,n=32,k=64)/{precision}"
    assert sparse.id == f"linear(m=8,n=32,k=64,sparsity=2:4)/{precision}"
    assert (dense.work.sparsity, sparse.work.sparsity) == (None, "2:4")
    assert dense.fingerprint != sparse.fingerprint
    assert dense.work.flops == sparse.work.flops == 2 * 8 * 32 * 64
    saved = 32 * 64 * saved_bits // 8
    assert dense.work.bytes - sparse.work.bytes == dense.source_bytes - sparse.source_bytes == saved
    assert sparse.memory_bytes > dense.memory_bytes


@pytest.mark.parametrize(
    ("device", "given", "reason"),
    [
        (CARD, {}, None),
        (CARD, {"precision": "int8"}, None),
        (CARD, {"precision": "fp32"}, "and not in fp32"),
        (CARD, {"precision": "int4"}, "both int4 and 2:4"),
        (CARD, {"step": "train"}, "2:4 is for inference"),
        (Device(slot="cuda:0"), {}, "needs an Ampere"),
        (Device(slot="cpu"), {}, "would just multiply the zeros"),
    ],
)
def test_what_has_no_sparse_kernel_is_unsupported(device, given, reason):
    (case,) = cases(**SIZES, **given)
    found = load_form(case.form).refusal(
        Item(case=case, target=Target(backend="torch", device=device))
    )
    assert reason in found if reason else found is None


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"what": "gemm"}, "gemm has no 2:4 form"),
        ({"what": "resnet50"}, "conv2d in it would stay dense"),
        ({"k": 66}, "rows of 66 values"),
        ({"sparsity": ("1:4",)}, "2:4"),
    ],
)
def test_what_cannot_be_pruned_is_an_error(given, cause):
    with pytest.raises(UserError) as caught:
        cases(**given)
    assert cause in caught.value.cause + caught.value.remedy


def test_a_workloads_own_sparsity_keeps_its_meaning_and_its_id(tmp_path):
    file = tmp_path / "own.py"
    file.write_text(
        "from flopwatt import workload\n@workload\ndef own(g, sparsity: str = 'a'):\n"
        "    return g.linear(g.input('x', (4, 8)), g.weight('w', (8, 8)))\n"
    )
    (case,) = cases(str(file))
    assert (case.id, case.work.sparsity) == ('own(sparsity="2:4")/bf16', None)
