import errno
import os
import shutil
from types import SimpleNamespace

import pytest

from flopwatt.models import cache
from flopwatt.schema.errors import UserError


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


def entry(recipe="a"):
    return cache.cached(recipe, "m to int8", lambda folder: (folder / "m").write_text("model"))


def test_an_entry_is_made_once_even_if_the_cache_is_copied(capsys):
    file = entry() / "m"
    os.utime(file, (0, 0))
    assert entry() == file.parent != entry("b")
    assert capsys.readouterr().err == "Converting m to int8.\n" * 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "m").unlink(),
        lambda folder: (folder / "m").write_text("mod"),
        lambda folder: ((folder / "m").write_text("MODEL"), os.utime(folder / "m", (0, 0))),
        lambda folder: (folder / "entry.json").write_bytes(b"{\xff"),
    ],
)
def test_a_damaged_entry_is_made_again(damage, capsys):
    damage(entry())
    assert (entry() / "m").read_text() == "model"
    assert "damaged" in capsys.readouterr().err


def test_the_first_of_two_simultaneous_runs_wins(root):
    folder = cache.cached("a", "second", lambda partial: (entry(), (partial / "m").write_text("2")))
    assert (folder / "m").read_text() == "model"
    assert list(root.iterdir()) == [folder]


def test_a_full_or_unwritable_cache_names_the_remedy_and_leaves_nothing(root, monkeypatch):
    def no_room(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(UserError, match="No space"):
        cache.cached("a", "", no_room)
    # A converter that says nothing of its short file.
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(UserError, match="No space"):
        entry()
    root.rmdir()
    root.write_text("a file")
    with pytest.raises(UserError, match=cache.VARIABLE):
        entry()


def test_only_abandoned_partial_entries_are_swept(root):
    old, recent = (root / f"flopwatt-{'0' * 24}.partial-{digit * 8}" for digit in "12")
    for folder in (old, recent):
        folder.mkdir(parents=True)
    os.utime(old, (0, 0))
    entry()
    assert sorted(each.label for each in cache.entries()) == ["m to int8", "unfinished"]
    assert recent.exists()


def test_clearing_leaves_all_that_is_not_flopwatts(root, tmp_path):
    entry()
    theirs = [root / "flopwatt-notes", root / ("a" * 24), tmp_path / "elsewhere"]
    for folder in theirs:
        folder.mkdir()
        (folder / "entry.json").write_text("{}")
    (root / f"flopwatt-{'0' * 24}").symlink_to(theirs[-1])
    assert [each.label for each in cache.clear()] == ["m to int8"]
    assert len(list(root.iterdir())) == 3
    assert all((folder / "entry.json").exists() for folder in theirs)
