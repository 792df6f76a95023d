import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from flopwatt import read_run
from flopwatt.commands.sources import load_leniently
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Ran
from flopwatt.series.revisions import revision_of
from support.records import CASE, bare
from support.saved import measured, saved


def python(*arguments):
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout + done.stderr


def session(name, second=0, cpu="Chip", commit=None, extra=None, **medians):
    content = {
        "commit_info": commit and {"id": commit * 40, "branch": "main", "dirty": commit == "d"},
        "machine_info": {"node": "n", "cpu": {"brand_raw": cpu, "count": 2}},
        "datetime": f"2026-12-25T10:30:{second:02}",
        "benchmarks": [
            {"fullname": k, "stats": {"median": v}, "extra_info": extra} for k, v in medians.items()
        ],
    }
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(json.dumps(content))
    return name


def test_an_export_loads_in_pytest_benchmark_and_reads_back(cli):
    emulated = measured(0.007, rounds=1, backend="jax", ran=Ran(emulated=True))
    run = saved("run.json", measured(), emulated, bare("numpy", "unsupported"))
    status, _, err = cli("export", run, "--format", "pytest-benchmark", "-o", "out.json")
    assert (status, "Left out 1 result" in err, "Wrote 2 results" in err) == (0, True, True)
    status, out = python("pytest_benchmark", "compare", "out.json", "--columns=median,ops")
    assert status == 0, out
    for said in (f"{CASE}[torch:cpu]", "[jax:cpu] (emulated)", "5.0000", "7.0000"):
        assert said in out
    assert [row["ratio"] for row in cli.json("diff", run, "out.json")[1]["rows"]] == [
        pytest.approx(1, abs=0.001)
    ] * 2


def test_an_export_is_a_baseline_for_pytest_and_its_files_are_read(cli):
    Path("pytest.ini").touch()
    Path("test_a.py").write_text("def test_a(benchmark):\n    benchmark.pedantic(sum, [range(99)])")
    session("fast/a.json", **{"test_a.py::test_a": 1e-12})
    assert cli("export", "fast", "--format", "pytest-benchmark", "-o", "base.json")[0] == 0
    flags = ["--benchmark-compare=base.json", "--benchmark-compare-fail=median:5%"]
    status, out = python("pytest", "-p", "pytest_benchmark.plugin", "--benchmark-autosave", *flags)
    assert status != 0
    assert "Performance has regressed" in out, out
    status, report = cli.json("diff", "base.json", ".benchmarks")
    assert (status, [row["case"] for row in report["rows"]]) == (1, ["test_a.py::test_a"])


def test_each_file_is_one_round(cli):
    for n in range(5):
        session(f"base/{n}.json", n, a=1 + n / 1000, b=1 + n / 1000)
        session(f"new/Linux-CPython-3.12-64bit/{n}.json", 9 + n, a=1.5 + n / 1000, b=1 + n / 1000)
    shutil.copy("base/0.json", "base/copy.json")
    assert len(cli.json("show", "base")[1][0]["results"][0]["rounds"]) == 5
    assert [row["verdict"] for row in cli.json("diff", "base", "new")[1]["rows"]] == [
        "slower",
        "same",
    ]
    assert cli.json("diff", "base/0.json", "base/1.json")[1]["verdict"] == "inconclusive"
    assert cli("diff", "base", "base")[0] == 2
    session("base/9.json", 8, a=1)
    assert "files lack 1 case, such as b" in cli("diff", "base", "new")[1]


def test_a_test_that_some_of_new_s_files_lack_fails(cli):
    for n in range(5):
        session(f"base/{n}.json", n, a=1 + n / 1000, b=1 + n / 1000)
        session(f"new/{n}.json", 9 + n, a=1 + n / 1000, **({} if n else {"b": 1}))
    status, report = cli.json("diff", "base", "new")
    row = report["rows"][0]
    assert (status, row["case"], row["verdict"]) == (1, "b", "missing")
    assert "in 1 of 5 files" in row["notes"][0]
    assert cli("diff", "base", "new", "--allow-missing")[0] == 0


@pytest.mark.parametrize("median", [None, -1, float("nan"), float("inf"), "1"])
def test_a_damaged_file_is_refused(cli, median):
    status, _, err = cli("compare", session("a.json", a=median))
    assert status == 2
    assert "not a valid pytest-benchmark file" in err


def test_folders_that_are_not_one_run_are_refused(cli):
    session("mixed/a.json", a=1)
    session("mixed/b.json", cpu="Other", a=1)
    session("two/Linux-CPython-3.12-64bit/a.json", a=1)
    session("two/Linux-CPython-3.13-64bit/a.json", a=1)
    session("cut/a.json", a=1)
    Path("cut/b.json").write_text('{"machine_info": {')
    for folder, said in {"mixed": "hardware", "two": "2 platforms", "cut": "truncated"}.items():
        status, _, err = cli("compare", folder)
        assert (status, said in err) == (2, True)


