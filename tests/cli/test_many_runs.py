"""Runs that are read in their thousands lose nothing."""

import errno
import gc
import json
import shutil
import tempfile
import tracemalloc
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from flopwatt.commands.sources import load_leniently, load_runs
from flopwatt.schema import spool
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import decode_run, encode_run, read_run
from flopwatt.schema.result import Ran
from flopwatt.schema.slim import SlimRun
from flopwatt.schema.spool import SpooledRounds, round_figures
from flopwatt.store.keys import key_of
from support.metered import metered
from support.records import bare, run_of, save, timed

REFERENCE = Path(__file__).parents[2] / "results/reference/standard-epyc-2c.json"


def night(day, *results):
    started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day)
    return replace(run_of(*results), id=f"night{day}", started=started)


def write(runs):
    for run in runs:
        for file in Path(f"folder/{run.id}.json"), Path("store", key_of(run)):
            file.parent.mkdir(parents=True, exist_ok=True)
            save(file, run)
    return runs


@pytest.fixture
def nights(cli, monkeypatch):
    monkeypatch.setattr(spool, "MOST_IN_MEMORY", 0)
    sampled = replace(metered(), case="metered")
    # Equal parameters of different types, and a record that comes and goes.
    flags = [bare(case="flag", params={"x": x}) for x in (1, True, 1.0)]
    return write(
        [
            night(
                day,
                timed(median=0.001 * (1 + day // 6)),
                sampled if day % 4 else bare(case="metered", status="crashed"),
                flags[day % 3],
            )
            for day in range(12)
        ]
    )


@pytest.mark.parametrize("place", ["folder", "store"])
def test_a_spooled_run_is_written_as_it_was_read(nights, place):
    runs = load_runs([place, "folder/night3.json"])
    assert isinstance(runs[1].results[1].rounds, SpooledRounds)
    assert runs == nights
    for run in runs:
        assert encode_run(run) == encode_run(read_run(f"folder/{run.id}.json"))


@pytest.mark.parametrize("place", ["folder", "store"])
@pytest.mark.parametrize(
    "command",
    [
        "show {} --format json",
        "compare {} --format json",
        "compare {} --metric energy",
        "diff {} --history --format json",
        "diff {} folder/night11.json --format json",
        "diff folder/night0.json {} --format json",
        "export {}",
        "report {} -o -",
    ],
)
def test_every_command_says_the_same_as_from_whole_runs(cli, nights, monkeypatch, command, place):
    spooled = cli(*command.format(place).split())
    assert spooled[0] < 2 and spooled[1]
    monkeypatch.setattr(spool, "MOST_IN_MEMORY", 1000)
    assert spooled == cli(*command.format(place).split())


def test_tables_that_are_equal_keep_their_own_order(cli, monkeypatch):
    monkeypatch.setattr(spool, "MOST_IN_MEMORY", 0)
    ab, ba = {"a": "1", "b": "2"}, {"b": "2", "a": "1"}
    runs = [
        night(day, replace(timed(), options=options, ran=Ran(made_up=made_up)))
        for day, (options, made_up) in enumerate([(ab, ab), (ba, ab), (ba, ba)])
    ]
    write(runs)
    assert list(map(encode_run, load_runs(["folder"]))) == list(map(encode_run, runs))


def test_spooled_rounds_act_as_a_tuple(nights):
    result, whole = load_runs(["folder"])[1].results[1], nights[1].results[1].rounds
    rounds = result.rounds
    assert (len(rounds), rounds[-1], rounds[1:]) == (len(whole), whole[-1], whole[1:])
    assert rounds + rounds == whole + rounds == whole + whole
    assert hash(rounds) == hash(whole) and rounds != whole[1:]
    assert [each.energy for each in round_figures(result)] == [each.energy for each in whole]


def test_the_files_may_go_once_they_are_read(nights):
    runs = load_runs(["folder"])
    shutil.rmtree("folder")
    assert runs == nights


def test_a_damaged_sample_is_an_error_that_names_its_run(nights):
    file = Path("folder/night1.json")
    content = json.loads(file.read_text())
    content["results"][1]["rounds"][0]["samples_s"] = ["fast"]
    file.write_text(json.dumps(content, indent=2))
    with pytest.raises(UserError, match="night1 has a damaged sample"):
        encode_run(load_runs(["folder"])[1])


def test_a_full_temporary_folder_is_not_taken_for_a_bad_run(nights, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(UserError, match="No space left") as error:
        load_leniently(["folder"])
    assert "TMPDIR" in error.value.remedy


def test_files_named_one_by_one_take_a_fraction_of_their_memory(cli, monkeypatch):
    results = read_run(REFERENCE).results
    names = [f"folder/{run.id}.json" for run in write([night(day, *results) for day in range(6)])]

    def held(most_in_memory):
        monkeypatch.setattr(spool, "MOST_IN_MEMORY", most_in_memory)
        tracemalloc.start()
        try:
            runs = load_runs(names)
            gc.collect()
            return tracemalloc.get_traced_memory()[0] / len(runs)
        finally:
            tracemalloc.stop()

    assert held(1) < held(6) / 3


def test_a_run_without_its_samples_is_never_written():
    slim = decode_run(encode_run(run_of(metered())), "a", SlimRun)
    with pytest.raises(TypeError, match="without its samples"):
        encode_run(replace(slim, complete=False))
