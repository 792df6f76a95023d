import pytest

from flopwatt.graph.data import generate
from flopwatt.graph.reference import reference
from flopwatt.graph.work import count
from flopwatt_kernels.attention import attention
from flopwatt_kernels.conv2d import conv2d
from flopwatt_kernels.gemm import gemm
from flopwatt_kernels.linear import linear
from flopwatt_kernels.memory import copy, launch, triad
from flopwatt_kernels.norms import layernorm, rmsnorm, softmax
from flopwatt_kernels.resnet50 import resnet50
from flopwatt_kernels.transformer import transformer
from flopwatt_kernels.yolo import yolo

# Released defaults and fingerprints never change: stored runs are compared by them.
PINNED = [
    (gemm, "m=1024 n=1024 k=1024 [batch=1]", "627050e5d26830db"),
    (linear, "m=1 n=4096 k=4096", "c789fafb151ea976"),
    (
        attention,
        "heads=8 q_len=512 head_dim=64 [batch=1] [kv_heads=heads] [kv_len=q_len] [causal=False]",
        "dc410f5be830afd5",
    ),
    (
        conv2d,
        "in_channels=64 out_channels=64 size=56 kernel=3 [batch=1] [stride=1] [groups=1]",
        "e800f3cec2965f8f",
    ),
    (yolo, "size=640 [batch=1]", "e9eb09209630f3f9"),
    (resnet50, "size=224 [batch=1]", "8905fa2d90a41f86"),
    (
        transformer,
        "tokens=512 past=0 [batch=1] [width=4096] [heads=32] [kv_heads=8] [mlp=14336]",
        "471443931fd87ba1",
    ),
    (softmax, "rows=4096 width=4096", "ef046b03c41372f1"),
    (layernorm, "rows=4096 width=4096", "cb1c4d77c2c1b4c0"),
    (rmsnorm, "rows=4096 width=4096", "613a7f86cbd34843"),
    (copy, "n=134217728", "468c44a0a6f30918"),
    (triad, "n=134217728", "a91619a923822b51"),
    (launch, "", "8ffdb6285b498f1e"),
]


def build(workload, **params):
    for p in workload.parameters:
        params.setdefault(p.name, params[p.same_as] if p.same_as else p.default)
    return workload.build(params)


@pytest.mark.parametrize(("workload", "signature", "fingerprint"), PINNED)
def test_defaults_and_fingerprints_are_pinned(workload, signature, fingerprint):
    shown = [
        ("[{}={}]" if p.optional else "{}={}").format(p.name, p.same_as or p.default)
        for p in workload.parameters
    ]
    assert " ".join(shown) == signature
    assert build(workload).fingerprint("fp32") == fingerprint
    assert build(workload).fingerprint("fp16") != fingerprint


@pytest.mark.parametrize("workload", [gemm, attention, conv2d, yolo, resnet50])
def test_a_batch_multiplies_items_and_flops(workload):
    one, three = (count(build(workload, batch=batch), "fp32") for batch in (1, 3))
    assert (three.items, three.flops, three.parameters) == (3, 3 * one.flops, one.parameters)


def test_the_detector_has_yolov8ns_size():
    graph = build(yolo)
    work = count(graph, "fp32")
    assert (work.parameters, round(work.flops / 1e9, 3)) == (3_151_888, 8.743)
    assert [t.shape for t in graph.outputs] == [(1, 144, side, side) for side in (80, 40, 20)]


def test_a_long_product_stays_far_from_overflow():
    graph = build(gemm, m=4, n=4, k=2**16)
    assert 0.5 < reference(graph, generate(graph, "fp16")).outputs[0].values.std() < 2


@pytest.mark.parametrize(
    ("workload", "params", "message"),
    [
        (gemm, {"k": 0}, "k must be at least 1, not 0"),
        (gemm, {"batch": -1}, "batch must be at least 1"),
        (gemm, {"k": 10**400}, "k must be under"),
        (attention, {"kv_heads": 3}, r"heads \(8\) must be a multiple of kv_heads \(3\)"),
        (attention, {"kv_len": 4, "causal": True}, r"q_len \(512\) to be at most kv_len \(4\)"),
        (conv2d, {"groups": 0}, "groups must be at least 1"),
        (conv2d, {"groups": 5}, r"multiples of groups \(5\)"),
        (yolo, {"size": 100}, "size must be a multiple of 32, not 100"),
    ],
)
def test_bad_parameters_are_named(workload, params, message):
    with pytest.raises(ValueError, match=message):
        build(workload, **params)
