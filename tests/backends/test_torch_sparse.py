"""2:4 on PyTorch's real op, with a CPU kernel registered in place of the card's."""

import numpy as np
import pytest
import torch

from flopwatt import Builder
from flopwatt.backends.base import CPU, Job, Unsupported
from flopwatt.backends.torch import backend, sparse
from flopwatt.core.measure.timing import call_once
from flopwatt.forms.graph.sparsity import sparse_graph
from flopwatt.graph.data import generate
from flopwatt.graph.reference import reference
from flopwatt.graph.tolerance import tolerance
from flopwatt_kernels.linear import linear
from flopwatt_kernels.transformer import transformer
from support.torch_devices import Accelerator

BLOCK = {"past": 0, "batch": 1, "width": 64, "heads": 2, "kv_heads": 1, "mlp": 96}
FOUND_ALGORITHM = 7


@pytest.fixture
def products(monkeypatch):
    """The dense operand of each call, which must be as a card's kernel needs it."""
    seen = []

    def compress(weight):
        assert ((weight.float() != 0).view(len(weight), -1, 4).sum(-1) <= 2).all()
        # Of no use to a dense kernel.
        return weight.view(torch.uint8).flip(1).view(weight.dtype)

    def multiply(
        packed, dense, bias=None, alpha=None, out_dtype=None, transposed=False, algorithm=0, *_
    ):
        assert dense.t().is_contiguous() and dense.shape[1] % (16 // dense.itemsize) == 0
        assert algorithm == FOUND_ALGORITHM
        seen.append(dense)
        result = packed.view(torch.uint8).flip(1).view(packed.dtype).double() @ dense.double()
        result = result if bias is None else result + bias[:, None]
        return (result.t() if transposed else result).contiguous().to(out_dtype or dense.dtype)

    monkeypatch.setattr(sparse, "_has_fp8", lambda _: True)
    monkeypatch.setattr(sparse, "_algorithms", {})
    threads = torch.get_num_threads()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_cslt_compress", compress, "CPU")
        library.impl("_cslt_sparse_mm", multiply, "CPU")
        library.impl("_cslt_sparse_mm_search", lambda *_: FOUND_ALGORITHM, "CPU")
        yield seen
    torch.set_num_threads(threads)
    torch.set_grad_enabled(True)


def prepare(dense, precision, **fields):
    graph = sparse_graph(dense, "it", precision)
    data = generate(graph, precision)
    job = Job(graph=graph, data=data, precision=precision, device=CPU, threads=1, **fields)
    return backend.prepare(job), reference(graph, data)


def biased():
    g = Builder()
    x = g.input("x", (2, 3, 32))
    return g.finish(g.linear(x, g.weight("w", (16, 32)), g.weight("b", (16,))))


@pytest.mark.parametrize(
    ("workload", "graph", "precision"),
    [
        *(
            (linear, linear.build({"m": m, "n": 32, "k": 64}), precision)
            for m in (3, 16)
            for precision in ("fp16", "bf16", "int8", "fp8")
        ),
        *((transformer, transformer.build({"tokens": m, **BLOCK}), "bf16") for m in (3, 8)),
        (linear, biased(), "fp16"),
    ],
)
def test_it_is_right_against_the_pruned_weights_only(products, workload, graph, precision):
    call, pruned = prepare(graph, precision)
    outputs, allowed = call.fetch(call_once(call)), tolerance(workload, graph, precision)
    assert pruned.error(outputs) <= allowed
    assert reference(graph, generate(graph, precision)).error(outputs) > max(0.1, allowed)
    assert call.inspect().kernels == ("_cslt_sparse_mm",)


def test_a_lone_layer_times_the_bare_op_and_each_copy_has_its_own_operands(products):
    call, _ = prepare(linear.build({"m": 1, "n": 32, "k": 64}), "bf16", cold=True)
    copy = call.replicate()
    assert call.run.func is torch._cslt_sparse_mm
    assert len({each.data_ptr() for each in (*call.run.args, *copy.run.args)}) == 4
    assert np.array_equal(*(each.fetch(each.run())[0] for each in (call, copy)))


def test_a_call_that_misses_the_kernel_is_refused(products, monkeypatch):
    monkeypatch.setattr(sparse, "_product", lambda *_: lambda weight, x: x.t() @ weight.t())
    call, _ = prepare(linear.build({"m": 8, "n": 32, "k": 64}), "bf16")
    with pytest.raises(Unsupported, match="0 of 1 products"):
        call.inspect()


@pytest.mark.parametrize(
    ("precision", "n", "reason"),
    [("bf16", 24, "multiples of 16"), ("int8", 48, "multiples of 32"), ("fp32", 32, "only fp16")],
)
def test_what_the_kernels_cannot_take_is_unsupported(precision, n, reason):
    with pytest.raises(Unsupported, match=reason):
        prepare(linear.build({"m": 8, "n": n, "k": 64}), precision)


@pytest.mark.parametrize(
    ("kind", "library", "expected"),
    [("cuda", True, ["H100"]), ("cuda", False, []), ("rocm", True, ["MI300X"]), ("xpu", True, [])],
)
def test_only_cards_and_builds_with_the_kernels_declare_it(kind, library, expected, monkeypatch):
    monkeypatch.setattr(torch.backends.cusparselt, "is_available", lambda: library)
    with Accelerator(kind, monkeypatch):
        assert [d.name for d in backend.devices() if "2:4" in d.weight_formats] == expected
