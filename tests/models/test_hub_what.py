"""An `hf:` name or a model's folder on its way through `ab`, a run file and the table."""

import subprocess

import pytest

from flopwatt.core.runner.planning import new_run
from flopwatt.core.runner.request import Request
from flopwatt.features.ab import sides
from flopwatt.output.results import _facts
from flopwatt.schema.privacy import restore
from flopwatt.schema.run import Machine, Selection
from flopwatt.store.keys import name_part
from support.plans import plan_of
from support.records import bare, run_of

NAME = "hf:org/net.v1"


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("kept", "untracked.v1", "gemm"):
        (tmp_path / name).mkdir()
        for file in ("config.json", "model.safetensors"):
            (tmp_path / name / file).write_text("{}")
    return tmp_path


def test_a_folder_is_recorded_so_that_it_resumes_from_anywhere(models):
    def recorded(what):
        request, machine = Request(selection=Selection(what=what)), Machine(host="h", hardware="w")
        return restore(new_run(request, "", machine, {}, [], 1, 1).settings.selection.what)

    assert list(map(recorded, ["kept/", "gemm", NAME])) == [str(models / "kept"), "gemm", NAME]


@pytest.mark.parametrize("what", [NAME, "kept", "untracked.v1"])
def test_the_base_of_a_ref_finds_its_model(models, what, monkeypatch, tmp_path_factory):
    for line in ("init -q", "add kept", "-c user.name=a -c user.email=a@b commit -qm first"):
        subprocess.run(["git", *line.split()], check=True)
    planned = []
    monkeypatch.setattr(
        sides, "make_plan", lambda request, **_: planned.append(request.selection.what) or plan_of()
    )
    side, scratch = sides.SideOptions(what=what), tmp_path_factory.mktemp("scratch")
    sides.plan_sides(Request(selection=Selection(what=what)), side, side, "HEAD", scratch)
    new, base = planned
    assert new == what
    if what == "kept":
        assert base.startswith(str(scratch)) and base.endswith("kept")
    else:
        assert base == (NAME if what == NAME else str(models / what))


def test_the_commit_is_shown_and_the_name_is_one_part_of_a_key():
    result = bare("torch", workload=NAME, revision="abc123")
    assert ("revision", "abc123") in _facts(run_of(result, suite=NAME))
    assert ("revision", f"{NAME}@abc123") in _facts(run_of(result, suite="mine"))
    assert not set(name_part(NAME)) & set(":/") and name_part(NAME) != name_part("hf:org_net.v1")
