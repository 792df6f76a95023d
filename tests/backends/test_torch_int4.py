from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch

from flopwatt import Builder
from flopwatt.backends.base import CPU, Job, Unsupported
from flopwatt.backends.torch import backend, cpu, int4
from flopwatt.backends.torch.settings import TorchSwitches
from flopwatt.core.measure.timing import call_once
from flopwatt.graph.data import generate
from flopwatt.graph.int4 import held_in_16_bits, quantise
from flopwatt.graph.reference import reference
from flopwatt_kernels.transformer import transformer
from support.torch_devices import Accelerator

pytestmark = pytest.mark.filterwarnings("ignore:TF32 acceleration on top of oneDNN")

# The product is rounded to bf16 once, and once more with a bias.
ROUNDING = 4e-3
BLOCK = {"tokens": 3, "batch": 2, "width": 64, "heads": 4, "kv_heads": 2, "mlp": 96, "past": 0}


@pytest.fixture(autouse=True)
def restore_settings():
    threads = torch.get_num_threads()
    yield
    TorchSwitches(kind="cuda", threads=threads, tf32=False, attention=None).apply()
    torch.set_grad_enabled(True)


def layer(shape=(2, 256), outputs=32, *, bias=False):
    g = Builder()
    x, weight = g.input("x", shape), g.weight("w", (outputs, shape[-1]), std=0.1)
    return g.finish(g.linear(x, weight, g.weight("b", (outputs,)) if bias else None))


def job_of(graph, group=32, device=CPU, **fields):
    """And the error of some outputs, against the dequantised weights."""
    data = {t: held_in_16_bits(value) for t, value in generate(graph, "fp32").items()}
    weights = [node.inputs[1] for node in graph.nodes if node.op == "linear"]
    packed = {tensor: quantise(data.pop(tensor), group) for tensor in weights}
    expected = reference(graph, data | {t: weight.dequantised() for t, weight in packed.items()})
    job = Job(graph=graph, data=data, packed=packed, precision="int4", device=device, threads=1)
    return replace(job, **fields), expected.error


def outputs_of(call):
    return call.fetch(call_once(call))


@pytest.mark.parametrize("group", int4.GROUPS)
def test_each_group_runs_on_the_kernel_and_is_read_back(group):
    job, error = job_of(layer(), group)
    call = backend.prepare(job)
    assert error(outputs_of(call)) < ROUNDING
    ran = call.inspect()
    assert (ran.precision, ran.emulated, ran.activations) == ("int4", False, "bf16")
    assert ran.kernels == ("_weight_int4pack_mm_for_cpu",)
    assert (ran.group_size, ran.bits_per_weight) == (group, 4 + 32 / group)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("outputs", [1, 48, 600])
@pytest.mark.parametrize("shape", [(64,), (5, 64), (2, 3, 64)])
def test_any_rank_and_number_of_outputs(shape, outputs, bias):
    job, error = job_of(layer(shape, outputs, bias=bias))
    assert error(outputs_of(backend.prepare(job))) < ROUNDING


@pytest.mark.parametrize(("has_bf16", "floats"), [(True, "bfloat16"), (False, "float32")])
def test_a_block_keeps_out_of_a_float_type_that_the_cpu_lacks(has_bf16, floats, monkeypatch):
    monkeypatch.setattr(cpu, "computes_in", lambda precision: has_bf16 or precision != "bf16")
    job, error = job_of(transformer.build(BLOCK))
    call = backend.prepare(job)
    outputs = outputs_of(call)
    assert {output.dtype.name for output in outputs} == {floats}
    assert error(outputs) < 2e-2
    assert (call.inspect().precision, call.inspect().emulated) == ("int4", False)


def test_a_product_that_bypasses_the_kernel_is_emulated(monkeypatch):
    job, error = job_of(layer())
    (weight,) = (torch.from_numpy(each.dequantised()).bfloat16() for each in job.packed.values())
    monkeypatch.setattr(torch, int4.KERNELS["cpu"], lambda x, *_: x @ weight.T)
    call = backend.prepare(job)
    assert error(outputs_of(call)) < ROUNDING
    ran = call.inspect()
    assert (ran.precision, ran.emulated, ran.kernels) == ("bf16", True, ())


