"""What the commands that read runs do with those of `tune`."""

import csv
import io
from pathlib import Path

import pytest
from msgspec.structs import replace

from flopwatt.schema.anonymize import anonymize
from flopwatt.schema.files import encode_run
from flopwatt.schema.run import Settings
from flopwatt.schema.tune import Figures, Setting, Snippet, Trial, Tuning
from flopwatt.store.keys import key_of
from support.nights import night
from support.records import CASE, save
from support.saved import measured

SAID = "a search for settings, whose short trials are no benchmark"
SETTING = Setting(
    backend="torch", device="cpu", precision="fp32", threads=2, batch=1, instances=1, case=CASE
)
TUNING = Tuning(objective="energy", budget_s=120, settings=1)


def trial(setting=SETTING, **fields):
    figures = Figures(latency_s=0.001, items_per_s=1000)
    own = Trial(setting=setting, figures=figures, finalist=True, **fields)
    options = {"threads": "2", "instances": "1", **setting.options}
    return measured(0.001, kind="tune", options=options, tune=own)


def bench(day, *more, host="a"):
    return night(day, measured(0.004), *more, settings=Settings(threads=2), host=host)


def search(day, host="a"):
    return night(day, trial(), settings=Settings(threads=2), tuning=TUNING, best=SETTING, host=host)


def lay_out(*runs):
    for run in runs:
        for path in (Path(f"folder/{run.id}.json"), Path("store", key_of(run))):
            path.parent.mkdir(parents=True, exist_ok=True)
            save(path, run)


def refusal(cli, *arguments):
    status, _, err = cli(*arguments)
    assert status == 2
    return " ".join(err.split())


@pytest.mark.parametrize("place", ["folder", "store"])
def test_a_search_is_never_a_baseline_nor_taken_for_new(cli, place):
    lay_out(bench(1), replace(search(2), tags={"baseline": "start"}), search(3))
    status, report = cli.json("diff", place, save(Path("new.json"), bench(9)))
    assert (status, [row["verdict"] for row in report["rows"]]) == (0, ["same"])
    assert "Left out of BASE: 2 of another kind (search for settings)." in report["notes"]
    report = cli.json("diff", save(Path("old.json"), bench(0)), place)[1]
    assert report["new"].startswith(bench(1).id)
    assert SAID in refusal(cli, "diff", place, save(Path("search.json"), search(9)))


@pytest.mark.parametrize("run", [search(1), replace(search(1), tuning=None)])
def test_searches_alone_are_refused(cli, run):
    lay_out(run)
    save(Path("search.json"), run), save(Path("new.json"), bench(9))
    assert f"BASE is {SAID}" in refusal(cli, "diff", "search.json", "new.json")
    assert f"NEW is {SAID}" in refusal(cli, "diff", "search.json", "search.json")
    for place in ("folder", "store"):
        assert "There is no baseline" in refusal(cli, "diff", place, "new.json")
    for command in (["compare"], ["outliers"], ["diff", "--history"]):
        assert SAID in refusal(cli, *command, "folder")
    err = refusal(cli, "export", "search.json", "--format", "pytest-benchmark")
    assert "is from `flopwatt tune`" in err


def test_a_search_with_no_trials_is_still_one(cli):
    assert SAID in refusal(cli, "compare", save(Path("a.json"), replace(search(1), results=())))


def test_searches_are_left_out_with_a_line(cli):
    lay_out(bench(1), bench(2), search(3))
    matrix = cli.json("compare", "folder")[1]
    assert [row["kind"] for row in matrix["rows"]] == ["bench"]
    assert "Left out 1 of 3 runs, which are searches for settings." in matrix["notes"]
    history = cli.json("diff", "folder", "--history", "--base-runs", 2)[1]
    assert [series["runs"] for series in history["series"]] == [2]
    assert any("left out as searches for settings" in note for note in history["notes"])
    left_out = cli.json("outliers", "folder")[1]["left_out"]
    assert "searches for settings" in [each["what"] for each in left_out]


def test_a_trial_among_benchmarks_takes_no_part(cli):
    failed = replace(trial(), status="wrong")
    save(Path("old.json"), bench(1, trial())), save(Path("new.json"), bench(2, failed))
    status, report = cli.json("diff", "old.json", "new.json")
    assert (status, [row["kind"] for row in report["rows"]]) == (0, ["bench"])
    assert [row["kind"] for row in cli.json("compare", "old.json")[1]["rows"]] == ["bench"]
    assert cli("outliers", "new.json")[0] == 0


def test_a_search_is_published_listed_and_exported_as_one(cli):
    Path("store").mkdir()
    save(Path("bench.json"), bench(1)), save(Path("search.json"), search(2))
    assert cli("publish", "bench.json", "search.json", "store")[0] == 0
    assert [run["tune"] for run in cli.json("ls", "store", "--commits")[1]["runs"]] == [True, False]
    assert f"never a baseline: {search(2).id}." in cli("ls", "store", "--commits")[2]
    (row,) = csv.DictReader(io.StringIO(cli("export", "search.json")[1]))
    names = ("kind", "tune.best", "tune.finalist", "tune.threads", "tune.items_per_s")
    assert [row[name] for name in names] == ["tune", "true", "true", "2", "1000.0"]


def test_anonymizing_reaches_every_record_of_a_search():
    setting = replace(SETTING, options={"name": "rack9"})
    snippet = Snippet(
        code=("load('rack9')",),
        environment={"id": "rack9"},
        machine=setting.options,
        file="/srv/rack9/m.onnx",
    )
    own = trial(setting, excluded="rack9 was busy", snippet=snippet)
    tuning = replace(TUNING, defaults=setting, tied=(setting,), nearest=setting, reason="rack9")
    run = anonymize(replace(search(1, "rack9"), results=(own,), tuning=tuning, best=setting), b"k")
    assert b"rack9" not in encode_run(run)
    assert run.best == run.results[0].tune.setting == run.tuning.defaults


@pytest.mark.parametrize("host", ["energy", "cpu"])
def test_a_hosts_name_does_not_change_what_was_searched(host):
    tuning = replace(TUNING, defaults=SETTING)
    assert anonymize(replace(search(1, host), tuning=tuning), b"k").tuning == tuning
