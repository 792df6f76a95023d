import os
import subprocess
import sys

import pytest

from flopwatt.backends.base import CPU, Device
from flopwatt.core.plan.records import BackendReport
from flopwatt.core.plan.targets import backends_to_probe, choose_targets
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection
from support.vendor_packages import install_entry_point

NO_JAX = BackendReport(name="jax", problem="not installed", remedy="pip install jax")
REPORTS = [
    BackendReport(name="numpy", devices=(CPU,)),
    BackendReport(name="torch", devices=(CPU, Device(slot="cuda:0"), Device(slot="cuda:1"))),
    NO_JAX,
]


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({}, ["numpy", "torch", "onnxruntime", "openvino", "jax"]),
        ({"backends": ("JAX", "numpy", "jax")}, ["numpy", "jax"]),
        ({"devices": ("CUDA:1",)}, ["torch", "onnxruntime", "jax"]),
        ({"devices": ("npu", "tpu")}, ["onnxruntime", "openvino", "jax"]),
        ({"devices": ("abacus",)}, ["onnxruntime"]),
    ],
)
def test_backends_to_probe(selection, expected):
    # Any device is possible on these two, and only their files keep them in a run.
    names = backends_to_probe(Selection(**selection))
    assert [name for name in names if name not in ("litert", "llamacpp")] == expected


def test_what_cannot_exist_is_refused_before_probing():
    with pytest.raises(UserError, match="Did you mean 'torch'"):
        backends_to_probe(Selection(backends=("pytorch",)))
    with pytest.raises(UserError, match="no device 'cuda' for numpy"):
        backends_to_probe(Selection(backends=("numpy",), devices=("cpu", "cuda")))


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({}, ["numpy:cpu", "torch:cpu", "torch:cuda:0", "torch:cuda:1"]),
        ({"devices": ("Cuda", "cuda:1")}, ["torch:cuda:0", "torch:cuda:1"]),
        ({"backends": ("Torch",), "devices": ("cuda:1", "cpu")}, ["torch:cpu", "torch:cuda:1"]),
    ],
)
def test_choose_targets(selection, expected):
    assert [t.name for t in choose_targets(Selection(**selection), REPORTS)] == expected


@pytest.mark.parametrize(
    ("selection", "reports", "expected"),
    [
        ({"backends": ("numpy", "jax")}, REPORTS, "pip install jax"),
        ({"devices": ("cpu", "tpu")}, REPORTS, "pip install jax"),
        ({"devices": ("cuda:2",)}, REPORTS, "cpu, cuda:0, cuda:1"),
        ({}, [NO_JAX], "pip install jax"),
    ],
)
def test_what_is_absent_is_an_error_with_a_remedy(selection, reports, expected):
    with pytest.raises(UserError) as caught:
        choose_targets(Selection(**selection), reports)
    assert expected in caught.value.remedy


def test_the_parents_half_of_planning_loads_no_numpy():
    code = (
        "import sys, flopwatt.core.plan.matrix, flopwatt.core.plan.estimate\n"
        "import flopwatt.core.runner.machine\n"
        "from flopwatt.core.plan.targets import Selection, backends_to_probe\n"
        "backends_to_probe(Selection())\n"
        "for name in flopwatt.plugins.registered('flopwatt.forms'):\n"
        "    flopwatt.core.plan.matrix.load_form(name)\n"
        "sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("group", "backend"), [("torch.backends", "torch"), ("jax_plugins", "jax")]
)
def test_a_runtime_with_a_plugin_may_have_any_device(tmp_path, monkeypatch, group, backend):
    selection = Selection(backends=("torch", "jax"), devices=("hpu",))
    with pytest.raises(UserError, match="no device 'hpu'"):
        backends_to_probe(selection)
    install_entry_point(tmp_path, group, "never_loaded")
    monkeypatch.syspath_prepend(tmp_path)
    assert backends_to_probe(selection) == [backend]


def test_a_pjrt_library_may_have_any_device_unless_it_is_jaxs_own(monkeypatch):
    selection = Selection(backends=("jax",), devices=("neuron",))
    monkeypatch.setenv("PJRT_NAMES_AND_LIBRARY_PATHS", f"cuda{os.pathsep}a.so")
    with pytest.raises(UserError, match="no device 'neuron'"):
        backends_to_probe(selection)
    monkeypatch.setenv("PJRT_NAMES_AND_LIBRARY_PATHS", f"neuron{os.pathsep}a.so")
    assert backends_to_probe(selection) == ["jax"]


@pytest.mark.parametrize("asked", ["npu", "npu:0", "plugin-npu", "plugin-npu:0"])
def test_a_plugins_device_answers_to_its_vendors_name_too(asked):
    reports = [BackendReport(name="torch", devices=(CPU, Device(slot="plugin-npu:0")))]
    (target,) = choose_targets(Selection(devices=(asked,)), reports)
    assert target.name == "torch:plugin-npu:0"