@pytest.mark.parametrize("mode", ["eager", "compile"])
def test_a_replica_reads_its_own_weights(mode):
    job, error = job_of(layer(), cold=True, options={"mode": mode})
    call = backend.prepare(job)
    with torch.compiler.set_stance("fail_on_recompile"):
        replica = call.replicate()
        assert (replica.inspect().precision, replica.inspect().emulated) == ("int4", False)
        x, weight = call.run.args
        for tensor in (x, weight.values, weight.scales):
            tensor.zero_()
        assert not np.any(outputs_of(call))
        assert error(outputs_of(replica)) < ROUNDING


def test_it_takes_up_changed_inputs():
    job, _ = job_of(layer())
    call = backend.prepare(job)
    (before,), (x,) = outputs_of(call), job.data.values()
    x *= -2
    call.feed()
    assert np.array_equal(outputs_of(call)[0], -2 * before)


def test_what_the_kernel_lacks_is_unsupported():
    with pytest.raises(Unsupported, match="32, 64, 128 or 256, not 16"):
        backend.prepare(job_of(layer(), 16)[0])
    with pytest.raises(Unsupported, match="custom kernel"):
        backend.prepare(job_of(layer(), kernel=torch.mm)[0])


@pytest.mark.parametrize(
    ("kind", "fits", "too_large", "reason"),
    [
        ("cpu", (1, 2**16, 2**15), (1, 2**16 + 1, 2**15), r"2\^31"),
        ("cpu", (2**20, 2**11, 32), (2**20 + 1, 2**11, 32), r"2\^31"),
        ("cuda", (1, 524_272, 32), (1, 524_273, 32), "n up to 524,272"),
        ("cuda", (1_048_560, 16, 32), (1_048_561, 16, 32), "m up to 1,048,560"),
    ],
)
def test_sizes_that_the_kernel_cannot_index_are_refused(kind, fits, too_large, reason):
    int4.check(torch.device(kind), *fits, 32)
    with pytest.raises(Unsupported, match=reason):
        int4.check(torch.device(kind), *too_large, 32)


@pytest.fixture
def card(monkeypatch):
    """Gives a stand-in's first device, with the card's two operators done on the CPU."""

    def convert(pairs, tiles):
        assert 2 * pairs.shape[1] % (16 * tiles) == 0
        values = torch.stack([pairs >> 4, pairs & 15], -1).flatten(1)
        return torch._convert_weight_to_int4pack_for_cpu(values.int(), 1)

    def install(kind):
        library = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
        library.impl("_convert_weight_to_int4pack", convert, "CPU")
        library.impl("_weight_int4pack_mm", torch._weight_int4pack_mm_for_cpu, "CPU")
        stack.enter_context(Accelerator(kind, monkeypatch))
        return backend.devices()[1]

    with ExitStack() as stack:
        yield install


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("cuda", [True, False]), ("rocm", [True, False]), ("xpu", [False] * 2), ("mps", [False])],
)
def test_only_cards_with_the_kernel_declare_it(card, kind, expected):
    card(kind)
    assert ["int4" in device.weight_formats for device in backend.devices()] == [True, *expected]


@pytest.mark.parametrize("mode", ["eager", "graph"])
@pytest.mark.parametrize("kind", ["cuda", "rocm"])
def test_a_card_runs_and_serves_it(card, kind, mode):
    job, error = job_of(layer((2, 192)), 64, card(kind), serve=True, options={"mode": mode})
    call = backend.prepare(job)
    assert error(outputs_of(call)) < ROUNDING
    assert error(call.serve()) < ROUNDING
    ran = call.inspect()
    assert (ran.device, ran.precision, ran.emulated) == (f"{kind}:0", "int4", False)
    assert ran.kernels == ("_weight_int4pack_mm",)


def test_the_snippet_names_the_kernel_and_casts_nothing():
    lines = backend.prepare(job_of(layer())[0]).snippet
    assert any("torch._weight_int4pack_mm_for_cpu" in line for line in lines)
    scope = {"model": torch.nn.Linear(2, 2), "inputs": []}
    exec("\n".join(lines), scope)
    assert scope["model"].weight.dtype == torch.float32
