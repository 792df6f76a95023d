import dataclasses

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from flopwatt import Builder
from flopwatt.backends.base import ANY_KEY, Device, Job, NoProfile, Unsupported
from flopwatt.backends.cards import Card, in_slots
from flopwatt.backends.onnxruntime import calls, profiling, providers, session
from flopwatt.backends.onnxruntime.adapter import OnnxRuntimeBackend
from flopwatt.backends.onnxruntime.session import SerialisedModel
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.timing import call_once
from flopwatt.graph.data import generate
from flopwatt.graph.onnx_export import export, name_of
from flopwatt.graph.reference import reference
from flopwatt.graph.tolerance import default_tolerance
from flopwatt.schema.accelerator import is_host
from flopwatt.schema.result import Status
from support.ort_providers import CPU as ON_CPU
from support.ort_providers import Runtime
from support.vocabulary import GRAPHS

# The library's order is the reverse of the bus's.
H100 = Card(ordinal=1, name="H100", uuid="GPU-a", pci="0000:1b:00.0", capability=(9, 0))
T4 = Card(ordinal=0, name="T4", uuid="GPU-b", pci="0000:3b:00.0", capability=(7, 5))
MI300 = Card(ordinal=0, name="MI300X", uuid="c", pci="0000:5b:00.0")
backend = OnnxRuntimeBackend({"cuda": lambda: [T4, H100], "rocm": lambda: [MI300]})

CUDA, TENSORRT = (in_slots(kind, [T4, H100])[0][1] for kind in ("cuda", "tensorrt"))
ROCM = in_slots("rocm", [MI300])[0][1]


def layered():
    g = Builder()
    product = g.matmul(g.input("a", (4, 8)), g.input("b", (8, 6)))
    return g.finish(g.relu(g.transpose(g.reshape(product, (3, 8)), (1, 0))))


def job_on(device, precision="fp32", graph=GRAPHS["matmul"], **more):
    data = generate(graph, precision)
    return Job(graph=graph, data=data, precision=precision, device=device, threads=1, **more)


def outcome(job, call=None):
    call = call or backend.prepare(job)
    proof = Proof(
        device=job.device.slot,
        precision=job.precision,
        error=reference(job.graph, job.data).error,
        tolerance=default_tolerance(job.graph, job.precision),
    )
    return proof.check(call, call_once(call))


def as_users_model(job):
    """The job's graph as a model that flopwatt did not write, and so cannot change."""
    inputs = {name_of(s.tensor): job.data[s.tensor] for s in job.graph.inputs}
    outputs = {name_of(t): np.empty(t.shape, "f") for t in job.graph.outputs}
    model = SerialisedModel(export(job.graph, job.data, "fp32").model)
    setup, slot = backend.setup(job.device, "fp32", 1, {}), job.device.slot
    return calls.Calls(model, inputs, outputs, setup, slot=slot, precision="fp32").first()


