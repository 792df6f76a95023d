"""A PyTorch model in int8 on torch, from its case to its verdict."""

import platform
from dataclasses import replace

import numpy as np
import pytest

from flopwatt import Device
from flopwatt.backends.torch import backend
from flopwatt.backends.torch.modules import int8, int8_kernels
from flopwatt.core.plan.matrix import combine
from flopwatt.core.plan.records import Target
from flopwatt.core.runner.machine import describe_host
from flopwatt.forms.torch_model.form import form
from support.onnx_models import cases

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernels are for x86")

NET = """import flopwatt, torch
from torch import nn
@flopwatt.model
def net():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)), torch.rand(2, 8)
"""
CPU = Target(backend="torch", device=backend.devices()[0])


@pytest.fixture
def item_of(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOPWATT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "int8_net.py").write_text(NET)
    np.savez(tmp_path / "samples.npz", input=np.random.default_rng(0).random((64, 8)))

    def item_of(method="dynamic", target=CPU, options=None):
        samples = str(tmp_path / "samples.npz") if method == "static" else None
        planned = cases(tmp_path / "int8_net.py", precisions=("int8",), samples=samples)
        return combine(planned, [target], describe_host(), options or {})[0]

    return item_of


def judged(item):
    made = form.ready(item, backend, 1, form.convert(item, 1), False)
    call = next(made.prepare())
    return made.proof.check(call, call.run())


@pytest.mark.parametrize("method", ["dynamic", "static"])
def test_it_is_proved_int8_and_close_to_the_original(item_of, method, monkeypatch):
    item = item_of(method)
    seen = judged(item)
    assert (item.options["conversion"], seen.status) == (method, "ok")
    assert (seen.ran.precision, seen.ran.emulated) == ("int8", False)
    assert seen.ran.kernels == ("onednn.qlinear_pointwise",)
    monkeypatch.delattr(int8, "calibrate")  # the ranges must now come from the cache
    other = {"input": np.full((2, 8), 0.3, np.float32)}
    quantised = form.inference(item, backend, form.convert(item, 1), form.timed_inputs(item.case))
    [ours], [exact] = quantised(other), form.exact(item.case, 1)(other)
    assert 1e-4 < np.linalg.norm(ours - exact) / np.linalg.norm(exact) < 0.05


def test_a_faulty_kernel_is_wrong(item_of, monkeypatch):
    sound = int8_kernels.kernel

    def kernel(layer, *more):
        return sound(replace(layer, scales=layer.scales * 1.01), *more)

    monkeypatch.setattr(int8_kernels, "kernel", kernel)
    assert judged(item_of()).status == "wrong"


def test_other_devices_and_modes_are_refused(item_of):
    card = Target(backend="torch", device=Device(slot="cuda:0", forms=CPU.device.forms))
    assert "only on CPUs" in form.refusal(item_of(target=card))
    assert "eager" in form.refusal(item_of(options={"torch.mode": ("compile",)}))
