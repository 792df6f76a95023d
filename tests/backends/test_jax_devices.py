import json
import logging
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.extend.backend
import pytest

from flopwatt.backends.base import Device
from flopwatt.backends.jax import backend, devices
from support.jax_standins import HOPPER, TURING


@pytest.fixture
def machine(monkeypatch):
    """Installs platforms, each with JAX's devices or a function that fails to start it."""

    def install(cards=(), chips=0, **platforms):
        def local_devices(backend):
            assert jax.config.jax_platforms == backend
            return platforms[backend]() if callable(platforms[backend]) else platforms[backend]

        monkeypatch.setattr(jax, "local_devices", local_devices)
        monkeypatch.setattr(jax.extend.backend, "clear_backends", lambda: None)
        monkeypatch.setattr(devices, "installed_platforms", lambda: list(platforms))
        monkeypatch.setattr(devices, "tpu_chips", lambda: chips)
        for kind in devices.CARDS:
            monkeypatch.setitem(devices.CARDS, kind, lambda: list(cards))

    return install


def gpus(*ordinals):
    return [SimpleNamespace(local_hardware_id=ordinal) for ordinal in ordinals]


def slots():
    return [device.slot for device in backend.devices()]


def test_cuda_cards_are_in_pci_order_and_name_their_platform(machine):
    machine([HOPPER, TURING], cuda=gpus(0, 1))
    cpu, first, second = backend.devices()
    assert [d.options["attention"].choices for d in (cpu, first)] == [("xla",), ("xla", "cudnn")]
    assert (first.slot, first.name, second.slot) == ("cuda:0", "T4", "cuda:1")
    assert second.environment == {"CUDA_VISIBLE_DEVICES": "GPU-b", "JAX_PLATFORMS": "cuda"}
    assert ["tf32" in device.precisions for device in (first, second)] == [False, True]
    assert second.options["attention"].ops == ("attention",)
    assert jax.config.jax_platforms == "cpu"


def test_a_card_that_jax_leaves_out_keeps_its_slot(machine):
    machine([HOPPER, TURING], cuda=gpus(0))
    with pytest.warns(UserWarning, match=r"cuda:0 \(T4\)"):
        assert slots() == ["cpu", "cuda:1"]


def test_rocm(machine):
    machine([replace(HOPPER, uuid="b", capability=None)], rocm=gpus(0))
    _, card = backend.devices()
    assert (card.slot, card.environment) == ("rocm:0", {"JAX_PLATFORMS": "rocm"})
    assert "tf32" not in card.precisions


def test_tpus(machine):
    facts = {"device_kind": "TPU v5 lite", "memory_stats": lambda: {"bytes_limit": 16}}
    machine(chips=2, tpu=[SimpleNamespace(id=number, **facts) for number in (5, 4)])
    _, *tpus = backend.devices()
    assert [(d.slot, d.locator) for d in tpus] == [("tpu:0", "4"), ("tpu:1", "5")]
    assert (tpus[0].memory_bytes, tpus[0].environment) == (16, {"JAX_PLATFORMS": "tpu"})
    assert [d.exclusive for d in backend.devices()] == [False, True, True]


@pytest.mark.parametrize(("platform", "cause"), [("tpu", "no TPU chip"), ("cuda", "no NVIDIA")])
def test_a_platform_without_hardware_is_never_started(machine, platform, cause):
    machine(**{platform: lambda: pytest.fail("it was started")})
    with pytest.warns(UserWarning, match=cause):
        assert slots() == ["cpu"]


def test_a_plugin_that_does_not_load_gives_its_cause_and_spares_the_others(machine):
    def fail():
        error = RuntimeError("Unable to load cuDNN")
        logging.getLogger("jax._src.xla_bridge").error("plugin", exc_info=error)
        raise RuntimeError("not in the list of known backends")

    machine([HOPPER], cuda=fail, rocm=gpus(0))
    with pytest.warns(UserWarning, match="cuda: Unable to load cuDNN"):
        assert slots() == ["cpu", "rocm:0"]


