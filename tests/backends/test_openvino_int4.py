"""int4 graphs on the real CPU plugin, and on stand-ins for a GPU and an NPU."""

import numpy as np
import pytest

from flopwatt.backends.base import CPU, Job, Unsupported
from flopwatt.backends.openvino import backend, int4
from flopwatt.backends.openvino.adapter import OpenVinoBackend, ov
from flopwatt.core.measure.timing import call_once
from flopwatt.graph import onnx_export
from flopwatt.graph.builder import Builder
from flopwatt.graph.int4 import generate_int4
from flopwatt.graph.linear_weights import with_int4
from flopwatt.graph.reference import reference
from support import openvino_devices as fake
from support.cpu_calls import call as outputs


def linear(m=3, n=48, k=256):
    g = Builder()
    return g.finish(g.linear(g.input("x", (m, k)), g.weight("w", (n, k))))


def block(width=64):
    """A batch, a bias, a float weight, and a weight that is used twice."""
    g = Builder()
    x = g.rmsnorm(g.input("x", (2, 3, 64)), g.weight("gain", (64,), mean=1.0))
    square = g.weight("square", (64, 64), std=0.1)
    x = g.linear(g.silu(g.linear(x, square, g.weight("bias", (64,)))), square)
    return g.finish(g.linear(x, g.weight("last", (width, 64))))


def job_for(graph, group=32, device=CPU, threads=1, serve=False, **options):
    graph = with_int4(graph, group)
    data, packed = generate_int4(graph)
    return Job(
        graph=graph,
        data=data,
        packed=packed,
        precision="int4",
        device=device,
        threads=threads,
        serve=serve,
        options=options,
    )


def error(job, found):
    weights = {tensor: weight.dequantised() for tensor, weight in job.packed.items()}
    return reference(job.graph, {**job.data, **weights}).error(found)


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(ov, "InferRequest", fake.InferRequest)
    monkeypatch.setattr(ov, "AsyncInferQueue", fake.AsyncInferQueue)
    gpu, backend = fake.gpu("a", 3), OpenVinoBackend()
    gpu["SUPPORTED_PROPERTIES"][fake.DYNAMIC_GROUP] = "RW"
    backend.core = fake.Core({"GPU.0": gpu, "NPU.3720": fake.npu()})
    return backend


def on(backend, slot):
    (device,) = (each for each in backend.devices() if each.slot == slot)
    assert "int4" in device.weight_formats and "activations" in device.options
    return device


@pytest.mark.parametrize(
    ("graph", "group"), [(linear(), 16), (linear(1, 17), 32), (linear(70), 256), (block(), 32)]
)
def test_the_weights_stay_packed_and_the_activations_in_floats(graph, group):
    job = job_for(graph, group, on(backend, "cpu"))
    call = backend.prepare(job)
    assert error(job, outputs(call)) < 1e-5
    ran = call.inspect()
    assert (ran.precision, ran.activations, ran.emulated) == ("int4", "fp32", False)
    assert (ran.bits_per_weight, ran.group_size) == (4 + 32 / group, group)
    assert ran.kernels[0].startswith("FullyConnected") and ran.kernels[0].endswith(":i4")


@pytest.mark.parametrize(("graph", "bits"), [(linear(n=1), 32), (block(width=1), None)])
def test_a_weight_that_is_widened_beforehand_is_emulated(graph, bits):
    # The plugin has no packed kernel for a single row.
    job = job_for(graph)
    call = backend.prepare(job)
    assert error(job, outputs(call)) < 1e-5
    ran = call.inspect()
    assert (ran.precision, ran.emulated, ran.bits_per_weight) == ("fp32", True, bits)


def test_int8_activations_on_this_cpu_are_real_or_refused():
    job = job_for(linear(), activations="int8", performance_hint="latency")
    try:
        call = backend.prepare(job)
    except Unsupported as refusal:
        assert "VNNI" in str(refusal) and "activations=float" in str(refusal)
        return
    assert 1e-3 < error(job, outputs(call)) < 2e-2
    assert call.inspect().activations == "int8"


