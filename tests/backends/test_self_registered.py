import json
import os
import subprocess
from types import SimpleNamespace

import pytest
import torch

from flopwatt.backends.base import Device
from flopwatt.backends.torch import backend
from flopwatt.core.power.coverage import coverage_of
from flopwatt.core.runner.cards import cards_fitting
from flopwatt.schema.power import Scope
from support.shell import Shell
from support.torch_plugin import BUSY_S
from support.vendor_packages import install_entry_point

POINTS = {
    "torch": ("torch.backends", "support.torch_plugin:autoload"),
    "jax": ("jax_plugins", "support.jax_plugin"),
}


@pytest.fixture(params=POINTS)
def runtime(request):
    return request.param


@pytest.fixture
def shell(tmp_path, runtime):
    if runtime == "torch" and not hasattr(torch._C, "_acc"):
        pytest.skip("this torch takes no device that is written in Python")
    shell = Shell(tmp_path)
    install_entry_point(shell.site, *POINTS[runtime])
    (shell.site / "jax_plugins").mkdir()
    (shell.site / "jax_plugins/broken.py").write_text("raise ImportError('no library')")
    return shell


@pytest.mark.brief
def test_a_plugins_device_is_measured_and_claims_only_what_is_shown(shell, runtime):
    sizes = "-p m=16 -p n=16 -p k=16"
    done = shell(f"run gemm {sizes} --backend {runtime} --device npu:1 --rounds 1 --format json")
    run = json.loads(done.stdout)
    (result,) = run["results"]
    assert (result["status"], result["device"]) == ("ok", "plugin-npu:1")
    assert (result["ran"]["precision"], result["ran"]["placement_unproved"]) == ("fp32", True)
    assert result["device_time_s"] is None
    assert run["software"]["vendor-plugin"] == "1.2"
    if runtime == "torch":
        assert result["latency_s"]["median"] >= BUSY_S


def test_graphs_and_users_calls_are_right_placed_and_waited_for(shell, runtime):
    command = [shell.python, "-m", "support.plugin_checks", runtime]
    done = subprocess.run(command, env=shell.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_pjrt_library_that_does_not_load_is_explained(tmp_path):
    shell = Shell(tmp_path)
    shell.env["PJRT_NAMES_AND_LIBRARY_PATHS"] = f"abacus{os.pathsep}{tmp_path / 'absent.so'}"
    assert "absent.so" in "".join(
        shell("run gemm --backend jax --device abacus", status=2).stderr.split()
    )


def pose_as(monkeypatch, name):
    api = SimpleNamespace(is_available=lambda: True, device_count=lambda: 8, synchronize=list)
    monkeypatch.setattr(
        torch.accelerator, "current_accelerator", lambda: SimpleNamespace(type=name)
    )
    monkeypatch.setattr(torch, "get_device_module", lambda _: api)
    monkeypatch.setattr(torch, name, api, raising=False)
    return backend.devices()[1:]


def test_a_process_has_one_gaudi_to_itself_in_eager_mode(monkeypatch):
    (gaudi,) = pose_as(monkeypatch, "hpu")
    assert (gaudi.slot, gaudi.exclusive) == ("hpu:0", True)
    assert gaudi.environment == {"PT_HPU_LAZY_MODE": "0"}


def test_ascend_takes_neither_the_card_nor_the_sensor_of_an_intel_npu(monkeypatch):
    ascend, intel = pose_as(monkeypatch, "npu")[0], Device(slot="npu")
    card = SimpleNamespace(vendor="Intel", kind="npu")
    source = SimpleNamespace(scope=Scope.DEVICE, kinds=("npu",), uuids=(), pci="0000:00:0b.0")
    reports = [SimpleNamespace(sources=[source], absences=[])]
    assert [cards_fitting(device, [card]) for device in (intel, ascend)] == [[card], []]
    assert [coverage_of(device, reports).own for device in (intel, ascend)] == [source, None]
