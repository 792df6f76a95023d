"""`ab` on a user's tests, under the real pytest and pytest-benchmark."""

import json
import subprocess
import sys
from importlib.util import module_from_spec
from pathlib import Path

import pytest

from flopwatt import UserError
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.held import Prepare
from flopwatt.core.runner.request import Request
from flopwatt.core.runner.turns import FinishSlices, TimeSlice
from flopwatt.core.workers.worker import Launcher, WorkerFailed
from flopwatt.features.ab.pytest_plan import plan_tests
from flopwatt.forms.pytest import form
from flopwatt.forms.pytest.form import TARGET, CollectTests, names_tests
from flopwatt.forms.pytest.sessions import SeedTorch
from flopwatt.schema.run import Selection

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses signals")

# Other plugins only take time to load.
PLUGINS = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTEST_PLUGINS": "pytest_benchmark.plugin,flopwatt.pytest_plugin,xdist.plugin",
}
INI = "[pytest]\naddopts = -n 2 --benchmark-disable --benchmark-autosave\nfilterwarnings = error\n"
CONFTEST = """
import pathlib, pytest

@pytest.fixture(scope="session")
def opened():
    pathlib.Path("open").touch()
    yield
    pathlib.Path("open").unlink()
"""
KINDS = """
import contextvars, os, pytest
inside = contextvars.ContextVar("inside")

@pytest.mark.parametrize("n", [1, "a b::c"])
def test_context(flopwatt, opened, n):
    inside.set(n)
    assert flopwatt(lambda: (inside.get(), os.stat("open")))[0] == n

class TestGroup:
    def test_pedantic(self, benchmark):
        made = []
        def setup():
            made.append([1])
            return (made[-1],), {}
        assert benchmark.pedantic(list.pop, setup=setup, teardown=made.remove, rounds=3) == 1
        assert not made and benchmark.stats.stats.min > 0

def test_wrong(benchmark):
    assert benchmark(int) == 1

def test_skipped(benchmark):
    pytest.skip("no card")

@pytest.mark.xfail
def test_expected(benchmark):
    assert benchmark(int) == 1

def test_unused(benchmark):
    benchmark.skipped = True
    benchmark._cleanup = lambda: None

def test_lacking(benchmark, absent):
    pass

def test_plain():
    pass

assert any("SeedTorch" in repr(finder) for finder in __import__("sys").meta_path)

def test_tires(benchmark, opened):
    benchmark(list(range(20)).pop)
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_each_kind_of_test_gets_its_outcome_and_its_teardown(tmp_path):
    write(tmp_path, {"pytest.ini": INI, "t/conftest.py": CONFTEST, "t/test_a.py": KINDS})
    with Launcher(variables=PLUGINS, folder=tmp_path).start(1) as worker:

        def collect(what, keyword=None):
            return worker.ask(CollectTests(what, keyword), 120)

        def measure(case):
            outcome = worker.ask(Prepare(Item(case=case, target=TARGET), b""), 120)
            if outcome.status == "ok":
                assert worker.ask(TimeSlice(), 120) > 0
                outcome = worker.ask(FinishSlices(), 120)
            assert (outcome.round is not None) == (outcome.status == "ok")
            assert not (tmp_path / "open").exists() and not outcome.warnings
            return outcome.status, outcome.reason

        chosen = collect("t", "context and not 1")
        assert (len(chosen.cases), chosen.deselected) == (1, 8)
        assert len(collect("t/test_a.py::TestGroup").cases) == 1
        assert not collect("t/test_a.py::test_absent").cases
        found = collect("t")
        *cases, tires = found.cases
        seen = {case.id.removeprefix("t/test_a.py::"): measure(case) for case in cases}
        with pytest.raises(WorkerFailed, match="pop from empty list"):
            measure(tires)
    assert found.others == 1
    assert seen.pop("test_lacking") == (
        "error",
        "the test failed in its setup: fixture 'absent' not found",
    )
    assert seen == {
        "test_context[1]": ("ok", None),
        "test_context[a b::c]": ("ok", None),
        "TestGroup::test_pedantic": ("ok", None),
        "test_wrong": ("wrong", "the test failed: assert 0 == 1 (test_a.py, line 20)"),
        "test_skipped": ("skipped", "no card"),
        "test_expected": ("skipped", "it is expected to fail"),
        "test_unused": ("skipped", "the test does not call its fixture"),
    }
    assert {path.name for path in tmp_path.iterdir()} == {"pytest.ini", "t"}


TESTS = """
import mine, pytest

