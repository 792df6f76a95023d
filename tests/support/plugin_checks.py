"""Assertions on an installed plugin's devices, for a process of their own: `-m` this `BACKEND`."""

import sys
import time
import warnings

import pytest

from flopwatt.backends.base import Job
from flopwatt.backends.calls import call_device, prepared_call
from flopwatt.backends.whereabouts import device_of
from flopwatt.core.measure.timing import call_once
from flopwatt.graph.data import generate
from flopwatt.graph.reference import reference
from flopwatt.graph.tolerance import FP32
from flopwatt.graph.training import with_cotangents
from support.torch_plugin import BUSY_S
from support.vocabulary import GRAPHS

MATMUL = GRAPHS["matmul"]


def prepare(backend, device, graph, precision="fp32", **more):
    data = generate(graph, precision)
    job = Job(graph=graph, data=data, precision=precision, device=device, threads=1, **more)
    call = backend.prepare(job)
    return call, reference(graph, data).error(call.fetch(call_once(call)))


def check_torch():
    import torch

    from flopwatt.backends.torch import backend

    _, first, second = backend.devices()
    assert (first.slot, second.slot, second.name) == ("plugin-npu:0", "plugin-npu:1", "Abacus 1")
    assert device_of(torch.ones(1)).slot == "cpu"
    for name, graph in GRAPHS.items():
        call, error = prepare(backend, second, graph)
        assert (error < FP32, call.inspect().device) == (True, second.slot), name
    call, error = prepare(backend, second, MATMUL, "bf16", serve=True)
    assert (call.inspect().precision, call.profile, call.device_bytes) == ("bf16", None, None)
    assert (call.serve()[0] == call.fetch(call.run())[0]).all()
    for elsewhere, named in [("npu:0", "npu number 0"), ("cpu", "cpu")]:
        kernel = lambda a, b, to=elsewhere: (a @ b).to(to)  # noqa: E731
        assert prepare(backend, second, MATMUL, kernel=kernel)[0].inspect().device == named
    # Autograd has a thread for only the first device of a plugin that is written in Python.
    data = generate(with_cotangents(MATMUL), "fp32")
    step = backend.prepare(
        Job(graph=MATMUL, data=data, precision="fp32", device=first, threads=1, train=True)
    )
    _, b, arriving = (data[source.tensor] for source in with_cotangents(MATMUL).sources)
    assert step.fetch(call_once(step))[1] == pytest.approx(arriving @ b.T, abs=1e-4)

    site = call_device("torch", second, 1)
    x = torch.empty(2, device=site.native).fill_(1)
    for function in (lambda: x + x, lambda: (x + x, None)[1]):
        for call in (prepared_call(function, site), prepared_call(function)):
            began = time.perf_counter()
            call_once(call)
            assert time.perf_counter() - began >= BUSY_S
            assert (call.inspect().device, call.inspect().placement_unproved) == (second.slot, True)
    assert device_of(x).slot == device_of(None, second.slot).slot == second.slot
    assert "an accelerator is open" in device_of(torch.ones(1))

    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match="synchronize"):
        patch.delattr(type(torch.npu), "synchronize")
        assert len(backend.devices()) == 1


def check_jax():
    import jax

    from flopwatt.backends.jax import backend

    with warnings.catch_warnings(record=True) as caught:
        _, _, second = backend.devices()
    assert [str(each.message).partition(":")[0] for each in caught] == [
        "JAX cannot use jax_plugins.broken",
        "JAX cannot use absent",
    ]
    assert "no library" in str(caught[0].message)
    # The CPU too, so that work could go astray.
    jax.config.update("jax_platforms", f"cpu,{second.environment['JAX_PLATFORMS']}")
    for name in ("matmul", "conv2d", "attention"):
        call, error = prepare(backend, second, GRAPHS[name])
        assert (error < FP32, call.inspect().device) == (True, "plugin-npu:1")
    call.fetch(jax.device_put(call.run(), jax.devices("cpu")[0]))
    assert call.inspect().device == "cpu, plugin-npu:1"
    narrow = lambda a, b: (a @ b).astype("bfloat16")  # noqa: E731
    assert prepare(backend, second, MATMUL, kernel=narrow)[0].inspect().precision == "bf16"

    x = jax.device_put(1.0, jax.devices("NPU")[1])
    assert device_of(x).slot == device_of(None, second.slot).slot == second.slot
    ran = prepared_call(lambda: x + x).inspect()
    assert (ran.device, ran.placement_unproved) == (second.slot, True)


if __name__ == "__main__":
    {"torch": check_torch, "jax": check_jax}[sys.argv[1]]()
