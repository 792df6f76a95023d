import shutil
import tempfile
from datetime import UTC, datetime

import pytest

from flopwatt import Run, UserError, read_run
from flopwatt.core.runner.runfile import RunFile, choose_path
from flopwatt.schema.privacy import restore, scrub
from flopwatt.schema.run import Machine

RUN = Run(
    id="x",
    started=datetime(2026, 1, 1, tzinfo=UTC),
    complete=False,
    suite="s",
    machine=Machine(host="h", hardware="w"),
    results=(),
)


def test_a_name_taken_after_planning_is_not_overwritten(tmp_path):
    path = choose_path(tmp_path, None, "run.json", overwrite=False)
    path.write_text("theirs")
    with pytest.raises(UserError, match="already exists"):
        RunFile(path, RUN, replace=False)
    assert path.read_text() == "theirs"


def test_results_are_rescued_when_the_disk_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    file = RunFile(tmp_path / "out/run.json", RUN, replace=False)
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(UserError, match="results are safe") as caught:
        file.save(RUN)
    (rescued,) = tmp_path.iterdir()
    assert str(rescued) in caught.value.remedy
    assert read_run(rescued) == RUN


def test_paths_lose_the_user_and_get_it_back(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setenv("LOGNAME", "ada")
    for path, kept in [
        ("/home/ada/a.toml", "~/a.toml"),
        ("/scratch/ada/ada_runs/a.py", "/scratch/$USER/$USER_runs/a.py"),
        ("/home/adam/a.toml", "/home/adam/a.toml"),
    ]:
        assert (scrub(path), restore(kept)) == (kept, path)
    assert scrub("an ada card") == "an ada card"