def test_the_raw_property_points_to_the_option():
    with pytest.raises(Unsupported, match=r"openvino\.activations"):
        backend.prepare(job_for(linear(), dynamic_quantization_group_size="32"))


def test_a_replica_has_its_own_codes_and_other_weights(monkeypatch):
    made, signed = [], int4.signed
    monkeypatch.setattr(int4, "signed", lambda *given: made.append(signed(*given)) or made[-1])
    monkeypatch.setattr(onnx_export, "EMBED_LIMIT", 0)
    models, compile_model = [], backend.core.compile_model
    monkeypatch.setattr(
        backend.core,
        "compile_model",
        lambda *given: models.append(given[0]) or compile_model(*given),
    )
    job = job_for(block())
    call = backend.prepare(job)
    replica = call.replicate()
    first, second = (
        {op.data.ctypes.data for op in model.get_ops() if op.get_type_name() == "Constant"}
        for model in models[-2:]
    )
    assert made[-1].data.ctypes.data in first and first.isdisjoint(second)
    assert error(job, outputs(replica)) < 1e-5
    assert replica.inspect().precision == "int4"


@pytest.mark.parametrize(("slot", "floats"), [("cpu", "fp32"), ("gpu:0", "fp16"), ("npu", "fp16")])
def test_feed_takes_up_changed_inputs(request, slot, floats):
    runtime = backend if slot == "cpu" else request.getfixturevalue("stand_in")
    job = job_for(linear(), device=on(runtime, slot))
    call = runtime.prepare(job)
    job.data[job.graph.inputs[0].tensor] *= -2
    call.feed()
    found = outputs(call)
    assert error(job, found) < 2e-3 and found[0].dtype == np.dtype(floats.replace("fp", "float"))


@pytest.mark.parametrize("slot", ["gpu:0", "npu"])
def test_an_accelerator_has_16_bit_floats_and_serves(stand_in, slot):
    job = job_for(block(), device=on(stand_in, slot), serve=True)
    call = stand_in.prepare(job)
    assert error(job, outputs(call)) < 2e-3 and error(job, call.serve()) < 2e-3
    ran = call.inspect()
    assert (ran.device, ran.precision, ran.activations) == (slot, "int4", "fp16")
    assert (ran.bits_per_weight, ran.integers_unproved) == (4.5, slot == "npu")


def test_int8_activations_reach_the_call_its_replicas_and_its_pipeline(stand_in):
    job = job_for(linear(), 256, on(stand_in, "gpu:0"), activations="int8", num_streams="2")
    call = stand_in.prepare(job)
    for each in (call, call.replicate(), call.pipeline()):
        assert 2e-3 < error(job, each.fetch(call_once(each))) < 2e-2
        assert (each.inspect().precision, each.inspect().activations) == ("int4", "int8")
    configs = [each.config for each in stand_in.core.compiled]
    assert {(c[fake.DYNAMIC_GROUP], c["NUM_STREAMS"]) for c in configs} == {(128, "2")}


@pytest.mark.parametrize(
    ("slot", "asked", "group", "reason"),
    [
        ("gpu:0", "int8", 0, "would keep them in fp16"),
        ("npu", "int8", 32, "would keep them in fp16"),
        ("gpu:0", "float", 32, "unasked"),
    ],
)
def test_activations_other_than_those_asked_for_get_no_figure(stand_in, slot, asked, group, reason):
    stand_in.core.rounds = lambda _: group
    with pytest.raises(Unsupported, match=reason):
        stand_in.prepare(job_for(linear(), device=on(stand_in, slot), activations=asked))


def test_a_replica_is_not_loaded_from_the_model_cache(stand_in, tmp_path):
    stand_in.core.devices["NPU.3720"]["SUPPORTED_PROPERTIES"]["CACHE_DIR"] = "RW"
    job = job_for(linear(), device=on(stand_in, "npu"), cache_dir=str(tmp_path))
    stand_in.prepare(job).replicate()
    assert ["CACHE_DIR" in each.config for each in stand_in.core.compiled[-2:]] == [True, False]
