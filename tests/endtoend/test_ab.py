import json
import os
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import psutil
import pytest

from flopwatt import read_run
from support.shell import Shell, is_gone, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses signals and links")

AB = "ab bench.py --backend numpy --threads 1 --format json"
BENCH = """
import flopwatt, mine

@flopwatt.benchmark
def nap(device):
    return mine.nap

@flopwatt.benchmark
def divide(device):
    return lambda: 1 / mine.DIVISOR
"""
MINE = "import time\nDIVISOR = {}\ndef nap():\n    time.sleep({})\n    return float(DIVISOR)\n"
DYING = """
import os, time, traceback, flopwatt

@flopwatt.benchmark
def dies(device):
    def call():
        frames = (frame for frame, _ in traceback.walk_stack(None))
        if "DIE" in os.environ and any(f.f_code.co_name == "time_slice" for f in frames):
            os._exit(7)
    return call

@flopwatt.benchmark
def lives(device):
    return lambda: time.sleep(0.005)
"""


def git(folder, line):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *line.split()]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout


def test_the_working_tree_meets_a_ref_that_lacks_the_file(tmp_path):
    shell = Shell(tmp_path)
    module = tmp_path / "src/mine/__init__.py"
    module.parent.mkdir(parents=True)
    module.write_text(MINE.format(1, 0.001))
    for line in ("init", "add src", "commit -m first"):
        git(tmp_path, line)
    module.write_text(MINE.format(0, 0.05))
    (tmp_path / "bench.py").write_text(BENCH)
    # As an editable install does.
    shell.env["PYTHONPATH"] += f"{os.pathsep}{tmp_path / 'src'}"
    index = (tmp_path / ".git/index").read_bytes()

    done = shell(f"{AB} --base-ref HEAD --budget 0.1 --new-env TOKEN=hunter2", status=1)

    broken, slow = json.loads(done.stdout)["rows"]
    assert (broken["verdict"], slow["verdict"]) == ("broken", "inconclusive")
    assert "the outputs differ" in done.stdout and "twice as slow" in done.stdout
    assert (tmp_path / ".git/index").read_bytes() == index
    files = list((tmp_path / "results").iterdir())
    assert len(files) == 2
    for file in files:
        assert file.name in done.stderr and "hunter2" not in file.read_text() + done.stdout
        assert [r.pair for r in read_run(file).results[0].rounds] == [1]


def test_another_environment_gets_flopwatt_and_nothing_else_of_ours(tmp_path):
    shell = Shell(tmp_path)
    venv.create(tmp_path / "other", symlinks=True)
    (tmp_path / "bench.py").write_text(
        "import flopwatt, importlib.util as u\n@flopwatt.benchmark\n"
        "def look(device):\n    return lambda: [1.0] * (1 + bool(u.find_spec('pytest')))\n"
    )
    assert "pip install" in shell(f"{AB} --base-python other", status=2).stderr
    site = next((tmp_path / "other").glob("lib/*/site-packages"))
    for name in ("msgspec", "numpy", "ml_dtypes", "psutil", "threadpoolctl", "scipy"):
        for entry in Path(sysconfig.get_path("purelib")).glob(f"{name}*"):
            (site / entry.name).symlink_to(entry)
    with shell.start(f"{AB} --base-python other --budget 0.1") as process:
        out, err = process.communicate(timeout=120)
    assert "the outputs differ in shape" in out, err


@pytest.mark.parametrize("stop", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_a_frozen_worker_ends_with_the_parent(tmp_path, stop):
    shell = Shell(tmp_path)
    with shell.start("ab gemm -p m=8 -p n=8 -p k=8 --precision fp32 --backend numpy") as process:
        children = []

        def frozen():
            children[:] = psutil.Process(process.pid).children(recursive=True)
            try:
                return any(child.status() == psutil.STATUS_STOPPED for child in children)
            except psutil.NoSuchProcess:
                return False

        try:
            wait_until(frozen)
        finally:
            process.send_signal(stop)
        process.communicate(timeout=60)
    wait_until(lambda: all(map(is_gone, children)))
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    assert [read_run(f).complete for f in tmp_path.glob("results/*.json")] == [False, False]


def test_a_worker_that_dies_in_mid_slice_breaks_only_its_own_case(tmp_path):
    (tmp_path / "bench.py").write_text(DYING)
    line = "ab bench.py --backend numpy --threads 1 --budget 0.1 --new-env DIE=1"
    out = " ".join(Shell(tmp_path)(line, status=1).stdout.split())
    assert out.startswith("FAIL: 1 broken, 1 inconclusive")
    assert "NEW is crashed: the worker exited with status 7" in out
    assert "about 3 pairs would decide" in out
    (new,) = (tmp_path / "results").glob("*-new.json")
    found = [(r.status, r.latency_s is None) for r in read_run(new).results]
    assert found == [("crashed", True), ("ok", False)]


STATEFUL = """
import itertools, os, flopwatt

@flopwatt.benchmark
def drifts(device):
    # The first call finds the runtime, and the second is the verified one.
    calls = itertools.count(1)
    return lambda: 1.0 + (next(calls) > 2 and "DRIFT" in os.environ)
"""


def test_the_sides_are_compared_by_the_outputs_of_the_verified_call(tmp_path):
    (tmp_path / "bench.py").write_text(STATEFUL)
    done = Shell(tmp_path)(f"{AB} --budget 0.1 --new-env DRIFT=1 --threshold 1000%")
    assert "drifts" in done.stdout and "the outputs differ" not in done.stdout
