import dataclasses

import numpy as np
import onnx
import pytest

from flopwatt import Builder
from flopwatt.backends.base import CPU, Device, Job, Unsupported
from flopwatt.backends.cards import Card, in_slots
from flopwatt.backends.onnxruntime import int4, low_bit_probe, providers
from flopwatt.backends.onnxruntime.adapter import OnnxRuntimeBackend
from flopwatt.core.measure.timing import call_once
from flopwatt.graph import onnx_export
from flopwatt.graph.data import generate
from flopwatt.graph.int4 import held_in_16_bits, quantise
from flopwatt.graph.onnx_int4 import Int4Style
from flopwatt.output.caveats import caveats
from support.ort_providers import Runtime
from support.records import timed

CARD = Card(ordinal=0, name="H100", uuid="GPU-a", pci="0000:1b:00.0", capability=(9, 0))
backend = OnnxRuntimeBackend({"cuda": lambda: [CARD]})
CUDA, TENSORRT = (in_slots(kind, [CARD])[0][1] for kind in ("cuda", "tensorrt"))


def job_of(rows=(3,), group=32, device=CPU, **more):
    """Two products that share a weight, the second with a bias."""
    g = Builder()
    x, w = g.input("x", (*rows, 768)), g.weight("w", (25, 768), std=0.05)
    graph = g.finish(g.add(g.linear(x, w), g.linear(g.relu(x), w, g.weight("b", (25,)))))
    data = {t: held_in_16_bits(a) for t, a in generate(graph, "fp32").items()}
    packed = {w: quantise(data.pop(w), group)}
    return Job(
        graph=graph, data=data, packed=packed, precision="int4", device=device, threads=1, **more
    )


def error(job, outputs):
    (x, bias), (weight,) = job.data.values(), job.packed.values()
    exact = (x + np.maximum(x, 0)).astype(float) @ weight.dequantised().T + bias
    return np.linalg.norm(outputs[0] - exact) / np.linalg.norm(exact)


def outputs_of(call):
    return call.fetch(call_once(call))


@pytest.mark.parametrize(("rows", "group"), [((1,), 32), ((2, 40), 16), ((3,), 256)])
@pytest.mark.parametrize(
    ("options", "activations", "errors"),
    [({}, "fp32", (0, 2e-6)), ({"activations": "int8"}, "int8", (1e-3, 2e-2))],
)
def test_the_activations_that_are_read_back_match_the_error(
    rows, group, options, activations, errors
):
    job = job_of(rows, group, options=options)
    call = backend.prepare(job)
    assert errors[0] < error(job, outputs_of(call)) < errors[1]
    ran = call.inspect()
    assert (ran.precision, ran.activations, ran.emulated) == ("int4", activations, False)
    assert (ran.bits_per_weight, ran.group_size) == (4 + 32 / group, group)
    assert "MatMulNBits" in ran.kernels
    assert not ran.integers_unproved


@pytest.fixture
def no_kernel(monkeypatch):
    """Without packed weights, the runtime takes the path of a CPU that has no int4 kernel."""
    config = {"session.disable_prepacking": "1"}
    unpacked = dataclasses.replace(providers.CPU, session_config=config)
    monkeypatch.setattr(providers, "_KNOWN", (unpacked,))


def test_a_weight_that_is_expanded_on_each_call_is_emulated(no_kernel):
    ran = backend.prepare(job_of((100,))).inspect()
    assert (ran.precision, ran.activations, ran.emulated) == ("int4", "fp32", True)


def test_int8_activations_that_the_runtime_ignores_get_no_figure(no_kernel):
    with pytest.raises(Unsupported, match="would keep them in fp32; use activations=float"):
        backend.prepare(job_of(options={"activations": "int8"}))


def test_int8_activations_that_nobody_asked_for_get_no_figure(monkeypatch):
    monkeypatch.setattr(int4, "FLOAT_LEVEL", int4.INT8_LEVEL)
    with pytest.raises(Unsupported, match=r"does not keep .* in fp32; use activations=int8"):
        backend.prepare(job_of()).inspect()


