"""Each request sends the inputs that are on the host now, and brings back its own outputs."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, save

from flopwatt import Builder, plugins
from flopwatt.backends.base import CPU, Device, Job, ModelJob
from flopwatt.backends.cards import in_slots
from flopwatt.backends.jax import backend as jax_backend
from flopwatt.backends.onnxruntime.adapter import OnnxRuntimeBackend
from flopwatt.backends.openvino.adapter import OpenVinoBackend, ov
from flopwatt.backends.torch import backend as torch_backend
from flopwatt.backends.torch.settings import TorchSwitches
from flopwatt.core.measure.timing import call_once
from flopwatt.core.measure.whole_request import has_transfers, served
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner.setup import evaluate, ready
from flopwatt.graph.data import generate
from flopwatt.graph.quantize import calibrate
from flopwatt.graph.reference import reference
from flopwatt.graph.tolerance import default_tolerance
from flopwatt.schema.result import Status
from flopwatt.schema.run import Selection
from support import openvino_devices as fake
from support.jax_standins import HOPPER, pose_as
from support.ort_providers import Runtime
from support.torch_devices import Accelerator
from support.vocabulary import GRAPHS

MATMUL = GRAPHS["matmul"]
CONV = next(g for g in GRAPHS.values() if (g.nodes[0].op, len(g.sources)) == ("conv2d", 3))
CUDA = in_slots("cuda", [HOPPER])[0][1]
ort_backend = OnnxRuntimeBackend({"cuda": lambda: [HOPPER], "rocm": list})


def forked():
    g = Builder()
    y = g.linear(g.input("x", (4, 8)), g.weight("w", (6, 8)))
    return g.finish([g.relu(y), g.sigmoid(y)])


FORKED = forked()


def job_on(device, graph=FORKED, precision="fp32", **more):
    data = generate(graph, precision)
    return Job(
        graph=graph, data=data, precision=precision, device=device, threads=1, serve=True, **more
    )


def request_of(backend, job):
    request = served(backend.prepare(job), on_cpu=job.device == CPU)
    whole = has_transfers(request, on_cpu=job.device == CPU)
    assert whole
    return request


def assert_right(request, job):
    error = reference(job.graph, job.data).error(request.fetch(request.run()))
    assert error <= default_tolerance(job.graph, job.precision)


def assert_follows(request, job, buffers=()):
    """`buffers` are the runtime's own on the host, where the first input is not read in place."""
    assert_right(request, job)
    first = job.data[job.graph.inputs[0].tensor]
    np.negative(first, out=first)
    for buffer in buffers:
        buffer *= -1
    assert_right(request, job)


@pytest.fixture
def install(monkeypatch):
    threads = torch.get_num_threads()
    with ExitStack() as stack:
        yield lambda kind: stack.enter_context(Accelerator(kind, monkeypatch))
    TorchSwitches(kind="cuda", threads=threads, tf32=False, attention=None).apply()
    torch.set_grad_enabled(True)


@pytest.fixture
def intel(monkeypatch):
    monkeypatch.setattr(ov, "InferRequest", fake.InferRequest)
    backend = OpenVinoBackend()
    backend.core = fake.Core({"GPU.0": fake.gpu("a", 3), "NPU.3720": fake.npu()})
    return backend


@pytest.mark.usefixtures("install")
@pytest.mark.parametrize("name", ["numpy", "torch", "jax", "onnxruntime", "openvino"])
def test_on_a_cpu_a_request_reads_the_hosts_memory_in_place(name):
    job = job_on(CPU)
    assert_follows(request_of(plugins.registered(plugins.BACKENDS)[name].load(), job), job)


@pytest.mark.parametrize(
    ("kind", "mode", "graph", "precision"),
    [
        ("cuda", "eager", FORKED, "bf16"),
        ("cuda", "graph", FORKED, "fp32"),
        ("rocm", "graph", MATMUL, "fp64"),
        ("xpu", "eager", CONV, "fp32"),
    ],
)
def test_torch_copies_through_pinned_buffers(install, kind, mode, graph, precision):
    card = install(kind)
    job = job_on(torch_backend.devices()[1], graph, precision, options={"mode": mode})
    request = request_of(torch_backend, job)
    assert_follows(request, job, card.pinned[:1])
    # None for a weight, and none made by a request.
    assert len(card.pinned) == len(graph.inputs) + len(graph.outputs)
    request.run()
    assert card.pending == 0


def test_torch_holds_an_image_on_the_host_as_the_card_does(install):
    card = install("cuda")
    request_of(torch_backend, job_on(torch_backend.devices()[1], CONV))
    assert card.pinned[0].is_contiguous(memory_format=torch.channels_last)


def test_torch_feeds_the_compiled_call(install, monkeypatch):
    card, calls = install("cuda"), []

    def compiled(program, operands, whole):
        return lambda *values: calls.append(1) or program(*values)

    monkeypatch.setattr("flopwatt.backends.torch.adapter.compiled", compiled)
    job = job_on(torch_backend.devices()[1], options={"mode": "compile"})
    request = request_of(torch_backend, job)
    calls.clear()
    assert_follows(request, job, card.pinned[:1])
    assert len(calls) == 2


