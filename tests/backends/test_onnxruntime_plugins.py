"""Plugin providers: a real one in a process of its own, and stand-ins for absent hardware."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from flopwatt.backends.onnxruntime import backend, plugins
from flopwatt.schema.accelerator import is_host
from support.ort_providers import ort

REAL = Path(sys.prefix) / "plugins"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a plugin's package on the path."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "registered", set())
    names = []

    def install(name, short="Warp9", code=""):
        names.append(f"onnxruntime_ep_{name}")
        (tmp_path / f"{names[-1]}.py").write_text(
            f"get_ep_name = lambda: '{short}ExecutionProvider'\n"
            f"get_library_path = lambda: __file__\n{code}"
        )
        return names[-1]

    yield install
    plugins._register.cache_clear()
    for name in names:
        sys.modules.pop(name, None)


def offering(monkeypatch, short, *devices):
    handles = [
        SimpleNamespace(
            ep_name=f"{short}ExecutionProvider",
            device=SimpleNamespace(
                type=getattr(ort.OrtHardwareDeviceType, of_type),
                metadata={"pci_bus_id": pci} if pci else {},
            ),
        )
        for of_type, pci in devices
    ]
    real = ort.get_ep_devices()
    monkeypatch.setattr(ort, "register_execution_provider_library", lambda name, path: None)
    monkeypatch.setattr(ort, "get_ep_devices", lambda: [*real, *handles])
    return handles


@pytest.mark.skipif(
    not (REAL / "onnxruntime_qnn").exists(), reason="`make test` could not install onnxruntime-qnn"
)
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="it runs on the CPU only on x86")
def test_a_real_plugin_is_measured_beside_one_that_does_not_load(install, tmp_path):
    install("broken")
    command = "run gemm -p m=16 -p n=16 -p k=16 --precision fp16 --backend onnxruntime"
    command += " --device qnn-cpu --rounds 1 --no-energy -o run.json"
    done = subprocess.run(
        [sys.executable, "-m", "flopwatt", *command.split()],
        env={**os.environ, "PYTHONPATH": f"{REAL}{os.pathsep}{tmp_path}"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    run = json.loads((tmp_path / "run.json").read_text())
    (result,) = run["results"]
    assert (result["status"], result["ran"]["device"]) == ("ok", "qnn-cpu")
    assert "simulator" in result["device_name"] and is_host(result["device"])
    assert "onnxruntime-qnn" in json.dumps(run["software"])


def test_each_plugin_that_fails_is_a_note(install):
    install("a", code="raise OSError('no driver')")
    install("b")
    install("c", "CPU")
    with pytest.warns(UserWarning) as caught:
        assert [device.slot for device in backend.devices()] == ["cpu"]
    first, second, third = (str(note.message) for note in caught)
    assert first == "the plugin onnxruntime-ep-a is left out: no driver"
    assert second.startswith("the plugin onnxruntime-ep-b is left out: Failed to load library")
    assert third.endswith("the runtime has CPUExecutionProvider already")


def test_a_plugin_without_its_hardware_is_a_note(install, monkeypatch):
    install("warp9")
    offering(monkeypatch, "Warp9")
    with pytest.warns(UserWarning, match="Warp9ExecutionProvider found no device"):
        assert len(backend.devices()) == 1


def test_an_unknown_plugins_devices_are_named_by_type_and_pci_order(install, monkeypatch):
    cards = ("GPU", "0000:3B:00.0"), ("GPU", "0000:1b:00.0"), ("NPU", None)
    second, first, npu = offering(monkeypatch, "Warp9", *cards)
    devices = [offer.device for offer in plugins.offers(install("warp9"))]
    assert [(device.slot, device.pci) for device in devices] == [
        ("warp9-gpu:0", "0000:1b:00.0"),
        ("warp9-gpu:1", "0000:3b:00.0"),
        ("warp9-npu", None),
    ]
    setups = [backend.setup(device, "fp32", 1, {}) for device in devices]
    assert [setup.provider.plugin_device for setup in setups] == [first, second, npu]


def test_a_plugin_that_picks_its_own_card_claims_none(install, monkeypatch):
    offering(monkeypatch, "WebGpu", ("GPU", "0000:3b:00.0"), ("GPU", "0000:1b:00.0"))
    ((device, provider),) = plugins.offers(install("webgpu", "WebGpu"))
    assert (device.slot, device.pci, provider.hides_placement) == ("webgpu-gpu", None, True)


def test_openvinos_plugin_is_told_the_precision(install, monkeypatch):
    offering(monkeypatch, "OpenVINO", ("CPU", None), ("GPU", None), ("NPU", None))
    cpu, gpu, npu = plugins.offers(install("openvino", "OpenVINO"))
    for precision, element in (("fp32", "f32"), ("fp16", "f16")):
        ((key, value),) = backend.setup(gpu.device, precision, 1, {}).provider.options.items()
        hint = {"GPU": {"INFERENCE_PRECISION_HINT": element}}
        assert (key, json.loads(value)) == ("load_config", hint)
    assert (cpu.provider.precisions, npu.provider.precisions) == (("fp32",), ("fp16", "int8"))
    assert npu.provider.session_config == {"session.disable_cpu_ep_fallback": "1"}


def test_qnns_cpu_is_not_sent_to_a_real_npu(install, monkeypatch):
    monkeypatch.setattr(plugins.platform, "machine", lambda: "aarch64")
    offering(monkeypatch, "QNN", ("CPU", None), ("GPU", None), ("NPU", None))
    found = plugins.offers(install("qnn", "QNN"))
    assert [offer.provider.options.get("backend_type") for offer in found] == [None, None, "htp"]
