"""The fixture in a user's project, under the real pytest and pytest-benchmark."""

import json
import subprocess
import sys

import psutil
import pytest

from flopwatt.schema.cautions import Caution
from flopwatt.schema.pytest_benchmark import session_run

TIMED = """
import psutil, pytest

def add(a, b, function):
    return a + b + function

def note_children():
    with open("children", "a") as file:
        for child in psutil.Process().children():
            print(child.pid, file=file)

@pytest.mark.benchmark(group="sums", min_rounds=7, max_time=1e-6)
@pytest.mark.parametrize("a", [1, 2])
def test_sum(flopwatt, a):
    assert flopwatt(add, a, 10, function=100) == a + 110
    note_children()

def test_plain():
    pass
"""


def run_pytest(shell, source, *flags, status=0):
    (shell.folder / "test_user.py").write_text(source)
    shell.env["FLOPWATT_SYSFS"] = str(shell.folder / "sys")
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:hypothesispytest", *flags]
    done = subprocess.run(
        command, cwd=shell.folder, env=shell.env, text=True, capture_output=True, timeout=120
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def recorded(shell):
    return json.loads((shell.folder / "out.json").read_text())["benchmarks"]


def test_calls_reach_the_table_and_the_json_with_energy_from_one_poller(shell):
    shell.register("sensors", steady="support.planted_sensors:steady")
    shell.env["PLANTED_FAULT"] = str(shell.folder / "never")
    out = run_pytest(shell, TIMED, "--benchmark-only", "--benchmark-json=out.json")
    assert "2 passed, 1 skipped" in out and "benchmark 'sums': 2 tests" in out
    first, second = recorded(shell)
    assert (first["params"], second["params"]) == ({"a": 1}, {"a": 2})
    assert (first["group"], first["stats"]["rounds"]) == ("sums", 7)
    for info in (first["extra_info"], second["extra_info"]):
        assert info["watts"] == pytest.approx(30)
        assert 0 < info["joules_per_call"] < info["watts"]
        assert (info["energy_sensor"], info["energy_scope"]) == ("steady", "package")
        assert (info["device"], info["energy_reason"]) == ("cpu", None)
    one, two = (shell.folder / "children").read_text().split()
    assert one == two and not psutil.pid_exists(int(one))


WAITING = """
import jax, psutil

def test_product(flopwatt):
    x = jax.numpy.ones((500, 500))
    product, outputs, ready = jax.jit(lambda x: x @ x @ x), [], []

    def call():
        ready.extend(each.is_ready() for each in outputs)
        outputs[:] = [product(x)]
        return {"y": outputs[0]}

    assert flopwatt(call)["y"][0, 0] == 250_000
    assert len(ready) > 5 and all(ready[2:])
    assert not psutil.Process().children()
"""


def test_each_call_is_waited_for_and_no_sensor_gives_a_reason(shell):
    run_pytest(shell, WAITING, "--benchmark-json=out.json", "--benchmark-max-time=0.01")
    (only,) = recorded(shell)
    info = only["extra_info"]
    assert (info["joules_per_call"], info["watts"]) == (None, None)
    assert info["energy_reason"].startswith("no power sensor for this CPU")


SORTING = """
def test_in_place(flopwatt):
    flopwatt(list.sort, [2, 3, 1])

def test_copy(flopwatt):
    flopwatt(sorted, [2, 3, 1])
"""


FAILING = """
def test_wrong(benchmark):
    assert benchmark(int) == 1
"""
LOADED = '''
import itertools
from flopwatt.core.measure import surroundings

def machine(others):
    """Each look at the machine is a second later, with `others` cores kept busy meanwhile."""
    seconds = itertools.count()
    def usage(**_):
        now = next(seconds)
        return surroundings.Usage(wall_s=now, busy_s=now * (1 + others), own_s=now, cores=2)
    return usage

def test_busy(flopwatt, monkeypatch):
    monkeypatch.setattr(surroundings, "usage", machine(1))
    flopwatt(int)

def test_quiet(flopwatt, monkeypatch):
    monkeypatch.setattr(surroundings, "usage", machine(0.1))
    flopwatt(int)
'''


def test_changed_arguments_other_load_and_failures_are_named_and_kept(shell):
    flags = ("--benchmark-json=out.json", "--benchmark-max-time=0.01")
    out = run_pytest(shell, SORTING + LOADED + FAILING, *flags, status=1)
    assert out.count("the call changes data") == out.count("test_in_place: the call changes") == 1
    assert out.count("test_busy: other processes were") == 1 and "test_quiet: " not in out
    run = session_run(json.loads((shell.folder / "out.json").read_text()), "out.json")
    in_place, copy, busy, quiet, wrong = run.results
    assert [Caution.CHANGED_ARGUMENT in r.warnings for r in (in_place, copy)] == [True, False]
    assert (busy.warnings, quiet.warnings) == ((Caution.OTHER_LOAD,), ())
    assert (quiet.status, wrong.status, wrong.latency_s) == ("ok", "wrong", None)


UNTIMED = """
import sys

def test_once(flopwatt):
    calls = []
    assert flopwatt(lambda: calls.append(1) or "result") == "result"
    assert calls == [1]

def test_light():
    assert "flopwatt.pytest_plugin" in sys.modules
    assert not {"numpy", "msgspec", "rich", "typer", "flopwatt.schema"} & set(sys.modules)
"""


@pytest.mark.parametrize(
    ("flag", "summary"),
    [("--benchmark-disable", "2 passed"), ("--benchmark-skip", "1 passed, 1 skipped")],
)
def test_nothing_is_timed_or_imported_when_benchmarks_are_off(shell, flag, summary):
    assert summary in run_pytest(shell, UNTIMED, flag)


def test_without_pytest_benchmark_only_its_users_fail_and_learn_what_to_install(shell):
    out = run_pytest(shell, UNTIMED, "-p", "no:benchmark", status=1)
    assert "1 passed, 1 error" in out and "pip install pytest-benchmark" in out
