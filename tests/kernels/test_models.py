"""The work of each workload, and what its check can see."""

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from flopwatt.backends.torch.ops import OPS
from flopwatt.core.plan.workloads import load_spec, with_defaults
from flopwatt.graph.data import generate
from flopwatt.graph.program import straight_line
from flopwatt.graph.reference import reference
from flopwatt.graph.tolerance import tolerance
from flopwatt.graph.work import count

TINY = {"width": 64, "heads": 4, "kv_heads": 2, "mlp": 96}
# Of Llama-3-8B's block: QKV, the output, gate and up, and down.
WEIGHTS = 4096 * 6144 + 4096 * 4096 + 4096 * 28672 + 14336 * 4096


def build(name, **params):
    workload = load_spec(name).workload
    return workload.build(with_defaults(workload, params))


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("gemm", {"m": 3, "batch": 2}),
        ("conv2d", {"stride": 2, "groups": 4}),
        ("yolo", {}),
        ("resnet50", {}),
    ],
)
def test_flops_are_those_that_torch_counts(name, params):
    graph, meta = build(name, **params), torch.device("meta")
    program = straight_line(graph, lambda node: OPS[node.op](node, torch.float32, meta))
    with FlopCounterMode(display=False) as counter:
        program(*(torch.empty(source.tensor.shape, device=meta) for source in graph.sources))
    assert counter.get_total_flops() == count(graph, "fp32").flops


def test_the_classifier_has_resnet50s_size():
    graph = build("resnet50")
    assert round(count(graph, "fp32").flops / 1e9, 2) == 8.18
    assert sum(node.op == "conv2d" for node in graph.nodes) == 53


def test_prefill_counts_half_of_attention():
    work = count(build("transformer", tokens=2048, batch=2), "bf16")
    assert work.flops == 2 * (2 * 2048 * WEIGHTS + 4 * 32 * 2048 * 1024 * 128)
    assert (work.items, work.unit, work.parameters) == (4096, "tokens", WEIGHTS + 2 * 4096)


def test_decoding_reads_the_cache_once_and_never_copies_it():
    graph = build("transformer", tokens=1, past=8191)
    work, cache = count(graph, "bf16"), 8 * 8192 * 128
    assert work.flops == 2 * WEIGHTS + 4 * 32 * 8191.5 * 128
    assert work.bytes == pytest.approx(2 * (WEIGHTS + 2 * cache), rel=1e-3)
    assert max(node.output.size for node in graph.nodes) == 14336


@pytest.mark.parametrize(
    ("name", "params", "elements"),
    [
        ("copy", {"n": 10**8}, 2 * 10**8),
        ("copy", {"n": 65_537}, 2 * 65_537),
        ("triad", {"n": 1000}, 3000),
        ("softmax", {"rows": 3, "width": 10}, 60),
        ("layernorm", {"rows": 3, "width": 10}, 80),
        ("rmsnorm", {"rows": 3, "width": 10}, 70),
        ("launch", {}, 3),
    ],
)
def test_bytes_are_each_array_once(name, params, elements):
    work = count(build(name, **params), "fp16")
    assert (work.flops, work.bytes) == (0, 2 * elements)


def test_the_block_is_llamas():
    graph = build("transformer", tokens=5, **TINY)
    data = generate(graph, "fp32")
    x, cos, sin, n1, wq, wk, wv, wo, n2, gate, up, down = (
        torch.from_numpy(value).double() for value in data.values()
    )
    f = torch.nn.functional
    h = f.rms_norm(x, (64,), n1, 1e-5)
    q, k, v = ((h @ w.T).view(1, 5, -1, 16) for w in (wq, wk, wv))
    q, k = (t * cos + t.roll(8, -1) * sin for t in (q, k))
    by_head = (t.transpose(1, 2) for t in (q, k, v))
    mixed = f.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True)
    x = x + mixed.transpose(1, 2).flatten(2) @ wo.T
    h = f.rms_norm(x, (64,), n2, 1e-5)
    x = x + (f.silu(h @ gate.T) * (h @ up.T)) @ down.T
    assert reference(graph, data).error([t.numpy() for t in (x, k, v)]) < 1e-12


@pytest.mark.parametrize(
    ("name", "params", "dropped"),
    [
        ("resnet50", {"size": 32}, "bias"),
        ("transformer", {"tokens": 1, "past": 2048, **TINY}, "values"),
        ("transformer", {"tokens": 8, **TINY}, "sin"),
        ("layernorm", {"rows": 2, "width": 64}, "bias"),
        ("triad", {"n": 64}, "b"),
    ],
)
def test_a_dropped_operand_fails_even_in_bf16(name, params, dropped):
    graph = build(name, **params)
    data = generate(graph, "bf16")
    first = next(source.tensor for source in graph.sources if source.name == dropped)
    faulty = reference(graph, {**data, first: np.zeros_like(data[first])})
    error = reference(graph, data).error([output.values for output in faulty.outputs])
    assert error > 2 * tolerance(load_spec(name).workload, graph, "bf16")


@pytest.mark.parametrize(
    ("params", "message"),
    [({"width": 100}, "multiple of twice the heads"), ({"kv_heads": 5}, "multiple of kv_heads")],
)
def test_heads_that_do_not_fit_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        build("transformer", **params)