def test_no_file_of_a_folder_is_dropped_without_a_word(cli):
    for n in range(3):
        last = Path(session(f"runs/{n}.json", n, a=1))
    whole = last.read_text()
    last.write_text(whole, encoding="utf-16")
    assert len(cli.json("show", "runs")[1][0]["results"][0]["rounds"]) == 3
    for text, expected in {"{}": 0, whole.replace("benchmarks", "b"): 2, whole[:40]: 2}.items():
        last.write_text(text)
        status, _, err = cli("show", "runs")
        assert (status, "2.json" in err) == (expected, True)
    (run,), (problem,) = load_leniently(["runs"])
    assert len(run.results[0].rounds) == 2 and "2.json is truncated" in problem


def test_publish_names_a_file_that_it_leaves_among_run_files(cli):
    session("mixed/pytest.json", a=1.0)
    saved("mixed/run.json", measured())
    status, _, err = cli("publish", "mixed", "store")
    assert (status, err.count("Skipped"), "pytest.json is among run files" in err) == (0, 1, True)


def test_a_test_that_failed_in_any_file_is_wrong(cli):
    session("base/1.json", a=1.0)
    session("new/1.json", 1, extra={"flopwatt_failed": True}, a=0.1)
    session("new/2.json", 2, a=0.1)
    status, found = cli.json("diff", "base", "new")[:2]
    assert (status, [row["verdict"] for row in found["rows"]]) == (1, ["broken"])


def test_the_fixtures_energy_is_read(cli):
    for side, joules in (("base", 1.0), ("new", 2.0)):
        for n in range(5):
            file = Path(session(f"{side}/{n}.json", n, a=1))
            content = json.loads(file.read_text())
            read = {"joules_per_call": joules + n / 1000, "watts": 9, "energy_sensor": "nvml"}
            content["benchmarks"][0]["extra_info"] = {**read, "energy_scope": "device"}
            file.write_text(json.dumps(content))
    (row,) = cli.json("diff", "base", "new", "--metric", "energy")[1]["rows"]
    assert (row["verdict"], row["ratio"]) == ("slower", pytest.approx(2, abs=0.01))
    means = cli.json("compare", "new", "--metric", "energy")[1]["geometric_means"]
    assert means == [1]


def stored():
    return sorted(map(read_run, Path("store").rglob("*.json")), key=lambda run: run.started)


def test_a_folder_is_published_once_as_one_run_and_is_then_a_baseline(cli):
    for n in range(5):
        session(f"base/{n}.json", n, commit="a", a=1 + n / 1000)
        session(f"new/{n}.json", 9 + n, commit="b", a=1.5 + n / 1000)
    assert cli("publish", "base", "store")[0] == 0
    status, _, err = cli("publish", "base", "store")
    assert (status, "already published" in err) == (0, True)
    (run,) = stored()
    assert (run.git.commit, run.git.branch, len(run.results[0].rounds)) == ("a" * 40, "main", 5)
    assert cli("publish", "new", "store")[0] == 0
    status, report = cli.json("diff", "store", "new")
    assert (status, report["rows"][0]["ratio"]) == (1, pytest.approx(1.5, abs=0.01))
    assert cli("report", "store", "-o", "page.html")[0] == 0
    # A run of other files is another run, even if its newest file is the same.
    assert cli("publish", "new/4.json", "store")[0] == 0 and len(stored()) == 3


def test_each_commit_of_a_folder_is_published_as_its_own_run(cli, monkeypatch):
    for n, commit in enumerate("aad"):
        session(f"saved/Linux-CPython-3.12-64bit/{n}.json", n, commit=commit, a=1)
    monkeypatch.setenv("FLOPWATT_STORE", "store")
    assert cli("publish", session("one.json", 5, a=1), "saved")[0] == 0
    assert [(revision_of(run), len(run.results[0].rounds)) for run in stored()] == [
        ("a" * 10, 2),
        ("d" * 10 + "-dirty", 1),
        (None, 1),
    ]


def test_nothing_private_and_nothing_empty_is_published(cli, monkeypatch):
    monkeypatch.setenv("HOME", "/home/alice")
    monkeypatch.setenv("LOGNAME", "alice")
    names = {"tests/test_a.py::test_a[/home/alice/x-/scratch/alice/y]": 1}
    assert cli("publish", session("a.json", extra={"user": "alice"}, **names), "store")[0] == 0
    status, _, err = cli("publish", session("empty.json"), "store")
    assert (status, "holds no benchmark" in err) == (2, True)
    (file,) = Path("store").rglob("*.json")
    assert "alice" not in file.read_text()
    assert stored()[0].results[0].case == "tests/test_a.py::test_a[~/x-/scratch/$USER/y]"


@pytest.mark.parametrize("key", ["flopwatt_warnings", "energy_warnings"])
def test_a_warning_of_any_round_follows_the_figure(cli, key):
    for n in range(3):
        session(f"base/{n}.json", n, a=1)
        session(f"new/{n}.json", 9 + n, extra={key: [Caution.OTHER_LOAD] * (n == 0)}, a=1)
    assert cli("publish", "new", "store")[0] == 0
    assert stored()[0].results[0].warnings == (Caution.OTHER_LOAD,)