def test_plugins_are_found_without_being_loaded(tmp_path, monkeypatch):
    (tmp_path / "jax_plugins/xla_rocm7").mkdir(parents=True)
    (tmp_path / "jax_plugins/xla_rocm7/__init__.py").write_text("raise SystemExit")
    (tmp_path / "jax_rocm7_plugin-1.2.dist-info").mkdir()
    metadata = "Name: jax_rocm7_plugin\nVersion: 1.2\n"
    (tmp_path / "jax_rocm7_plugin-1.2.dist-info/METADATA").write_text(metadata)
    monkeypatch.syspath_prepend(tmp_path)
    assert "rocm" in devices.installed_platforms()
    assert backend.versions()["jax-rocm7-plugin"] == "1.2"


def test_a_missing_platform_raises():
    with pytest.raises(RuntimeError, match="cuda"):
        devices.locate(Device(slot="cuda:0", uuid="GPU-b"))


SEVERAL = """
import json, warnings, jax, numpy as np, pytest
from flopwatt import Builder
from flopwatt.backends.base import CPU, Device, Job
from flopwatt.backends.jax import backend, devices
from flopwatt.backends.ranks import CollectiveJob, DataParallel
from flopwatt.core.plan.groups import group_of
from flopwatt.graph.training import cotangents
from support.jax_standins import HOPPER, TURING, pose_as, prepare
from support.vocabulary import GRAPHS

patch = pytest.MonkeyPatch()
patch.setattr(devices, "installed_platforms", lambda: ["rocm"])
patch.setitem(devices.CARDS, "rocm", list)
with warnings.catch_warnings(record=True) as caught:
    seen = {"slots": [device.slot for device in backend.devices()]}
seen["warning"] = str(caught[-1].message)
for device in [*pose_as(patch, "cuda", [HOPPER, TURING]), Device(slot="tpu:0", locator="2")]:
    call, _ = prepare(GRAPHS["matmul"], device)
    (handle,) = call.run().devices()
    seen[device.slot] = [handle.id, call.inspect().device]
    call.fetch(jax.device_put(call.run(), jax.devices()[(handle.id + 1) % 2]))
    seen[device.slot].append(call.inspect().device)
cards = group_of(pose_as(patch, "cuda", [HOPPER, TURING]))
inputs = [np.float32([rank]) for rank in range(2)]
call = backend.collective(
    CollectiveJob(operation="send_recv", inputs=inputs, precision="fp32", device=cards, peers=None)
)
call.wait(received := call.run())
seen["group"] = [np.concatenate(call.fetch(received)).tolist(), call.inspect().device]
seen["holders"] = {part.data.item(): part.device.id for part in received[0].addressable_shards}
call.fetch(jax.device_put(received, jax.devices()[2]))
seen["group"].append(call.inspect().device)

g = Builder()
graph = g.finish(g.linear(x := g.input("x", (1, 1)), w := g.weight("w", (2, 1))))
(arriving,) = (source.tensor for source in cotangents(graph))
data = [
    {x: np.float32([[own]]), w: np.float32([[1], [2]]), arriving: np.float32([[1, 10]])}
    for own in (1, 2, 6)
]
job = dict(graph=graph, data=data[0], precision="fp32", device=group_of([CPU] * 3), threads=1)
call = backend.prepare(Job(**job, train=True, parallel=DataParallel(data=data, peers=None)))
seen["step"] = [result.tolist() for result in call.fetch(call.run())]
print(json.dumps(seen))
"""


def test_work_goes_to_the_chosen_one_of_several_real_devices():
    variables = {
        **os.environ,
        "XLA_FLAGS": "--xla_force_host_platform_device_count=3",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    seen = json.loads(subprocess.check_output([sys.executable, "-c", SEVERAL], env=variables))
    assert "JAX cannot use rocm" in seen.pop("warning")
    assert seen == {
        "slots": ["cpu"],
        "cuda:0": [1, "cuda:0", "NVIDIA H100 (GPU-b), cuda:0"],
        "cuda:1": [0, "cuda:1", "T4 (GPU-a), cuda:1"],
        "tpu:0": [2, "tpu:0", "tpu number 1, tpu:0"],
        # Rank 0 is the first card in PCI order, whatever JAX's number for it.
        "group": [[1, 0], "cuda:0-1", "cpu, cuda:0-1"],
        "holders": {"1.0": 1, "0.0": 0},
        # Each rank's own output, and then the mean of all their gradients.
        "step": [[[1, 2]], [[3], [30]], [[2, 4]], [[3], [30]], [[6, 12]], [[3], [30]]],
    }
