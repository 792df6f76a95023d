import os
import sys
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from flopwatt import Run, UserError
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.edits import CodeWatch
from flopwatt.core.runner.held import Prepare
from flopwatt.core.runner.imports import noting_imports, take_noted
from flopwatt.schema.result import Status
from flopwatt.schema.run import Machine, Selection

RUN = Run(
    id="x",
    suite="s",
    complete=False,
    results=(),
    started=datetime(2026, 1, 1, tzinfo=UTC),
    machine=Machine(host="h", hardware="w"),
)


@pytest.fixture
def watch():
    return CodeWatch(RUN, [])


@pytest.fixture
def round_with(watch, monkeypatch):
    """A round that imports `file`, which was last written at the time that `written` gives."""

    def measure(file, text, written=lambda: 1e9):
        file.parent.mkdir(exist_ok=True)
        monkeypatch.syspath_prepend(file.parent)
        with noting_imports():
            file.write_text(text)
            os.utime(file, (written(),) * 2)
            __import__(file.stem)
        del sys.modules[file.stem]
        watch.note(take_noted())
        watch.check_round(failed=False)

    return measure


def test_an_edit_made_while_a_worker_prepares_is_not_taken_for_generated_code(tmp_path, round_with):
    round_with(tmp_path / "helper.py", "x = 1")
    with pytest.raises(UserError, match=r"helper\.py has changed"):
        round_with(tmp_path / "helper.py", "x = 22", time.time)


@pytest.mark.parametrize("clock", [time.time, lambda: int(time.time())], ids=["fine", "seconds"])
def test_generated_code_may_differ_in_each_round(tmp_path, watch, round_with, clock):
    for text in ("x = 1", "x = 22"):
        round_with(tmp_path / "made.py", text, clock)
    assert watch.modules == ()


def test_a_temporary_copy_may_go_but_not_come_back_different(tmp_path, watch, round_with):
    round_with(tmp_path / "a/copied.py", "x = 1")
    (tmp_path / "a/copied.py").unlink()
    watch.check_round(failed=True)
    with pytest.raises(UserError, match=r"copied\.py has changed"):
        round_with(tmp_path / "b/copied.py", "x = 22")


@pytest.mark.parametrize(("name", "noted"), [("bench.py", 1), ("model.onnx", 0)])
def test_a_model_is_not_hashed_and_saved_as_a_module(tmp_path, monkeypatch, name, noted):
    (tmp_path / name).write_text("x = 1")
    case = replace(expand(Selection(what="gemm")).cases[0], file=str(tmp_path / name))
    monkeypatch.setattr(Prepare, "_prepare", lambda _: Outcome(status=Status.OK))
    task = Prepare(item=Item(case=case, target=None), reference=b"")
    assert [module.file for module in task.perform().modules].count(case.file) == noted
