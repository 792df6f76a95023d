import sys

import pytest

from flopwatt import plugins
from flopwatt.core.runner.packages import clash, install_advice, repair_advice
from support.shell import Shell

POINT = plugins.registered(plugins.BACKENDS)["onnxruntime"]
REMEDY = "`pip uninstall onnxruntime onnxruntime-gpu`, then `pip install onnxruntime-gpu`"


def record(folder, name, package="onnxruntime"):
    """What pip leaves of a distribution that it has installed."""
    info = folder / f"{name.replace('-', '_')}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (info / "RECORD").write_text(f"{package}/__init__.py,sha256=x,1\n")


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path / "own"), str(tmp_path / "inherited")])
    return tmp_path / "own"


@pytest.mark.parametrize("build", ["gpu", "migraphx", "openvino", "directml"])
def test_no_advice_overwrites_an_accelerators_build(site, build):
    assert install_advice(POINT, "onnx") == "pip install onnx onnxruntime"
    name = f"onnxruntime-{build}"
    record(site, name)
    record(site, "onnxruntime-genai", "onnxruntime_genai")
    assert clash("onnxruntime") is None
    assert install_advice(POINT, "onnx") == "pip install onnx"
    assert install_advice(POINT, "onnxruntime") == f"pip install --force-reinstall --no-deps {name}"
    assert repair_advice(POINT) == f"Repair or reinstall onnx and {name}."
    record(site, "onnx", "onnx")
    assert install_advice(POINT, "flatbuffers") == f"pip install onnx {name}"


def test_the_plain_build_that_hides_another_is_noticed(site):
    record(site, "onnxruntime")
    record(site.parent / "inherited", "onnxruntime-gpu")
    assert "hides onnxruntime-gpu" in clash("onnxruntime")
    sys.path.reverse()
    assert clash("onnxruntime") is None


def test_a_clash_that_breaks_the_import_has_the_same_remedy(site):
    record(site, "onnxruntime")
    record(site, "onnxruntime-gpu")
    assert REMEDY in repair_advice(POINT)


def test_devices_notices_the_clash(tmp_path):
    shell = Shell(tmp_path)
    record(shell.site, "onnxruntime")
    record(shell.site, "onnxruntime-gpu")
    assert REMEDY in shell("devices --json").stdout
