from datetime import UTC, datetime

import pytest

from flopwatt.commands.sources import load_runs
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import json_schema
from support.records import MINIMAL_RUN, run_of, save


def test_a_folder_gives_its_runs_oldest_first_and_passes_over_the_rest(tmp_path):
    save(tmp_path / "a.json", run_of(id="new", started=datetime(2027, 1, 1)))
    save(tmp_path / "b.JSON", run_of(id="old", started=datetime(2026, 1, 1, tzinfo=UTC)))
    (tmp_path / "run.schema.json").write_bytes(json_schema())
    (tmp_path / "other.json").write_text('{"results": [NaN]}')
    (tmp_path / "list.json").write_text("[1]")
    (tmp_path / "._a.json").write_bytes(b"\0\5")
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "folder.json").mkdir()
    assert [run.id for run in load_runs([str(tmp_path)])] == ["old", "new"]


@pytest.mark.parametrize(
    "text",
    [
        MINIMAL_RUN[:200],
        MINIMAL_RUN.replace('"schema_version": 1,', ""),
        MINIMAL_RUN.replace('"schema_version": 1', '"schema_version": 9'),
        '{"schema_version": 9}',
    ],
    ids=["cut", "no version", "newer", "newer and unlike"],
)
def test_a_damaged_run_in_a_folder_is_an_error(tmp_path, text):
    save(tmp_path / "good.json", run_of())
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(UserError, match=r"bad\.json"):
        load_runs([str(tmp_path)])


def test_other_json_is_an_error_when_named_or_alone(tmp_path):
    (tmp_path / "run.schema.json").write_bytes(json_schema())
    with pytest.raises(UserError, match="not a valid flopwatt run"):
        load_runs([str(tmp_path / "run.schema.json")])
    with pytest.raises(UserError, match="no run files"):
        load_runs([str(tmp_path)])


def test_copies_count_once_but_different_runs_with_one_id_do_not(tmp_path):
    first = save(tmp_path / "a.json", run_of())
    save(tmp_path / "copy.json", run_of())
    save(tmp_path / "other.json", run_of(suite="other"))
    assert [run.suite for run in load_runs([str(first), str(tmp_path)])] == ["quick", "other"]


def test_an_empty_file_is_skipped_unless_the_folder_has_no_run(tmp_path):
    (tmp_path / "bad.json").touch()
    with pytest.raises(UserError, match=r"bad\.json"):
        load_runs([str(tmp_path)])
    save(tmp_path / "good.json", run_of())
    assert load_runs([str(tmp_path)]) == [run_of()]
