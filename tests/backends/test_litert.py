import ctypes.util
import gc
from dataclasses import replace

import numpy as np
import pytest

from flopwatt import ModelJob, Source, Unsupported, UserError
from flopwatt.analysis.energy import sources_for
from flopwatt.backends.litert import backend
from flopwatt.backends.litert.placement import Node, real_work, taken_by
from flopwatt.backends.litert.scales import meant, stored
from flopwatt.schema.power import Scope
from support import tflite_files as files
from support.delegates import TAKES_CUSTOM, TAKES_NEG, chain, compiled

CPU, DELEGATE = backend.devices()


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("delegate"))


def normal(*shape):
    return np.random.default_rng(1).standard_normal(shape).astype(np.float32)


def job_of(file, *inputs, precision="fp32", **options):
    return ModelJob(
        file=file,
        inputs={f"input{n}": values for n, values in enumerate(inputs)},
        outputs=None,
        precision=precision,
        own_precision=precision,
        device=DELEGATE if "delegate" in options else CPU,
        threads=1,
        options=options,
    )


def called(job):
    call = backend.prepare_model(job)
    return call, call.fetch(call.run()), call.inspect()


@pytest.mark.parametrize(
    ("kind", "precision", "within"),
    [
        ("float", "fp32", 1e-5),
        ("float16", "fp32", 2e-3),
        ("dynamic", "int8", 0.05),
        ("int8", "int8", 0.12),
        ("uint8", "int8", 0.12),
        ("int8_inside", "int8", 0.12),
    ],
)
def test_a_file_gives_the_floats_that_it_means_at_any_batch(tmp_path, kind, precision, within):
    file, x = files.perceptron(tmp_path / "m.tflite", kind, batch=-1), normal(5, 16)
    # Asked for another precision, so that an echo of the job would show.
    job = job_of(file, x, precision="fp16")
    _, (y,), ran = called(job)
    plain = backend.load_plainly(file, 0, 1)
    for found in (y, plain.run(job.inputs)[0]):
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, files.expected(x), atol=within)
    assert plain.run({"x": x[:2]})[0].shape == (2, 8)
    assert plain.label == "LiteRT's reference kernels"
    assert (ran.precision, ran.device, ran.threads, ran.copies) == (precision, "cpu", 1, False)
    assert "XNNPACK: FULLY_CONNECTED" in ran.kernels


def test_scales_round_half_away_from_zero_and_saturate():
    def tensor(scales, zeros):
        scaling = {"scales": np.float32(scales), "zero_points": np.int32(zeros)}
        return {"dtype": np.int8, "quantization_parameters": {**scaling, "quantized_dimension": 1}}

    one = tensor([0.5], [3])
    values = np.float32([[0.25, -0.25, 0.2, 1.25, 1e9, -np.inf, np.nan]])
    assert stored(values, one).tolist() == [[4, 2, 3, 6, 127, -128, 3]]
    assert stored(np.int8([[7]]), one).tolist() == [[7]]
    assert meant(np.int8([[-128, 127]]), one).tolist() == [[-65.5, 62]]
    assert stored(np.float32([[4, 4]]), tensor([1, 2], [0, 1])).tolist() == [[4, 3]]


def test_feed_takes_up_changed_inputs_in_the_files_order(tmp_path):
    a, b = normal(2, 1, 8)
    call, _, _ = called(job_of(files.two_inputs(tmp_path / "m.tflite"), a, b))
    a += 1
    call.feed()
    np.testing.assert_allclose(call.fetch(call.run()), [a - b, a * b], rtol=1e-6)


def test_a_cold_copy_does_not_share_the_files_pages(tmp_path):
    file, x = files.perceptron(tmp_path / "m.tflite"), normal(1, 16)
    call = backend.prepare_model(replace(job_of(file, x, xnnpack="off"), cold=True))
    copy = call.replicate()
    with file.open("r+b") as stream:
        stream.write(bytes(file.stat().st_size))
    for each in (call, copy):
        np.testing.assert_allclose(each.fetch(each.run())[0], files.expected(x), atol=1e-5)
    assert call.inspect().kernels == ("built-in: FULLY_CONNECTED",)