@pytest.mark.parametrize(("rows", "emulated"), [((1,), False), ((2,), True)])
def test_cuda_without_a_profile_of_memory(rows, emulated, monkeypatch):
    Runtime(monkeypatch, "CUDA")
    monkeypatch.setattr(low_bit_probe, "nodes_in", lambda events: [])
    setup = backend.setup(CUDA, "fp16", 1, {})
    product = low_bit_probe.LowBitProduct(m=rows[0], k=64, group=32)
    assert low_bit_probe.probe(product, "fp16", Int4Style(), setup) == (False, emulated)


@pytest.mark.parametrize(("floats", "k"), [("fp32", 16), ("fp16", 1024)])
def test_other_scratch_is_not_taken_for_the_weight(floats, k):
    product = low_bit_probe.LowBitProduct(m=4096, k=k, group=16)
    setup = backend.setup(CPU, floats, 1, {})
    assert low_bit_probe.probe(product, floats, Int4Style(), setup) == (False, False)


@pytest.mark.parametrize("group", [8, 48])
def test_a_group_that_the_op_lacks(group):
    with pytest.raises(Unsupported, match=f"power of two from 16, not {group}"):
        backend.prepare(job_of(group=group))


@pytest.mark.parametrize("limit", [onnx_export.EMBED_LIMIT, 0])
def test_a_cold_copy_has_weights_of_its_own(limit, monkeypatch):
    monkeypatch.setattr(onnx_export, "EMBED_LIMIT", limit)
    job = job_of(cold=True)
    copy = backend.prepare(job).replicate()
    before = outputs_of(copy)
    assert error(job, before) < 2e-6
    for weight in job.packed.values():
        weight.codes[...], weight.scales[...] = 0, 0
    np.testing.assert_array_equal(outputs_of(copy), before)


@pytest.mark.parametrize(
    ("short", "device", "emulated"), [("CUDA", CUDA, False), ("Tensorrt", TENSORRT, True)]
)
def test_a_gpu_takes_fp16_activations(short, device, emulated, monkeypatch):
    """The stand-in for TensorRT compiles nothing, so its DequantizeLinear shows."""
    Runtime(monkeypatch, short)
    job = job_of(device=device, serve=True, options={"activations": "float"})
    call = backend.prepare(job)
    assert 1e-5 < error(job, outputs_of(call)) < 2e-3
    ran = call.inspect()
    assert (ran.device, ran.activations, ran.emulated) == (device.slot, "fp16", emulated)
    assert ran.bits_per_weight == 4.5
    job.data[job.graph.inputs[0].tensor] *= -1
    call.feed()
    assert error(job, outputs_of(call)) < 2e-3
    assert error(job, call.serve()) < 2e-3


def test_a_provider_that_compiles_the_product_leaves_it_unproved(monkeypatch):
    Runtime(monkeypatch, "Tensorrt")
    monkeypatch.setattr(low_bit_probe, "nodes_in", lambda events: [{"op_name": "TRTKernel_0"}])
    ran = backend.prepare(job_of(device=TENSORRT)).inspect()
    assert caveats(timed(precision="int4", ran=ran)) == ["int4 not proved"]


def test_the_standard_form_is_valid_onnx_and_must_fit(monkeypatch):
    job = job_of()
    style = Int4Style(standard=True)
    exported = onnx_export.export(job.graph, job.data, "fp16", packed=job.packed, int4=style)
    onnx.checker.check_model(exported.model, full_check=True)
    assert exported.opset == 21
    Runtime(monkeypatch, "Dml")
    monkeypatch.setattr(int4, "EMBED_LIMIT", 100)
    with pytest.raises(Unsupported, match="2 GiB"):
        backend.prepare(job_of(device=Device(slot="directml")))


def test_the_providers_that_take_int4(monkeypatch):
    Runtime(monkeypatch, "CUDA", "Dnnl")
    taking = [d.slot for d in backend.devices() if d.weight_formats and "activations" in d.options]
    assert taking == ["cpu", "cuda:0"]
