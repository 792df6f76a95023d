import errno
import os
import shutil
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec.structs import replace

from flopwatt import Run, UserError, read_run
from flopwatt.commands.gate import check_junit
from flopwatt.commands.sources import load
from flopwatt.core.runner.runfile import RunFile, choose_path, read_unfinished
from flopwatt.schema.files import encode_run
from flopwatt.schema.privacy import restore, scrub
from flopwatt.schema.run import Machine
from support.records import bare, timed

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
    file.close()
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


def test_overwriting_keeps_the_old_run_until_something_is_measured(tmp_path):
    path = tmp_path / "run.json"
    path.write_text("precious")
    failed = replace(RUN, results=(bare(status="error"),))
    with closing(RunFile(path, RUN, replace=True)) as file:
        file.save(RUN)
        file.save(failed)
    assert path.read_text() == "precious"
    for worthy in (replace(RUN, results=(timed(),)), replace(failed, complete=True)):
        with closing(RunFile(path, RUN, replace=True)) as file:
            file.save(worthy)
        assert read_run(path) == worthy


def fail_with(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_full_disk_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", fail_with(errno.ENOSPC))
    with pytest.raises(UserError, match="No space left"):
        RunFile(tmp_path / "run.json", RUN, replace=False)
    assert not list(tmp_path.iterdir())


def test_an_empty_file_blocks_nothing(tmp_path, capsys):
    path = tmp_path / "run.json"
    path.touch()
    (tmp_path / "good.json").write_bytes(encode_run(RUN))
    assert load(str(tmp_path)).files == [RUN]
    assert "run.json is empty" in capsys.readouterr().err
    with pytest.raises(UserError, match="no run to resume"):
        read_unfinished(path)
    with closing(RunFile(choose_path(path, None, "", overwrite=False), RUN, replace=False)):
        assert read_run(path) == RUN


def test_the_lock_outlasts_saves_and_follows_links(tmp_path):
    path, link = tmp_path / "run.json", tmp_path / "link.json"
    link.symlink_to(path)
    with closing(RunFile(path, RUN, replace=False)) as file:
        file.save(RUN)
        with pytest.raises(UserError, match="still writing"):
            RunFile(link, RUN, replace=True)
    assert read_unfinished(link) == RUN


def test_a_run_that_was_finished_meanwhile_is_not_resumed(tmp_path):
    path = tmp_path / "run.json"
    path.write_bytes(encode_run(replace(RUN, complete=True)))
    with pytest.raises(UserError, match="while this one was starting"):
        RunFile(path, RUN, replace=False, resumed=True)
    assert read_run(path).complete


def test_a_file_system_needs_neither_locks_nor_hard_links(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", fail_with(errno.ENOSYS))
    monkeypatch.setattr(os, "link", fail_with(errno.EPERM))
    with closing(RunFile(tmp_path / "run.json", RUN, replace=False)) as file:
        file.save(RUN)
    with pytest.raises(UserError, match="already exists"):
        RunFile(tmp_path / "run.json", RUN, replace=False)
    assert [path.name for path in tmp_path.iterdir()] == ["run.json"]


def test_a_read_only_file_system_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", fail_with(errno.EROFS))
    for check in (check_junit, lambda path: choose_path(path, None, "", overwrite=False)):
        with pytest.raises(UserError, match="Read-only file system"):
            check(tmp_path / "new/out")


def test_another_users_lock_counts(tmp_path, monkeypatch):
    def only_reading(file, mode="r", real=Path.open):
        if file.suffix == ".lock" and mode != "rb":
            raise PermissionError
        return real(file, mode)

    path = tmp_path / "run.json"
    with closing(RunFile(path, RUN, replace=False)):
        monkeypatch.setattr(Path, "open", only_reading)
        for rival in (read_unfinished, lambda path: RunFile(path, RUN, replace=True)):
            with pytest.raises(UserError, match="still writing"):
                rival(path)