def test_a_recurrent_model_begins_each_call_afresh(tmp_path):
    writer = files.Writer()
    x, state, y = (writer.tensor(name, (1, 4)) for name in ("x", "state", "y"))
    writer.graph.tensors[state].isVariable = True
    matrix = writer.constant("w", np.eye(4, dtype=np.float32))
    bias = writer.constant("b", np.zeros(4, np.float32))
    writer.op("RNN", [x, matrix, matrix, bias, state], [y], "RNNOptions")
    job = job_of(writer.save(tmp_path / "m.tflite", [x], [y]), normal(1, 4))
    call, first, _ = called(job)
    plain = backend.load_plainly(job.file, 0, 1)
    for outputs in (first, call.fetch(call.run()), plain.run(job.inputs), plain.run(job.inputs)):
        np.testing.assert_array_equal(outputs[0], normal(1, 4))


def test_inputs_that_do_not_fit_are_rejected(tmp_path):
    file = files.two_inputs(tmp_path / "m.tflite")
    with pytest.raises(ValueError, match="not broadcastable"):
        backend.load_plainly(file, 0, 1).run({"a": normal(1, 8), "b": normal(1, 7)})
    with pytest.raises(Unsupported, match="2 input"):
        backend.prepare_model(job_of(file))


def test_a_file_for_an_edge_tpu_needs_its_delegate_and_has_no_reference(tmp_path, library):
    file, x = files.custom(tmp_path / "m.tflite"), normal(1, 16)
    with pytest.raises(Unsupported, match=r"Edge TPU.*--option litert.delegate=libedgetpu.so.1"):
        backend.prepare_model(job_of(file, x))
    with pytest.raises(Unsupported, match=r"^it is compiled for an Edge TPU$"):
        backend.load_plainly(file, 0, 1)
    with pytest.raises(Unsupported, match="Edge TPU, and the delegate did not take it"):
        backend.prepare_model(job_of(file, x, delegate=library))
    call, (y,), ran = called(replace(job_of(file, x, delegate=library, **TAKES_CUSTOM), serve=True))
    np.testing.assert_allclose(y, x, atol=files.INPUT_SCALE / 2)
    np.testing.assert_array_equal(call.decode(call.serve())[0], y)
    assert (ran.device, ran.precision, ran.integers_unproved) == ("delegate", "int8", True)
    assert ran.kernels == ("libtest.so: edgetpu-custom-op",)


@pytest.mark.parametrize(
    ("ops", "options", "device", "on_cpu"),
    [
        (["NEG"], {}, "delegate", ()),
        (["RESHAPE", "NEG"], {}, "delegate", ("SHAPE", "RESHAPE")),
        (["ABS", "NEG", "SIN"], {}, "delegate and cpu (ABS, SIN)", ("ABS", "SIN")),
        (["ABS", "NEG"], {"cpu_ops": "allow"}, "delegate", ("ABS",)),
        (["ABS"], {}, "cpu (ABS)", ("ABS",)),
        (["ABS"], {"cpu_ops": "allow"}, "cpu (ABS)", ("ABS",)),
    ],
)
def test_a_delegate_is_the_device_only_if_it_did_the_work(
    tmp_path, library, ops, options, device, on_cpu
):
    file = chain(tmp_path / "m.tflite", *ops, batch=-1)
    job = job_of(file, normal(3, 32), delegate=library, **TAKES_NEG, **options)
    _, outputs, ran = called(job)
    np.testing.assert_allclose(outputs, backend.load_plainly(file, 0, 1).run(job.inputs), atol=1e-6)
    assert (ran.device, ran.cpu_nodes) == (device, on_cpu)
    assert ("libtest.so: NEG" in ran.kernels) == ("NEG" in ops)
    assert ("XNNPACK: ABS" in ran.kernels) == ("ABS" in ops)