@pytest.mark.parametrize("path", [mine.__file__])
def test_nap(benchmark, path):
    benchmark(mine.nap)

def test_answer(flopwatt):
    assert flopwatt(mine.nap) == 1

def test_always_fails(benchmark):
    assert False

@pytest.mark.skipif(mine.ANSWER != 1, reason="later")
def test_dropped(benchmark):
    benchmark(mine.nap)
"""
MINE = "import time\nANSWER = {}\ndef nap():\n    time.sleep({})\n    return ANSWER\n"


def test_a_folder_of_tests_meets_a_ref(shell):
    write(shell.folder, {"src/mine/__init__.py": MINE.format(1, 0.001), "t/test_a.py": TESTS})
    added = "open('untracked').close()\ndef test_added(benchmark):\n    benchmark(int)\n"
    write(shell.folder, {"t/test_b.py": added, "untracked": ""})
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for line in ("init", "add src t", "commit -m first"):
        subprocess.run([*git, *line.split()], cwd=shell.folder, check=True, capture_output=True)
    write(shell.folder, {"src/mine/__init__.py": MINE.format(2, 0.03)})
    shell.env |= PLUGINS

    done = shell("ab t --base-ref HEAD --budget 0.1 --format json", status=1)

    rows = {row["case"].partition("::")[2]: row for row in json.loads(done.stdout)["rows"]}
    assert {name: (row["verdict"], row["fails"]) for name, row in rows.items()} == {
        "test_nap[src/mine/__init__.py]": ("inconclusive", True),
        "test_answer": ("broken", True),
        "test_always_fails": ("broken", True),
        "test_dropped": ("missing", True),
        "test_added": ("new", False),
    }
    nap = rows["test_nap[src/mine/__init__.py]"]
    assert nap["case"].startswith("t/test_a.py::") and nap["backend"] == "pytest"
    assert nap["ratio"] > 2 and nap["outputs_differ"]
    assert any("BASE cannot collect t/test_b.py" in n for n in json.loads(done.stdout)["notes"])
    assert "assert 2 == 1" in rows["test_answer"]["notes"][0]


@pytest.mark.parametrize(
    ("what", "text", "wanted"),
    [
        ("test_a.py", "def test_a(): pass", True),
        ("perf.py", "@pytest.mark.benchmark\ndef test_a(\n    x, flopwatt): pass", True),
        ("perf.py::test_a", "", True),
        ("test_a.py", "@flopwatt.benchmark\ndef a(device): pass", False),
        ("test_a.py", "@gemm.kernel('torch')\ndef a(x): pass", False),
        ("bench.py", "def a(device): pass", False),
        ("tests", "", True),
        ("gemm", "", False),
    ],
)
def test_tests_are_told_from_workloads(tmp_path, monkeypatch, what, text, wanted):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {what.partition("::")[0] if ".py" in what else f"{what}/a.py": text})
    assert names_tests(what) == wanted


def test_pytorch_is_seeded_when_a_test_imports_it(tmp_path, monkeypatch):
    # Importing the real one afresh would take seconds.
    write(tmp_path, {"torch.py": "seeds = []\nmanual_seed = seeds.append\n"})
    monkeypatch.syspath_prepend(tmp_path)
    spec = SeedTorch.find_spec("torch")
    spec.loader.exec_module(torch := module_from_spec(spec))
    assert torch.seeds == [0] and SeedTorch.find_spec("json") is None


def test_options_for_workloads_and_a_missing_pytest_are_refused(monkeypatch):
    request = Request(selection=Selection(what=str(Path(__file__)), backends=("torch",)))
    with pytest.raises(UserError, match="choose their own"):
        plan_tests(request, Launcher(), is_base=False)
    monkeypatch.setattr(form, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install pytest-benchmark"):
        CollectTests("tests", None).perform()
