import dataclasses
from functools import partial
from itertools import count

import pytest

from flopwatt.backends.base import Job, NoProfile, Unsupported
from flopwatt.backends.openvino.adapter import OpenVinoBackend, ov
from flopwatt.backends.openvino.profiler import profile_layers
from flopwatt.core.measure.cold import rotating
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.timing import call_once
from flopwatt.graph.data import generate
from flopwatt.graph.reference import reference
from flopwatt.graph.tolerance import default_tolerance
from flopwatt.schema.result import Status
from support import openvino_devices as fake
from support.vocabulary import GRAPHS

TARGETS = [("gpu:0", "fp32"), ("gpu:1", "fp16"), ("npu", "fp16")]


@pytest.fixture
def backend(monkeypatch):
    monkeypatch.setattr(ov, "InferRequest", fake.InferRequest)
    monkeypatch.setattr(ov, "AsyncInferQueue", fake.AsyncInferQueue)
    backend = OpenVinoBackend()
    backend.core = fake.Core(
        {"GPU.0": fake.gpu("a", 9, False), "GPU.1": fake.gpu("b", 3), "NPU.3720": fake.npu()}
    )
    return backend


def job_on(backend, slot, precision, **fields):
    (device,) = (device for device in backend.devices() if device.slot == slot)
    graph = GRAPHS["matmul"]
    data = generate(graph, precision)
    return Job(graph=graph, data=data, precision=precision, device=device, threads=1, **fields)


def judged(job, call):
    proof = Proof(
        device=job.device.slot,
        precision=job.precision,
        error=reference(job.graph, job.data).error,
        tolerance=default_tolerance(job.graph, job.precision),
    )
    return proof.check(call, call_once(call))


def test_discovery_is_in_pci_order(backend):
    seen = [(d.slot, d.locator, d.pci, d.memory_bytes, d.precisions) for d in backend.devices()]
    assert seen[1:] == [
        ("gpu:0", "GPU.1", "0000:03:00.0", 2**34, ("fp32", "fp16", "int8")),
        ("gpu:1", "GPU.0", "0000:09:00.0", None, ("fp32", "fp16", "int8")),
        ("npu", "NPU", "0000:00:0b.0", None, ("fp16", "int8")),
    ]
    assert backend.devices()[1].uuid == "bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb"


def test_npus_that_share_a_uuid_are_told_apart_by_address(backend):
    backend.core.devices = {"NPU.0": fake.npu(5), "NPU.1": fake.npu(2)}
    job = job_on(backend, "npu:1", "fp16")
    assert judged(job, backend.prepare(job)).status == Status.OK
    assert backend.core.compiled[0].name == "NPU.0"
    backend.core.claims = {"DEVICE_ID": "1"}
    assert judged(job, backend.prepare(job)).status == Status.MISPLACED


def test_a_card_without_identity_is_used_only_if_it_is_alone(backend):
    backend.core.devices = {"GPU.0": fake.gpu("0", 0)}
    job = job_on(backend, "gpu:0", "fp32")
    assert judged(job, backend.prepare(job)).status == Status.OK
    backend.core.devices["GPU.1"] = fake.gpu("b", 3)
    with pytest.warns(UserWarning, match="gpu number 0.* no UUID"):
        assert [device.locator for device in backend.devices()] == [None, "GPU.1"]


@pytest.mark.parametrize("vendor", ["10de", "10DE", "1002"])
def test_another_makers_gpu_is_left_out_and_renumbers_nothing(backend, vendor):
    backend.core.devices["GPU.1"]["DEVICE_ARCHITECTURE"] = f"GPU: vendor=0x{vendor} arch=v12.0.0"
    with pytest.warns(UserWarning, match="gpu:0 .* is left out: .* only for Intel's"):
        assert [device.slot for device in backend.devices()] == ["cpu", "gpu:1", "npu"]
        job = job_on(backend, "gpu:1", "fp32")
    assert judged(job, backend.prepare(job)).status == Status.OK
    assert backend.core.compiled[0].name == "GPU.0"