@pytest.fixture
def runtime(monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    shorts = "Tensorrt CUDA MIGraphX Dml CoreML OpenVINO QNN VitisAI Xnnpack Warp9"
    return Runtime(monkeypatch, *shorts.split())


@pytest.mark.parametrize("device", [CUDA, TENSORRT, ROCM, Device(slot="coreml")])
def test_the_real_runtime_without_the_provider_is_misplaced(device):
    seen = outcome(job_on(device))
    assert (seen.status, seen.ran.device) == (Status.MISPLACED, "cpu (MatMul)")


def test_the_real_runtime_refuses_an_npu_that_it_lacks():
    with pytest.raises(Unsupported, match="leave nodes on the CPU"):
        backend.prepare(job_on(Device(slot="openvino-npu"), "fp16"))


def test_a_device_for_each_provider_and_card(runtime):
    found = {device.slot: device for device in backend.devices()}
    assert " ".join(found) == (
        "cpu tensorrt:0 tensorrt:1 cuda:0 cuda:1 rocm:0 directml coreml openvino openvino-npu "
        "qnn vitisai xnnpack warp9"
    )
    assert (found["cuda:0"].uuid, found["cuda:1"].uuid) == ("GPU-a", "GPU-b")
    assert found["cuda:0"].precisions == ("fp32", "tf32", "fp16", "bf16")
    assert found["cuda:1"].precisions == ("fp32", "fp16")
    assert found["qnn"].precisions == found["openvino-npu"].precisions == ("fp16", "int8")
    assert found["tensorrt:0"].environment == {
        "CUDA_VISIBLE_DEVICES": "GPU-a",
        "NVIDIA_TF32_OVERRIDE": "0",
    }
    assert ANY_KEY in found["warp9"].options and ANY_KEY not in found["cpu"].options


def test_providers_without_libraries_or_cards_are_left_out(monkeypatch):
    Runtime(monkeypatch, "Tensorrt", "CUDA", "MIGraphX").broken.add("TensorrtExecutionProvider")
    with pytest.warns(UserWarning) as notes:
        found = OnnxRuntimeBackend({"cuda": lambda: [H100], "rocm": list}).devices()
    assert [device.slot for device in found] == ["cpu", "cuda:0"]
    assert "did not load" in str(notes[0].message) and "no card" in str(notes[1].message)


@pytest.mark.parametrize(
    ("device", "precision", "options", "memory"),
    [
        (CUDA, "fp32", {"device_id": "1", "use_tf32": "0"}, ("cuda", 1, -1)),
        (CUDA, "tf32", {"use_tf32": "1"}, ("cuda", 1, -1)),
        (TENSORRT, "fp16", {"device_id": "1", "trt_fp16_enable": "True"}, ("cuda", 1, -1)),
        (ROCM, "fp16", {"device_id": "0"}, ("gpu", 0, 0x1002)),
        (Device(slot="directml"), "fp32", {"device_filter": "gpu"}, ("dml", 0, -1)),
        (Device(slot="coreml"), "fp32", {"ModelFormat": "MLProgram"}, None),
        (Device(slot="openvino"), "fp32", {"device_type": "GPU", "precision": "FP32"}, None),
        (Device(slot="qnn"), "fp16", {"backend_type": "htp"}, None),
        (Device(slot="warp9"), "fp32", {}, None),
    ],
)
def test_each_provider_is_set_up_bound_and_waited_for(runtime, device, precision, options, memory):
    seen = outcome(job_on(device, precision))
    assert (seen.status, seen.ran.precision) == (Status.OK, precision)
    (session,) = runtime.sessions
    assert options.items() <= next(iter(session.chain.values())).items()
    assert runtime.uploads == ([memory] * 3 if memory else [])
    assert seen.ran.copies == (memory is None)
    assert [binding.queued for binding in session.used] == [0]


def test_a_build_without_a_device_allocator_copies(runtime):
    runtime.allocator = False
    seen = outcome(job_on(ROCM))
    assert (seen.status, seen.ran.copies) == (Status.OK, True)


def test_the_tf32_variable_is_read_back(runtime, monkeypatch):
    assert outcome(job_on(TENSORRT)).reason == "computed in tf32, not fp32"
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert outcome(job_on(TENSORRT)).status == Status.OK
    assert outcome(job_on(CUDA, "tf32")).ran.emulated


@pytest.mark.parametrize("assignment_info", [True, False])
@pytest.mark.parametrize(
    ("device", "handed", "where", "cpu_nodes"),
    [
        (CUDA, {"Reshape": ON_CPU}, "cuda:0", ("Reshape",)),
        (CUDA, {"Relu": ON_CPU, "Transpose": ON_CPU}, "cuda:0 and cpu (Relu, Transpose)", ()),
        (TENSORRT, {"MatMul": "CUDAExecutionProvider"}, "tensorrt:0 and cuda (MatMul)", ()),
    ],
)
def test_placement(runtime, assignment_info, device, handed, where, cpu_nodes):
    runtime.assignment_info, runtime.handed = assignment_info, handed
    job = job_on(device, graph=layered())
    seen = outcome(job, as_users_model(job))
    assert (seen.ran.device, seen.ran.cpu_nodes) == (where, cpu_nodes)
    assert seen.status == (Status.OK if cpu_nodes else Status.MISPLACED)


def test_work_that_the_provider_declines_in_every_form_is_unsupported(runtime):
    runtime.handed = {"Reshape": ON_CPU}
    assert outcome(job_on(CUDA, graph=layered())).status == Status.OK
    runtime.handed = {"Softmax": ON_CPU, "Attention": ON_CPU}
    with pytest.raises(Unsupported, match=r"^CUDAExecutionProvider cannot run Softmax in fp32$"):
        backend.prepare(job_on(CUDA, graph=GRAPHS["attention"]))


@pytest.mark.parametrize(
    ("device", "declined", "form", "sessions"),
    [
        (CUDA, (), (23, ()), 1),
        (CUDA, ("Gelu",), (23, ("gelu",)), 2),
        (CUDA, ("Attention", "RMSNormalization"), (20, ("attention", "rmsnorm")), 2),
        (ROCM, (), (20, ("attention", "rmsnorm")), 1),
    ],
)
def test_only_what_the_provider_lacks_is_decomposed(runtime, device, declined, form, sessions):
    runtime.handed = dict.fromkeys(declined, ON_CPU)
    seen = outcome(job_on(device, graph=GRAPHS["transformer_block"]))
    assert (seen.status, (seen.ran.opset, seen.ran.decomposed)) == (Status.OK, form)
    assert len(runtime.sessions) == sessions


def test_a_model_file_may_compute_its_shapes_on_the_cpu(runtime, tmp_path):
    nodes = [
        helper.make_node("Shape", ["x"], ["shape"], "measure"),
        helper.make_node("Gather", ["shape", "swap"], ["swapped"], "pick"),
        helper.make_node("Reshape", ["x", "swapped"], ["view"], "view"),
        helper.make_node("Add", ["view", "view"], ["y"], "double"),
    ]
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [None, None]) for n in "xy")
    graph = helper.make_graph(
        nodes, "g", [x], [y], [numpy_helper.from_array(np.array([1, 0]), "swap")]
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    data = np.arange(6, dtype="f").reshape(2, 3)
    arrays = {"x": data}, {"y": np.empty((3, 2), "f")}
    setup = backend.setup(CUDA, "fp32", 1, {})
    call = calls.Calls(
        SerialisedModel(path), *arrays, setup, slot="cuda:0", precision="fp32"
    ).first()
    np.testing.assert_array_equal(call.fetch(call.run())[0], 2 * data.reshape(3, 2))
    runtime.handed = {"Shape": ON_CPU, "Gather": ON_CPU}
    ran = call.inspect()
    assert (ran.device, ran.cpu_nodes, ran.copies) == ("cuda:0", ("Shape", "Gather"), False)
    runtime.handed["Add"] = ON_CPU
    assert call.inspect().device == "cuda:0 and cpu (Add)"


def test_options_reach_the_provider(runtime):
    backend.prepare(job_on(CUDA, options={"prefer_nhwc": "1"}))
    assert runtime.sessions[0].chain["CUDAExecutionProvider"]["prefer_nhwc"] == "1"


@pytest.mark.parametrize(
    "key", ["device_id", "use_tf32", "trt_bf16_enable", "trt_dla_enable", "MLComputeUnits"]
)
def test_options_cannot_change_what_the_label_says(key):
    with pytest.raises(Unsupported, match=f"{key} could change"):
        backend.prepare(job_on(CUDA, options={key: "1"}))


def test_device_time_is_from_a_twin_after_its_first_calls(runtime):
    runtime.kernel_us = 40
    call = backend.prepare(job_on(CUDA))
    profile = call.profile(call.run, 5)
    assert (profile.seconds, profile.kernels) == (pytest.approx(40.5e-6), ("MatMul_kernel",))
    timed, twin = runtime.sessions
    assert twin.options.enable_profiling and not timed.options.enable_profiling


@pytest.mark.parametrize(
    ("device", "kernel_us", "reason"),
    [
        (CUDA, None, "GPU profiling"),
        (CUDA, 2, "too coarse"),
        (Device(slot="coreml"), 9, "provider"),
    ],
)
def test_no_device_time_has_a_reason(runtime, device, kernel_us, reason):
    runtime.kernel_us = kernel_us
    call = backend.prepare(job_on(device))
    with pytest.raises(NoProfile, match=reason):
        call.profile(call.run, 3)


def test_a_profile_that_lacks_calls_is_refused():
    with pytest.raises(NoProfile, match="lost events"):
        profiling.device_time([{"cat": "Session", "name": "model_run"}], 3)


def test_cold_copies_without_weights_share_a_session_and_its_profile(runtime):
    runtime.kernel_us = 40
    job = job_on(CUDA, cold=True)
    first = backend.prepare(job)
    for replica in (first.replicate(), first.replicate()):
        assert outcome(job, replica).status == Status.OK
    assert (len(runtime.sessions), len(runtime.uploads)) == (1, 9)
    first.profile(first.run, 4)
    assert len(set(runtime.sessions[1].used[-4:])) == 3


@pytest.mark.parametrize(
    "change", [{"graph": GRAPHS["conv2d"]}, {"options": {"enable_cuda_graph": "1"}}]
)
def test_weights_and_captured_graphs_take_a_session_each(runtime, monkeypatch, change):
    monkeypatch.setattr(calls, "MAX_DEVICE_SESSIONS", 2)
    job = dataclasses.replace(job_on(CUDA, **change), cold=True)
    first = backend.prepare(job)
    assert outcome(job, first.replicate()).status == Status.OK
    assert len(runtime.sessions) == 2
    with pytest.raises(NoProfile, match="own session"):
        first.profile(first.run, 2)
    with pytest.raises(Unsupported, match="too small"):
        first.replicate()


def test_only_core_ml_leaves_its_placement_unproved(runtime):
    seen = [outcome(job_on(device)).ran for device in (Device(slot="coreml"), CUDA)]
    assert [ran.placement_unproved for ran in seen] == [True, False]


@pytest.mark.parametrize(("kind", "pool"), [("acl", 3), ("armnn", 3), ("xnnpack", 1), ("qnn", 1)])
def test_the_runtimes_threads_serve_host_providers_with_no_pool(monkeypatch, kind, pool):
    monkeypatch.setattr(session, "_POOL", session._Pool())
    setup = session.Setup(provider=providers.of_kind(kind, []), threads=3)
    assert session._options(setup).intra_op_num_threads == pool


def test_the_table_knows_which_providers_are_on_the_host():
    assert all(known.on_host == is_host(known.kind) for known in providers._KNOWN)
