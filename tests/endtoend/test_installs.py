"""Installs as users do, but from what is on this machine: no test may reach a package index."""

import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from flopwatt import read_run
from support.shell import ROOT

pytestmark = pytest.mark.brief

EXAMPLE = ROOT / "examples/plugin"


def pip(command, *arguments):
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--quiet"]
    line = [sys.executable, "-m", "pip", "--disable-pip-version-check", command, *offline]
    subprocess.run([*line, *arguments], check=True)


def test_a_package_adds_a_workload_a_backend_and_a_kernel(shell):
    pip("install", "--target", shell.site, EXAMPLE)
    assert "mlp" in shell("list").stdout
    shell("run mlp -p width=8 --rounds 1 --device cpu -o run.json")
    run = read_run(shell.folder / "run.json")
    assert [(r.backend, r.options) for r in run.results if r.ok] == [
        ("numpy", {}),
        ("torch", {}),
        ("torch", {"kernel": "by_hand"}),
        ("onnxruntime", {}),
        ("openvino", {}),
        ("jax", {}),
        ("einsum", {}),
    ]
    assert run.software["flopwatt-example"] == "1.0"


def test_a_workload_file_runs_with_no_packaging(shell):
    source = (EXAMPLE / "my_workload.py").read_text()
    assert len(source.splitlines()) < 25
    assert source in (ROOT / "docs/plugins.md").read_text()
    (shell.home / "my_workload.py").write_text(source)
    shell("run home/my_workload.py -p width=8 --rounds 1 --backend numpy -o run.json")
    run = read_run(shell.folder / "run.json")
    assert [(r.case, r.status) for r in run.results] == [("mlp(width=8)/fp32", "ok")]
    assert run.settings.selection.what == "~/my_workload.py"
    assert "already complete" in shell("run --resume run.json").stderr

    broken = "@mlp.kernel('numpy')\ndef broken(*_): return {}[0]\n"
    (shell.home / "my_workload.py").write_text(source + broken)
    assert "have changed" in shell("run --resume run.json", status=2).stderr
    shell("run home/my_workload.py -p width=8 --rounds 1 --backend numpy -o bad.json", status=1)
    reason = read_run(shell.folder / "bad.json").results[1].reason
    assert reason == f"KeyError: 0 (~/my_workload.py, line {len(source.splitlines()) + 2})"


def core_dependencies(name="flopwatt"):
    for requirement in map(Requirement, metadata.requires(name) or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            yield requirement.name
            yield from core_dependencies(requirement.name)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_core_alone_runs_outside_the_checkout(shell, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    home = shell.folder / "venv"
    venv.create(home, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": home}))
    if source == "wheel":
        pip("wheel", "--wheel-dir", shell.folder, ROOT)
        pip("install", "--target", site, *shell.folder.glob("*.whl"))
    else:
        pip("install", "--target", site, f"git+{ROOT.as_uri()}")
    assert all(path.name.startswith(("flopwatt", "bin")) for path in site.iterdir())
    for distribution in map(metadata.distribution, set(core_dependencies())):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            (site / top).symlink_to(distribution.locate_file(top))

    shell.python = home / "bin/python"
    shell("run -k conv2d --rounds 1 -o run.json")
    results = read_run(shell.folder / "run.json").results
    assert [(r.backend, r.status) for r in results] == [("numpy", "ok")]
    advice = shell("devices").stdout
    for packages in ("onnx onnxruntime", "ai-edge-litert", "gguf llama-cpp-python"):
        assert f"pip install {packages}" in advice