def test_a_card_is_found_again_under_another_number(backend):
    job = job_on(backend, "gpu:0", "fp32")
    backend.core.devices = {"GPU.0": fake.gpu("b", 3), "GPU.1": fake.gpu("a", 9)}
    backend.prepare(job)
    assert backend.core.compiled[0].name == "GPU.0"
    backend.core.devices = {"GPU.1": fake.gpu("a", 9)}
    with pytest.raises(RuntimeError, match="not visible"):
        backend.prepare(job)


@pytest.mark.parametrize(("slot", "precision"), TARGETS)
def test_calls_pipelines_and_replicas_wait_for_the_device(backend, slot, precision):
    job = job_on(backend, slot, precision)
    call = backend.prepare(job)
    pipeline = call.pipeline()
    for each in (call, pipeline, pipeline, call.replicate()):
        outcome = judged(job, each)
        assert (outcome.status, outcome.reason) == (Status.OK, None)
        assert (outcome.ran.precision, outcome.ran.copies) == (precision, False)
    assert pipeline.depth == 4
    assert backend.core.compiled[1].config["ALLOW_AUTO_BATCHING"] is False
    unwaited = dataclasses.replace(call.pipeline(), wait=None)
    assert judged(job, unwaited).status == Status.WRONG


@pytest.mark.parametrize("names", [["CPU"], ["GPU.0"], ["GPU.1", "CPU"], []])
def test_another_device_is_misplaced(backend, names):
    backend.core.claims = {"EXECUTION_DEVICES": names}
    job = job_on(backend, "gpu:0", "fp32")
    call = backend.prepare(job)
    assert judged(job, call).status == judged(job, call.pipeline()).status == Status.MISPLACED


def test_a_gpu_that_keeps_to_f16_is_wrong(backend):
    backend.core.claims = {"INFERENCE_PRECISION_HINT": ov.Type.f16}
    job = job_on(backend, "gpu:0", "fp32")
    assert judged(job, backend.prepare(job)).reason == "computed in fp16, not fp32"


def test_an_npu_has_no_fp32(backend):
    with pytest.raises(Unsupported, match="AI Boost has no fp32"):
        backend.prepare(job_on(backend, "npu", "fp32"))


def test_without_remote_tensors_the_result_says_that_it_copies(backend):
    backend.core.remote = False
    job = job_on(backend, "gpu:0", "fp32")
    call = backend.prepare(job)
    outcome = judged(job, call)
    assert (outcome.status, outcome.ran.copies, call.device_bytes()) == (Status.OK, True, None)


def test_device_bytes_are_this_case_s_own(backend):
    job = job_on(backend, "gpu:0", "fp32")
    tensors = [*job.data, *job.graph.outputs]
    assert backend.prepare(job).device_bytes() == 4 * sum(tensor.size for tensor in tensors)


@pytest.mark.parametrize(("slot", "precision"), TARGETS[1:])
def test_device_time_comes_from_a_model_of_its_own(backend, slot, precision, monkeypatch):
    ticking = partial(profile_layers, clock=count().__next__)
    monkeypatch.setattr("flopwatt.backends.openvino.calls.profile_layers", ticking)
    layers = [fake.layer("Gemm", 28), fake.layer("Relu", 7, "OPTIMIZED_OUT"), fake.layer("Add", 1)]
    backend.core.layers = layers
    call = backend.prepare(job_on(backend, slot, precision, options={"num_streams": "2"}))
    profile = call.profile(call.run, 3)
    assert (profile.seconds, profile.kernels) == (pytest.approx(30e-6), ("Gemm:jit", "Add:jit"))
    call.pipeline()
    configs = [compiled.config for compiled in backend.core.compiled]
    assert [config.get("PERF_COUNT") for config in configs] == [None, True, None]
    assert [config["NUM_STREAMS"] for config in configs] == ["2"] * 3
    with pytest.raises(NoProfile, match="cold"):
        call.profile(rotating([call, call.replicate()]).run, 3)


@pytest.mark.parametrize(
    ("layers", "reason"), [([], "no layer"), ([0], "no layer"), ([10**9, 10**9], "overlap")]
)
def test_counters_that_say_nothing_give_no_device_time(backend, layers, reason):
    backend.core.layers = [fake.layer("Gemm", microseconds) for microseconds in layers]
    call = backend.prepare(job_on(backend, "npu", "fp16"))
    with pytest.raises(NoProfile, match=reason):
        call.profile(call.run, 2)
