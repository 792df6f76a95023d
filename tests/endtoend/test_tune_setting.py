"""`tune --setting`, with commands that only write a file, and a meter that reads it."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from flopwatt import read_run
from support.commands import Commands

pytestmark = pytest.mark.brief

TUNE = "tune softmax -p rows=64 -p width=64 --backend numpy --threads 1 --instances 1"
APPLY = """sh -c 'echo "$1" >> log' s3cret {}"""
UNDO = "sh -c 'echo undo >> log' s3cret"
# The planted best is neither an end of the ladder nor the default, and beats any noise in timing.
METER = """
import pathlib, time
watts = {"300": 600, "500": 10, "700": 900}
while True:
    value = ["", *pathlib.Path("log").read_text().split()][-1]
    print(watts.get(value, 5), flush=True)
    time.sleep(0.025)
"""


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "log").touch()
    return lambda: file.read_text().split()


@pytest.fixture
def flopwatt(capsys):
    return Commands(capsys)


def arguments(*more, apply=APPLY):
    setting = ["--setting", "watts=300,500,700", "--apply", apply, "--undo", UNDO]
    return [*TUNE.split(), *setting, "--budget", "600", "-o", "run.json", *more]


def test_energy_finds_the_planted_best_and_undoes(flopwatt, log, tmp_path, monkeypatch):
    monkeypatch.setattr("flopwatt.features.tune.search.loop._MOST_ROUNDS", 2)
    monkeypatch.setattr("flopwatt.analysis.watts._SHORTEST_WINDOW_S", 0.2)
    (tmp_path / "meter.py").write_text(METER)
    meter = f"{sys.executable} meter.py"
    status, out, err = flopwatt(*arguments("--by", "energy", "--meter", meter, "--format", "json"))
    assert status == 0, err
    assert json.loads(out)["best"]["options"] == {"watts": "500"}
    run = read_run("run.json")
    assert run.tuning.defaults.options == {"watts": "700"}
    watts = {result.options["watts"]: result.tune.figures.watts for result in run.results}
    assert watts == pytest.approx({"300": 600, "500": 10, "700": 900})
    assert log().index("undo") == len(log()) - 1
    assert "s3cret" not in (tmp_path / "run.json").read_text()


def test_a_dry_run_runs_neither_command(flopwatt, log):
    status, _, err = flopwatt(*arguments("--dry-run"))
    assert (status, log()) == (0, [])
    assert "The defaults are measured at watts=700" in err


def test_a_failed_command_stops_the_search_and_keeps_its_trials(flopwatt, log, tmp_path):
    second_fails = """sh -c 'echo "$0" >&2; test ! -s log && echo "$1" >> log' s3cret {}"""
    status, _, err = flopwatt(*arguments(apply=second_fails))
    assert status == 1 and "s3cret" in err and "run.json" in err
    [result] = read_run("run.json").results
    assert result.ok and log() == [result.options["watts"], "undo"]
    assert "s3cret" not in (tmp_path / "run.json").read_text()


def test_an_exception_undoes(flopwatt, log, monkeypatch):
    monkeypatch.setattr(
        "flopwatt.features.tune.machine.pool.Pool.instances", lambda *_, **__: 1 / 0
    )
    with pytest.raises(ZeroDivisionError):
        flopwatt(*arguments())
    assert log()[1:] == ["undo"]


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_signal_undoes(log, stop, status):
    command = [sys.executable, "-m", "flopwatt", *arguments()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, process_group=0) as tune:
        while not log():
            assert tune.poll() is None, tune.stderr.read()
            time.sleep(0.01)
        os.killpg(tune.pid, stop)
        # The guardian holds this pipe until it has undone.
        tune.communicate(timeout=60)
    assert tune.returncode == status
    assert log().index("undo") == len(log()) - 1
