"""Asynchronous requests, properties, replicas and model files, on the real CPU plugin."""

import numpy as np
import pytest
from onnx import TensorProto, helper, save

from flopwatt.backends.base import CPU, Job, Unsupported
from flopwatt.backends.openvino import backend
from flopwatt.backends.openvino.calls import prepare_model
from flopwatt.backends.openvino.devices import locate
from flopwatt.core.measure.timing import call_once
from flopwatt.graph import onnx_export
from flopwatt.graph.data import generate
from flopwatt.graph.reference import reference
from flopwatt.graph.tolerance import default_tolerance
from support.vocabulary import GRAPHS

two_cores = pytest.mark.skipif(
    backend.core.get_property("CPU", "RANGE_FOR_STREAMS")[1] < 2, reason="needs two cores"
)


def job_for(name="matmul", precision="fp32", threads=2, **options):
    graph = GRAPHS[name]
    data = generate(graph, precision)
    return Job(
        graph=graph, data=data, precision=precision, device=CPU, threads=threads, options=options
    )


def outputs(call):
    return call.fetch(call_once(call))


@two_cores
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_every_request_of_the_pipeline_does_the_work(precision):
    job = job_for("transformer_block", precision, num_streams="2")
    call = backend.prepare(job)
    pipeline = call.pipeline()
    lanes = [pipeline.run() for _ in range(pipeline.depth)]
    pipeline.wait(lanes[-1])
    assert sorted(lanes) == [0, 1]
    error = reference(job.graph, job.data).error
    assert max(error(pipeline.fetch(i)) for i in lanes) < default_tolerance(job.graph, precision)
    ran, alone = pipeline.inspect(), call.inspect()
    assert (ran.device, ran.precision, ran.copies) == ("cpu", alone.precision, False)
    assert (ran.threads, alone.threads) == (2, 1)


@two_cores
@pytest.mark.parametrize("options", [{}, {"num_streams": "8"}, {"performance_hint": "throughput"}])
def test_the_pipeline_keeps_within_the_threads(options):
    pipeline = backend.prepare(job_for(**options)).pipeline()
    call_once(pipeline)
    assert (pipeline.depth, pipeline.inspect().threads) == (2, 2)


@pytest.mark.parametrize(
    "fields", [{"threads": 1}, {"Num_Streams": "1"}, {"performance_hint": "latency"}]
)
def test_one_stream_has_no_pipeline(fields):
    assert backend.prepare(job_for(**fields)).pipeline is None


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"num_stream": "2"}, "no property num_stream .* did you mean NUM_STREAMS"),
        ({"full_device_name": "x"}, "no property full_device_name"),
        ({"num_streams": "many"}, "rejects NUM_STREAMS=MANY: Could not read"),
        ({"num_streams": "1", "NUM_STREAMS": "2"}, "twice"),
        ({"inference_precision_hint": "bf16"}, "--precision"),
        ({"INFERENCE_NUM_THREADS": "8"}, "--threads"),
        ({"device_id": "1"}, "--device"),
        ({"perf_count": "yes"}, "slows the timed calls"),
    ],
)
def test_a_bad_property_has_a_reason(options, reason):
    with pytest.raises(Unsupported, match=reason):
        backend.prepare(job_for(**options))


@pytest.mark.parametrize(
    ("name", "precision"), [("matmul", "fp32"), ("conv2d", "fp32"), ("transformer_block", "bf16")]
)
def test_a_replica_shares_no_input_or_weight(monkeypatch, name, precision):
    # So that the model borrows the job's weights, and overwriting them shows.
    monkeypatch.setattr(onnx_export, "EMBED_LIMIT", 0)
    job = job_for(name, precision, enable_cpu_pinning="false")
    call = backend.prepare(job)
    expected = outputs(call)
    replica = call.replicate()
    for array in job.data.values():
        array[...] = 0
    assert not np.array_equal(outputs(call)[0], expected[0])
    np.testing.assert_array_equal(outputs(replica)[0], expected[0])


def test_a_model_file_with_free_dimensions_and_integers(tmp_path):
    declare = helper.make_tensor_value_info
    graph = helper.make_graph(
        [helper.make_node("Sub", ["a", "b"], ["c"]), helper.make_node("NonZero", ["c"], ["d"])],
        "model",
        [declare(name, TensorProto.INT32, ["n"]) for name in "ab"],
        [declare("c", TensorProto.INT32, ["n"]), declare("d", TensorProto.INT64, [1, "m"])],
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m.onnx")

    def prepare(**inputs):
        site = locate(backend.core, CPU)
        path = tmp_path / "m.onnx"
        return prepare_model(site, path, inputs, precision="fp32", threads=1, options={})

    a, b = np.array([[5, 2, 9], [1, 2, 3]], np.int32)
    assert [each.tolist() for each in outputs(prepare(b=b, a=a))] == [[4, 0, 6], [[0, 2]]]
    with pytest.raises(ValueError, match="input b takes int32, not float32"):
        prepare(a=a, b=b.astype(np.float32))
    with pytest.raises(ValueError, match="no value is given for the input b"):
        prepare(a=a)
