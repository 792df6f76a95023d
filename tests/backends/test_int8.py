"""int8 on the real ONNX Runtime and OpenVINO."""

import dataclasses
from functools import cache

import numpy as np
import onnx
import pytest

from flopwatt import Builder
from flopwatt.backends import int8
from flopwatt.backends.base import Device, Job, Unsupported
from flopwatt.backends.onnxruntime import backend as ort
from flopwatt.backends.onnxruntime.readback import summarise
from flopwatt.backends.openvino import backend as openvino
from flopwatt.core.measure.proof import Proof
from flopwatt.graph import onnx_int8
from flopwatt.graph.data import generate
from flopwatt.graph.quantize import Int8Calibration, calibrate, constants_of, grids_of
from flopwatt.graph.reference import reference
from flopwatt.graph.tolerance import tolerance
from flopwatt.output.results import run_document
from flopwatt.output.text import to_text
from flopwatt.schema.result import Ran, Status
from flopwatt_kernels.conv2d import conv2d
from flopwatt_kernels.gemm import gemm
from flopwatt_kernels.linear import linear
from flopwatt_kernels.resnet50 import resnet50
from flopwatt_kernels.yolo import yolo
from support.ort_providers import Runtime
from support.records import run_of, timed

CONV = {"in_channels": 16, "out_channels": 32, "size": 12}
CASES = {
    "gemm": (gemm, {"m": 33, "n": 48, "k": 96}),
    "batched": (gemm, {"m": 32, "n": 48, "k": 64, "batch": 3}),
    "linear": (linear, {"m": 33, "n": 48, "k": 96}),
    "row": (linear, {"m": 1, "n": 48, "k": 96}),
    "conv": (conv2d, CONV),
    "strided": (conv2d, {**CONV, "stride": 2, "groups": 2, "batch": 2}),
    "depthwise": (conv2d, {**CONV, "out_channels": 16, "groups": 16}),
    "yolo": (yolo, {"size": 64}),
    "resnet50": (resnet50, {"size": 32}),
}
both = pytest.mark.parametrize("backend", [ort, openvino], ids=["onnxruntime", "openvino"])


@cache
def case(name):
    workload, params = CASES[name]
    graph = workload.build(params)
    data = generate(graph, "int8")
    if graph.is_lone_product:
        expected, ranges = reference(graph, data), None
    else:
        calibration = Int8Calibration.from_bytes(calibrate(graph, data).to_bytes())
        expected, ranges = calibration.reference, calibration.ranges
    cpu = Device(slot="cpu", precisions=("int8",))
    job = Job(graph=graph, data=data, precision="int8", device=cpu, threads=1, ranges=ranges)
    limit = tolerance(workload, graph, "int8")
    return job, Proof(device="cpu", precision="int8", error=expected.error, tolerance=limit)


@pytest.fixture(scope="module", autouse=True)
def _forget_weights():
    yield
    case.cache_clear()


def finish(call):
    handle = call.run()
    if call.wait:
        call.wait(handle)
    return handle


def outcome(backend, name, device=None):
    job, proof = case(name)
    if device:
        job = dataclasses.replace(job, device=device)
        proof = dataclasses.replace(proof, device=device.slot)
    call = backend.prepare(job)
    return proof.check(call, finish(call))


def plant(monkeypatch, name, place, factor):
    """Multiply the scales of one layer."""
    layers = [node for node in case(name)[0].graph.nodes if node.op in ("conv2d", "linear")]
    faulty = layers[round(place * (len(layers) - 1))]

    def constants(node, data, grid):
        by = np.float32(factor if node is faulty else 1)
        return [each._replace(scales=each.scales * by) for each in constants_of(node, data, grid)]

    monkeypatch.setattr(onnx_int8, "constants_of", constants)


@both
@pytest.mark.parametrize("name", ["conv", "strided", "depthwise", "yolo", "resnet50"])
def test_convolutions_run_in_integer_kernels(backend, name):
    seen = outcome(backend, name)
    assert (seen.status, seen.ran.precision, seen.ran.emulated) == (Status.OK, "int8", False)


@both
@pytest.mark.parametrize("saturates", [None, True])
@pytest.mark.parametrize("name", ["gemm", "batched", "linear", "row"])
def test_a_product_of_whole_bytes_is_exact_on_any_cpu(backend, name, saturates, monkeypatch):
    probe, found = int8._saturates, []

    def answer(*arguments):
        found.append(saturates or probe(*arguments))
        return found[0]

    monkeypatch.setattr(int8, "_saturates", answer)
    seen = outcome(backend, name)
    assert (seen.status, seen.relative_error) == (Status.OK, 0)
    assert seen.ran.emulated == (backend is openvino and found[0])


@pytest.mark.parametrize("integer_matmul", [True, False])
def test_the_weight_of_a_linear_layer_is_a_constant_of_the_model(integer_matmul):
    job, _ = case("linear")
    style = onnx_int8.Int8Style(integer_matmul=integer_matmul)
    exported = onnx_int8.export_int8(job.graph, job.data, None, style)
    model = onnx.load_from_string(exported.model).graph
    assert [port.name for port in model.input] == list(exported.inputs) == ["a"]
    assert [48, 96] in [sorted(constant.dims) for constant in model.initializer]


def test_weights_that_no_model_can_hold_are_unsupported(monkeypatch):
    monkeypatch.setattr(int8, "EMBED_LIMIT", 48 * 96 - 1)
    with pytest.raises(Unsupported, match="2 GiB"):
        ort.prepare(case("linear")[0])


