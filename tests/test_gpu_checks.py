"""What runs the checks in ci/gpu. Their whole trial is too slow for here: see `make rehearse`."""

import importlib
import math
import sys
import tarfile
import time
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from flopwatt import Device
from flopwatt.schema.result import DeviceTime
from support.metered import metered

GPU = Path(__file__).parents[1] / "ci/gpu"
CARD = Device(slot="cuda:0", environment={"JAX_PLATFORMS": "cuda", "CUDA_VISIBLE_DEVICES": "GPU-1"})
HEAD = "import os, time\nfrom goals import *\n"


@pytest.fixture
def script(monkeypatch):
    """Imports a module of ci/gpu, whose short names must not outlive the test."""
    monkeypatch.setattr(sys, "path", [str(GPU), str(GPU.parent / "bench"), *sys.path])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    yield importlib.import_module
    for name in ("pairs", "polling_cost", *(file.stem for file in GPU.glob("*.py"))):
        sys.modules.pop(name, None)


@pytest.fixture
def check(script, tmp_path, monkeypatch):
    """Runs main.py on checks with these bodies. Gives its status and its summary."""
    main = script("main")
    monkeypatch.setattr(main, "HERE", tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(GPU))
    monkeypatch.setattr(main.internals, "find_devices", lambda *_: {"torch": CARD, "jax": CARD})

    def check(*arguments, **bodies):
        for name, body in bodies.items():
            (tmp_path / f"{name}.py").write_text(f"{HEAD}def main():\n {body}\nconclude(main)")
        monkeypatch.setattr(main, "CHECKS", [main.Check("1", n, n, ("jax",), 1) for n in bodies])
        status = main.main([*arguments, "--output", str(tmp_path / "kept")])
        with tarfile.open(tmp_path / "kept.tar.gz") as archive:
            return status, archive.extractfile("kept/summary.txt").read().decode()

    return check


def test_a_check_has_the_variables_of_its_device(check):
    seen = "os.environ['JAX_PLATFORMS'], os.environ['CUDA_VISIBLE_DEVICES']"
    assert check(one=f"holds('variables', ({seen}) == ('cuda', 'GPU-1'))")[0] == 0


def test_an_absent_figure_misses_its_goal_and_fails_no_trial(check):
    body = "at_most('gap', gap(None, 0), 0.05, 'no profiler')"
    status, summary = check(one=body)
    assert (status, check("--trial", one=body)[0]) == (1, 0)
    assert any(s.startswith("MISSED") and "no profiler" in s for s in summary.splitlines())


@pytest.mark.parametrize("body", ["1 / 0", "os._exit(0)", "with attempt('a'): 1 / 0"])
def test_a_check_that_breaks_fails_a_trial(check, body):
    status, summary = check("--trial", one=body)
    assert status == 1
    assert "BROKE" in summary


def test_a_hang_keeps_the_lines_before_it_and_the_checks_after_it(check, script, monkeypatch):
    monkeypatch.setattr(script("main"), "limit_s", lambda c, *_: 5 if c.name == "one" else 60)
    began = time.monotonic()
    status, summary = check(one="holds('before', True); time.sleep(300)", two="holds('after', 1)")
    assert (status, time.monotonic() - began < 100) == (1, True)
    assert summary.index("before") < summary.index("time limit") < summary.index("after")


@pytest.mark.parametrize("part", ["1", "2", "3", "4"])
def test_a_part_fits_in_eight_minutes_and_no_hang_takes_the_time_of_later_checks(script, part):
    main = script("main")
    checks, spent_s = main.chosen([part]), 0
    assert sum(check.seconds for check in checks if "onnxruntime" not in check.backends) <= 480
    for number, check in enumerate(checks, 1):
        allowed_s = main.limit_s(check, checks[number:], spent_s)
        assert allowed_s >= check.seconds
        spent_s += allowed_s
    assert spent_s == main.PART_LIMIT_S


def test_figures_are_read_or_their_absence_is_explained(script):
    runs = script("runs")
    whole = replace(metered(), device_time_s=DeviceTime(median=0.004))
    bare = replace(whole, device_time_s=None, device_time_reason="no profiler", energy=None)
    wrong = replace(bare, status="wrong", reason="zeros")
    assert (runs.device_s(whole), runs.joules(whole)) == (0.004, pytest.approx(0.5))
    assert runs.no_device_time(whole) == runs.no_energy(whole) == ""
    for result, reason in [(bare, "no profiler"), (wrong, "zeros"), (None, "no such result")]:
        assert math.isnan(runs.device_s(result)) and math.isnan(runs.joules(result))
        assert reason in runs.no_device_time(result)
        assert runs.no_energy(result)


def test_a_run_that_outlasts_its_check_is_stopped_and_read(script, tmp_path, monkeypatch, capsys):
    runs, context = script("runs"), script("context")
    given = context.Context(
        name="one",
        folder=str(tmp_path),
        trial=True,
        backends=("numpy",),
        device=Device(slot="cpu"),
        meter=None,
        deadline=time.time() + runs.SAVING_S + 5,
    )
    monkeypatch.setenv(context.VARIABLE, msgspec.json.encode(given).decode())
    made = runs.run("long", "gemm", "-p m=8 --rounds 1000 --no-energy")
    assert "time limit" in capsys.readouterr().out
    # A busy machine may not have begun the file yet.
    assert made is None or not made.complete


def test_a_trial_of_the_check_that_uses_most_internals(script, tmp_path):
    arguments = ["--trial", "--device", "cpu", "--output", str(tmp_path / "kept"), "load-torch"]
    assert script("main").main(arguments) == 0
    lines = (tmp_path / "kept/load-torch.txt").read_text().splitlines()
    assert not any("wrong" in line for line in lines)
    assert sum("eager: added" in line for line in lines) == 4
