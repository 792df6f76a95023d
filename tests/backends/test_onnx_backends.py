"""What holds for both backends that run the ONNX export."""

import dataclasses
import gc
import importlib
import sys
import tempfile
import weakref

import numpy as np
import pytest

from flopwatt import Builder
from flopwatt.backends.base import Device, Unsupported
from flopwatt.backends.spans import MAX_KERNELS
from flopwatt.graph import onnx_export
from flopwatt_kernels.yolo import yolo
from support.cpu_calls import checked, job_for
from support.vocabulary import GRAPHS


@pytest.fixture(params=["onnxruntime", "openvino"])
def package(request):
    return importlib.import_module(f"flopwatt.backends.{request.param}").__name__


@pytest.fixture
def backend(package):
    return sys.modules[package].backend


def test_a_missing_onnx_shows_on_import(package, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, package)
    with pytest.raises(ModuleNotFoundError) as caught:
        importlib.import_module(package)
    assert caught.value.name == "onnx"


@pytest.mark.parametrize("name", GRAPHS)
def test_every_op_in_fp32(backend, name):
    ran = checked(backend, job_for(GRAPHS[name]))
    assert (ran.device, ran.precision, ran.threads) == ("cpu", "fp32", 1)
    assert not ran.emulated and not ran.copies and not ran.decomposed


def test_the_detector(package, backend):
    ran = checked(backend, job_for(yolo.build({"size": 64, "batch": 1})))
    assert (ran.precision, ran.opset) == ("fp32", 18 if package.endswith("openvino") else 23)
    assert any(kernel.startswith("Conv") for kernel in ran.kernels)
    assert len(set(ran.kernels)) == len(ran.kernels) <= MAX_KERNELS


def test_inputs_are_read_in_place_on_every_call(backend):
    job = job_for(GRAPHS["matmul"])
    prepared = backend.prepare(job)
    (first,) = prepared.fetch(prepared.run())
    job.data[job.graph.inputs[0].tensor][...] *= 2
    np.testing.assert_array_equal(prepared.fetch(prepared.run())[0], 2 * first)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", ["transformer_block", "conv2d_stride"])
def test_weights_too_large_for_protobuf(backend, monkeypatch, name, precision):
    monkeypatch.setattr(onnx_export, "EMBED_LIMIT", 64)
    assert checked(backend, job_for(GRAPHS[name], precision)).kernels


def test_custom_kernels_and_other_devices_are_unsupported(backend):
    job = job_for(GRAPHS["matmul"])
    with pytest.raises(Unsupported, match="custom"):
        backend.prepare(dataclasses.replace(job, kernel=np.matmul))
    with pytest.raises(Unsupported, match="tpu:0"):
        backend.prepare(dataclasses.replace(job, device=Device(slot="tpu:0")))


def test_an_impossible_allocation_is_a_memory_error(backend):
    g = Builder()
    # The enlarged image is larger than any address space.
    graph = g.finish(g.global_avg_pool(g.upsample(g.input("x", (1, 2**16, 1, 1)), scale=2**20)))
    with pytest.raises(MemoryError):
        backend.prepare(job_for(graph)).run()


def test_a_call_holds_its_data_until_it_is_dropped_and_leaves_no_file(
    backend, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    job = job_for(GRAPHS["matmul"])
    operand = weakref.ref(job.data[job.graph.inputs[0].tensor].base)
    gc.disable()
    try:
        prepared = backend.prepare(job)
        prepared.run()
        prepared.inspect()
        run = prepared.run
        del job, prepared
        assert operand() is not None
        del run
        assert operand() is None
    finally:
        gc.enable()
    assert not list(tmp_path.iterdir())