def test_torch_pins_nothing_on_a_mac_or_where_nothing_is_served(install):
    card = install("mps")
    job = job_on(torch_backend.devices()[1])
    assert_right(request_of(torch_backend, job), job)
    assert torch_backend.prepare(replace(job, serve=False)).serve is None
    assert not card.pinned


def test_a_case_made_ready_to_serve_is_judged_on_what_it_uploads(install):
    card = install("cuda")
    (case,) = expand(Selection(what="gemm", params=dict.fromkeys("mnk", (32,)))).cases[:1]
    item = Item(case=case, target=Target(backend="torch", device=torch_backend.devices()[1]))
    made = ready(item, 1, evaluate(case, 1), serve=True)
    request = served(next(made.prepare()), on_cpu=False)
    assert made.proof.check(request, request.run()).status == Status.OK
    card.pinned[0].zero_()
    assert made.proof.check(request, request.run()).status == Status.WRONG


@pytest.mark.parametrize(
    ("graph", "precision"), [(FORKED, "fp16"), (MATMUL, "fp64"), (MATMUL, "int8")]
)
def test_jax_sends_its_inputs_on_every_request(monkeypatch, graph, precision):
    job = job_on(pose_as(monkeypatch, "cuda", [HOPPER])[0], graph, precision)
    # Out of line, as JAX's host device would otherwise share the memory and hide a missing upload.
    tensor = graph.inputs[0].tensor
    value = job.data[tensor]
    moved = np.concatenate([value.ravel()[:1], value.ravel()])[1:].reshape(value.shape)
    moved = moved if moved.ctypes.data % 16 else pytest.fail("the input is aligned")
    job = replace(job, data={**job.data, tensor: moved})
    call = jax_backend.prepare(job)
    resident = call.fetch(call_once(call))[0].copy()
    assert_follows(served(call, on_cpu=False), job)
    assert np.array_equal(call.fetch(call_once(call))[0], resident)
    assert all(type(output) is np.ndarray for output in call.serve())


def test_jax_gives_an_image_back_in_the_graphs_order(monkeypatch):
    job = job_on(pose_as(monkeypatch, "cuda", [HOPPER])[0], CONV)
    assert_right(request_of(jax_backend, job), job)


@pytest.mark.parametrize(
    ("device", "allocator", "precision"),
    [(CUDA, True, "fp16"), (CUDA, False, "fp32"), (Device(slot="coreml"), True, "fp32")],
)
def test_onnxruntime_sends_its_inputs_on_every_request(monkeypatch, device, allocator, precision):
    Runtime(monkeypatch, "CUDA", "CoreML").allocator = allocator
    job = job_on(device, precision=precision)
    assert_follows(request_of(ort_backend, job), job)


def test_onnxruntime_says_when_it_cannot_send_again(monkeypatch):
    Runtime(monkeypatch, "CUDA").updates = False
    job = job_on(CUDA)
    request = served(ort_backend.prepare(job), on_cpu=False)
    whole = has_transfers(request, on_cpu=False)
    assert not whole
    assert_right(request, job)


@pytest.mark.parametrize(("index", "precision"), [(1, "fp32"), (2, "fp16")])
def test_openvino_works_from_the_plugins_host_tensors(intel, index, precision):
    job = job_on(intel.devices()[index], precision=precision)
    request = request_of(intel, job)
    assert_follows(request, job, [intel.core.compiled[0].requests[-1].input_tensors[0].data])


def test_int8_is_decoded_outside_the_request(intel):
    job = job_on(intel.devices()[1], CONV)
    calibration = calibrate(CONV, job.data)
    call = intel.prepare(replace(job, precision="int8", ranges=calibration.ranges))
    request = served(call, on_cpu=False)
    (codes,) = request.run()
    assert codes.itemsize == 1
    assert np.array_equal(request.fetch([codes])[0], call.fetch(call.run())[0])


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_users_model_is_served(monkeypatch, intel, tmp_path, runtime, known):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [3]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "negate", [x], [y])
    opsets = [helper.make_opsetid("", 17)]
    save(helper.make_model(graph, opset_imports=opsets, ir_version=9), tmp_path / "m.onnx")
    Runtime(monkeypatch, "CUDA")
    backend, device = (intel, intel.devices()[1]) if runtime == "openvino" else (ort_backend, CUDA)
    host = np.array([1, 2, 3], np.float32)
    job = ModelJob(
        file=tmp_path / "m.onnx",
        inputs={"x": host},
        outputs={"y": np.zeros_like(host)} if known else None,
        precision="fp32",
        own_precision="fp32",
        opset=17,
        device=device,
        threads=1,
        serve=True,
    )
    call = backend.prepare_model(job)
    assert call.serve()[0].tolist() == [-1, -2, -3]
    if runtime == "openvino":
        host = intel.core.compiled[0].requests[-1].input_tensors[0].data
    host += 1
    assert call.serve()[0].tolist() == [-2, -3, -4]
    # Fidelity gives the timed call other inputs.
    job.inputs["x"][...] = 7
    call.feed()
    assert call.fetch(call.run())[0].tolist() == [-7, -7, -7]