@pytest.mark.parametrize(
    ("op", "takes", "device"),
    [("NEG", TAKES_NEG, "cpu (FULLY_CONNECTED)"), ("compiled", TAKES_CUSTOM, "delegate")],
)
def test_a_delegate_that_leaves_every_product_has_no_figure(tmp_path, library, op, takes, device):
    writer = files.Writer()
    x, h, y = (writer.tensor(name, (1, 32)) for name in "xhy")
    writer.op(op, [x], [h])
    w = writer.constant("w", normal(32, 32))
    writer.op("FULLY_CONNECTED", [h, w, -1], [y], "FullyConnectedOptions")
    file = writer.save(tmp_path / "m.tflite", [x], [y])
    job = job_of(file, normal(1, 32), delegate=library, cpu_ops="allow", **takes)
    assert called(job)[2].device == device


def test_an_input_that_a_call_overwrites_is_written_again(tmp_path, library):
    file, x = chain(tmp_path / "m.tflite", "NEG"), normal(1, 32)
    call, _, _ = called(job_of(file, x, delegate=library, overwrites="1", **TAKES_NEG))
    for _ in range(2):
        np.testing.assert_array_equal(call.fetch(call.run())[0], -x)


def test_a_delegate_ends_only_after_its_kernels(tmp_path, library):
    gc.collect()
    at_end = ctypes.c_int.in_dll(ctypes.CDLL(library), "kernels_at_end")
    at_end.value = -1
    job = job_of(chain(tmp_path / "m.tflite", "NEG"), normal(1, 32), delegate=library, **TAKES_NEG)
    run = backend.prepare_model(job).run
    run()
    assert at_end.value == -1
    del run
    assert at_end.value == 0


def test_a_delegate_that_cannot_be_used_is_an_error(tmp_path, library, monkeypatch):
    file, x = chain(tmp_path / "m.tflite", "NEG"), normal(1, 32)
    faults = {
        "libabsent.so.1 cannot be loaded": {"delegate": "libabsent.so.1"},
        "is not a LiteRT delegate": {"delegate": ctypes.util.find_library("m")},
        "did not start: unknown option colour": {"delegate": library, "colour": "red"},
    }
    for cause, options in faults.items():
        with pytest.raises(UserError, match=cause):
            backend.prepare_model(job_of(file, x, **options))
    monkeypatch.chdir(library.rpartition("/")[0])
    assert called(job_of(file, x, delegate="libtest.so", **TAKES_NEG))[2].device == "delegate"


def test_conversions_at_the_edges_and_of_weights_are_no_work_but_those_between_are():
    nodes = [
        Node("QUANTIZE", (0,), (1,)),
        Node("DEQUANTIZE", (1,), (2,)),
        Node("DEQUANTIZE", (9,), (8,)),
        Node("CONV_2D", (2, 8), (3,)),
        Node("QUANTIZE", (3,), (4,)),
    ]
    assert real_work(nodes, [0], [4], dict.fromkeys(range(10), 100)) == {nodes[1], nodes[3]}


def test_a_part_holds_the_nodes_that_only_write_a_variable():
    nodes = [
        Node("ABS", (0,), (1,)),
        Node("NEG", (1,), (2,)),
        Node("ASSIGN_VARIABLE", (7, 2), ()),
        Node("EXP", (2,), (3,)),
        Node("SIN", (3,), (4,)),
    ]
    assert taken_by(Node("DELEGATE", (1, 7), (3,)), nodes) == set(nodes[1:4])


def test_a_delegate_is_not_charged_the_cpus_energy():
    package = Source(
        name="package-0",
        sensor="rapl",
        scope=Scope.PACKAGE,
        kinds=("cpu",),
        covers="the CPU",
        counter=True,
        period_s=0.001,
    )
    assert sources_for(CPU.kind, None, None, [package]) == (package, [])
    assert sources_for(DELEGATE.kind, None, None, [package]) == (None, [package])