@both
def test_the_cpu_offers_int8(backend):
    assert "int8" in backend.devices()[0].precisions


@both
def test_one_op_catches_a_scale_that_is_off_by_a_hundredth(backend, monkeypatch):
    plant(monkeypatch, "conv", 0, 1.01)
    assert "over the tolerance" in outcome(backend, "conv").reason


@pytest.mark.parametrize("place", [0, 0.5, 1])
@pytest.mark.parametrize("name", ["yolo", "resnet50"])
def test_a_network_catches_a_doubled_scale(name, place, monkeypatch):
    plant(monkeypatch, name, place, 2)
    job, proof = case(name)
    call = ort.prepare(job)
    assert proof.error(call.fetch(call.run())) > proof.tolerance


@both
def test_a_convolution_in_floating_point_is_emulated(backend, monkeypatch):
    def as_floats(writer, constant):
        return writer.constant(constant.decode(), np.float32)

    def bare(writer, codes, grid):
        centred = writer.op("Sub", writer.op("Cast", codes, to=1), writer.constant(grid.zero, "f"))
        return writer.op("Mul", centred, writer.constant(grid.scale, "f"))

    monkeypatch.setattr(onnx_int8._QdqWriter, "coded", as_floats)
    monkeypatch.setattr(onnx_int8._QdqWriter, "dequantize", bare)
    seen = outcome(backend, "conv")
    assert (seen.status, seen.ran.precision, seen.ran.emulated) == (Status.OK, "fp32", True)


def test_one_float_product_among_integer_ones_is_emulated():
    common = {"provider": "CPUExecutionProvider", "output_type_shape": [{"uint8": [1]}]}
    nodes = [{"op_name": op, **common} for op in ("QLinearConv", "FusedConv", "QGemm")]
    assert summarise(nodes, "int8", 1).emulated
    assert not summarise(nodes[::2], "int8", 1).emulated


@both
def test_no_conversion_from_floats_is_timed(backend):
    kernels = " ".join(outcome(backend, "conv").ran.kernels)
    assert "uantize" not in kernels and "f32" not in kernels


@both
def test_replicas_and_pipelines_give_numbers_too(backend):
    job, proof = case("conv")
    first = backend.prepare(dataclasses.replace(job, threads=2))
    for make in filter(None, (first.replicate, first.pipeline)):
        call = make()
        assert proof.error(call.fetch(finish(call))) < proof.tolerance


def test_two_products_of_bytes_fit_in_16_bits():
    job, _ = case("conv")
    (node,) = job.graph.nodes
    (weight,) = constants_of(node, job.data, grids_of(job.graph, job.ranges)[node.inputs[0]])
    assert 2**14 < 2 * 255 * int(np.abs(weight.codes).max()) < 2**15


def test_tensorrt_gets_signed_values_centred_on_zero():
    job, _ = case("yolo")
    exported = onnx_int8.export_int8(
        job.graph, job.data, job.ranges, onnx_int8.Int8Style(signed=True)
    )
    model = onnx.load_model_from_string(exported.model)
    onnx.checker.check_model(model, full_check=True)
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    zeros = [constants[n.input[2]] for n in model.graph.node if n.op_type.endswith("Linear")]
    assert zeros and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)


def test_a_provider_that_hides_its_kernels_is_not_taken_at_its_word(monkeypatch):
    Runtime(monkeypatch, "QNN")
    (_, qnn) = ort.devices()
    seen = outcome(ort, "conv", qnn)
    assert "int8" in qnn.precisions
    assert (seen.status, seen.ran.integers_unproved) == (Status.OK, True)


@both
def test_a_graph_that_cannot_be_quantised_is_unsupported(backend):
    g = Builder()
    graph = g.finish(g.softmax(g.conv2d(g.input("x", (1, 2, 4, 4)), g.weight("w", (2, 2, 1, 1)))))
    job = dataclasses.replace(case("gemm")[0], graph=graph, data=generate(graph, "int8"))
    with pytest.raises(Unsupported, match="network of convolutions"):
        backend.prepare(job)


def test_tables_give_the_speed_up_over_the_same_target_in_fp32():
    def result(backend, precision, median, **fields):
        return timed(backend, median, case=f"yolo/{precision}", precision=precision, **fields)

    slow, fast = result("openvino", "fp32", 0.1), result("openvino", "int8", 0.04)
    alone = result("onnxruntime", "int8", 0.01, ran=Ran(integers_unproved=True))
    text = to_text(run_document(run_of(slow, fast, alone)))
    assert text.count("than fp32") == 1
    assert "2.50× faster than fp32" in text.partition("yolo/int8")[2].partition("onnxruntime")[0]
    assert "not task accuracy" in text and "int8 not proved" in text
    assert "than fp32" not in to_text(run_document(run_of(slow)))


@both
@pytest.mark.parametrize("name", ["linear", "row"])
def test_a_cpu_that_sums_whole_bytes_gets_an_integer_kernel_for_linear(backend, name, monkeypatch):
    monkeypatch.setattr(int8, "_saturates", lambda *_: False)
    job, _ = case(name)
    # Small even weights, which kernels without VNNI sum exactly too.
    weight = job.graph.weights[0].tensor
    data = {**job.data, weight: job.data[weight] // 8 * 2}
    call = backend.prepare(dataclasses.replace(job, data=data))
    assert reference(job.graph, data).error(call.fetch(finish(call))) == 0
    ran = call.inspect()
    assert (ran.precision, ran.emulated) == ("int8", False)
    assert len(ran.kernels) == 1, ran.kernels
