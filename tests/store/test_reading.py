"""`ls`, baselines and store URLs as RUN, on folders and on real S3 servers."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from flopwatt.commands.sources import load_leniently
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import MAX_RUN_BYTES, encode_run
from flopwatt.schema.run import Git, Machine, Selection, Settings
from flopwatt.store.bucket import Bucket, StoreError, open_store
from flopwatt.store.keys import key_of
from support.commands import Commands
from support.records import run_of, save
from support.s3 import fresh_bucket, s3, server  # noqa: F401
from support.saved import measured

RELEASED = Path(__file__).parents[1] / "fixtures/store"
RESULT = measured()


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Commands(capsys)


@pytest.fixture
def downloads(monkeypatch):
    keys, get = [], Bucket.get
    monkeypatch.setattr(Bucket, "get", lambda self, key: keys.append(key) or get(self, key))
    return keys


def night(day, result=RESULT, **fields):
    started = datetime(2026, 1, 1, 2, tzinfo=UTC) + timedelta(days=day - 1)
    return run_of(result, id=f"{started:%Y%m%dT%H%M%SZ}-{day:08}", started=started, **fields)


def asked(what, *backends):
    return Settings(selection=Selection(what=what, backends=backends))


def put(store, *runs):
    bucket = open_store(store, writing=True)
    for run in runs:
        assert bucket.create(key_of(run), encode_run(run))


def plant(store):
    """Bad objects where the runs of days 11 to 14 would be, and a stray one. Gives their kinds."""
    newer = encode_run(night(13)).replace(b'"schema_version": 1', b'"schema_version": 2')
    objects = {
        key_of(night(11)): ("corrupt", encode_run(night(11))[:200]),
        key_of(night(12)): ("foreign", b'{"name": "package"}'),
        key_of(night(13)): ("newer", newer),
        key_of(night(14)): ("misfiled", encode_run(night(14, suite="other"))),
        "runs/quick/epyc-7763-2c/notes.txt": ("foreign", b"hello"),
    }
    bucket = open_store(store, writing=True)
    for key, (_, data) in objects.items():
        bucket.create(key, data)
    return {f"{store}/{key}": kind for key, (kind, _) in objects.items()}


def days(cli, *arguments):
    status, listed = cli.json("ls", *arguments)
    assert status == 0
    return [int(run["id"][-8:]) for run in listed["runs"]]


def base_days(cli, store, new, *arguments):
    status, out, err = cli("diff", store, save(Path("new.json"), new), *arguments)
    assert status == 0, out + err
    said = " ".join(out.split()).partition("matching run")[2]
    return [day for day in range(60, 0, -1) if night(day).id in said.partition("Skipped")[0]]


def test_ls_filters_by_keys_alone(cli, downloads, monkeypatch):
    card = Machine(host="a", hardware="epyc-h100")
    put("s", night(1), night(2, suite="Été/x"), night(3, machine=card), night(4))
    monkeypatch.setenv("FLOPWATT_STORE", "s")
    assert days(cli) == [4, 3, 2, 1]
    assert days(cli, "--suite", "quick") == days(cli, "s/runs/quick") == [4, 3, 1]
    assert days(cli, "--suite", "Été/x") == [2]
    assert days(cli, "--hardware", "H100") == days(cli, "s/runs/quick/epyc-h100") == [3]
    assert days(cli, "--since", "2026-01-02", "--until", "2026-01-03") == [3, 2]
    assert len(cli("ls", "--format", "markdown")[1].splitlines()) == 6
    downloads.clear()
    assert "passes the filters" in cli("ls", "--suite", "none")[2]
    assert days(cli, "--until", "2026-01-03T02:30+01:00", "-n", 1) == [2]
    assert len(downloads) == 1


def test_ls_gives_a_pipe_the_released_columns_and_downloads_nothing(cli, downloads):
    put("s", night(1, git=Git(commit="ab" * 20, branch="fix")))
    downloads.clear()
    _, out, err = cli("ls", "s", "-n", 5)
    assert out.splitlines()[1].split()[2:] == ["quick", "epyc-7763-2c", f"s/{key_of(night(1))}"]
    assert not downloads and "--commits" in err
    assert cli("ls", "s", "--commits")[1].splitlines()[1].split()[4:6] == ["ababababab", "fix"]


def test_ls_downloads_only_the_newest_runs_for_their_commits(cli, downloads, monkeypatch):
    monkeypatch.setattr("flopwatt.output.streams.is_terminal", lambda _: True)
    git = Git(commit="ab" * 20, branch="fix")
    put("s", *(night(day, git=git) for day in range(1, 22)), night(22, git=None))
    _, out, err = cli("ls", "s")
    where = [line.split()[4:6] for line in out.splitlines()[1:]]
    assert where == [["-", "-"], *[["ababababab", "fix"]] * 19, ["?", "?"], ["?", "?"]]
    assert len(downloads) == 20 and "newest 20" in err
    oldest = cli.json("ls", "s", "--commits")[1]["runs"][-1]
    assert (oldest["commit"], oldest["branch"], oldest["downloaded"]) == (git.commit, "fix", True)


def test_ls_lists_a_store_that_it_may_not_read(cli, monkeypatch):
    def refuse(*_):
        raise StoreError("Access denied.", "Ask for it.")

    put("s", night(1))
    monkeypatch.setattr(Bucket, "get", refuse)
    status, out, err = cli("ls", "s", "--commits")
    assert (status, out.count("?")) == (0, 2) and "Access denied" in err


@pytest.mark.parametrize(
    "flags", ["--since soon", "--tag x", "-n 0", "--since 2026-02-01 --until 2026-01-01"]
)
def test_ls_refuses_bad_filters(cli, flags):
    assert cli("ls", ".", *flags.split())[0] == 2


def test_a_tag_filter_stops_at_the_limit(cli, downloads):
    put("s", *(night(day, tags={"even": str(day % 2 == 0)}) for day in range(1, 21)))
    assert days(cli, "s", "--tag", "even=True", "-n", 2) == [20, 18]
    assert len(downloads) == 3


def test_every_command_takes_a_store_a_prefix_or_an_object(cli, s3):  # noqa: F811
    status, out, err = cli("ls", s3.url)
    assert (status, out) == (0, "") and "no runs" in err
    status, _, err = cli("ls", "s3://absent-bucket/team")
    assert status == 1 and "no runs" not in err
    put(s3.url, night(1), night(2), night(3, suite="other"))
    newest = cli("ls", s3.url)[1].splitlines()[1].split()[-1]
    assert cli.json("show", newest)[1]["id"] == night(3).id
    assert len(cli.json("show", s3.url)[1]) == 3
    prefix = f"{s3.url}/runs/quick/"
    assert [run["id"] for run in cli.json("show", prefix)[1]] == [night(1).id, night(2).id]
    assert len(cli("export", prefix, newest, prefix)[1].splitlines()) == 4
    assert cli("compare", s3.url)[0] == 0
    status, judged = cli.json("diff", s3.url, prefix)
    assert status == 0 and night(1).id in judged["base"] and night(2).id in judged["new"]
    assert cli("diff", s3.url, s3.url)[0] == cli("show", f"{s3.url}/absent.json")[0] == 2


def test_a_listing_of_2500_runs_is_complete(cli, monkeypatch):
    bucket = fresh_bucket("minio", monkeypatch)
    put(bucket.url, night(1))
    # MinIO keeps an object as a folder named for its key. Copying it is far quicker than uploads.
    disk = server("minio").folder / bucket.bucket / "team"
    record = disk / key_of(night(1)) / "xl.meta"
    for day in range(2, 2501):
        (folder := disk / key_of(night(day))).mkdir()
        (folder / record.name).hardlink_to(record)
    assert days(cli, bucket.url) == list(range(2500, 0, -1))


def test_bad_objects_are_named_by_every_reader(cli, s3):  # noqa: F811
    put(s3.url, night(1), night(2))
    assert cli("ls", s3.url, "--verify")[0] == 0
    bad = plant(s3.url)
    status, listed = cli.json("ls", s3.url, "--verify", "-n", 1)
    assert (status, len(listed["runs"])) == (1, 1)
    assert {problem["name"]: problem["kind"] for problem in listed["problems"]} == bad

    runs, problems = load_leniently([s3.url])
    assert runs == [night(1), night(2)]
    status, judged = cli.json("diff", s3.url, save(Path("new.json"), night(20)))
    assert status == 0 and judged["base"].startswith(f"{night(2).id} and 1 earlier")
    for name in bad:
        assert name in " ".join(problems) and name in " ".join(judged["notes"])
    assert cli("show", s3.url)[0] == 2


def test_an_oversized_object_is_not_read(cli, downloads, tmp_path):
    put("s", night(1))
    file = tmp_path / "s" / key_of(night(1))
    os.truncate(file, MAX_RUN_BYTES + 1)
    assert cli.json("ls", "s", "--verify")[1]["problems"][0]["kind"] == "oversized"
    assert not downloads
    for text in ("s", str(file), file.as_uri()):
        runs, (problem,) = load_leniently([text])
        assert not runs and "over 256 MB" in problem


def test_lenient_loading_skips_a_folder_s_bad_files_but_not_a_wrong_name(tmp_path):
    good = save(tmp_path / "good.json", night(1))
    (tmp_path / "cut.json").write_bytes(good.read_bytes()[:99])
    (tmp_path / "other.json").write_text("[]")
    runs, (cut, other) = load_leniently([str(tmp_path), str(good)])
    assert runs == [night(1)] and "cut.json" in cut and "other.json" in other
    with pytest.raises(UserError, match="Cannot read"):
        load_leniently([str(tmp_path / "absent.json")])


def test_a_baseline_is_the_latest_earlier_runs_and_costs_no_more(cli, downloads):
    put("s", *map(night, range(1, 41)))
    assert base_days(cli, "s", night(30)) == [29, 28, 27, 26, 25]
    assert len(downloads) == 5
    edited = replace(night(30), tags={"a": "b"}, machine=Machine(host="x", hardware="epyc-7763-2c"))
    assert base_days(cli, "s", edited, "--base-runs", 2) == [29, 28]
    assert cli("diff", "s", save(Path("slow.json"), night(50, measured(0.01))))[0] == 1


def test_a_baseline_has_the_same_suite_and_hardware(cli):
    mine = asked("~/work/s.toml", "jax", "torch")
    put("s", night(1, settings=asked("C:\\ci\\s.toml", "torch", "jax")))
    put("s", night(2, settings=asked("~/work/s.toml", "jax")), night(3, settings=mine, suite="x"))
    put("s", night(4, settings=mine, machine=Machine(host="a", hardware="epyc-7763-2c-h100")))
    put("s", night(5, settings=mine, complete=False))
    assert base_days(cli, "s", night(9, settings=mine)) == [2, 1]
    status, _, err = cli("diff", "s", save(Path("n.json"), night(9, suite="s.py")))
    assert status == 2 and "no baseline" in err


def test_a_selection_is_the_same_in_any_folder_and_order(cli):
    put("s", night(1, settings=asked("C:\\ci\\s.toml", "torch", "jax")))
    put("s", night(2, measured(case="more"), settings=asked("s.toml")))
    assert base_days(cli, "s", night(9, settings=asked("~/work/s.toml", "jax", "torch"))) == [1]


def test_base_tags_match_tags_and_git_and_a_start_hides_earlier_runs(cli):
    put("s", night(1, tags={"branch": "main"}))
    put("s", night(2, tags={"branch": "main", "baseline": "start"}))
    put("s", night(3, git=Git(commit="abc1234" * 5, branch="main")))
    put("s", night(4, git=Git(commit="f" * 40, branch="topic")))
    assert base_days(cli, "s", night(9), "--base-tag", "branch=main") == [3, 2]
    assert base_days(cli, "s", night(9), "--base-tag", "commit=abc1234") == [3]
    assert cli("diff", "s", "new.json", "--base-tag", "commit=")[0] == 2
    assert "a single run" in cli("diff", "new.json", "new.json", "--base-tag", "a=b")[2]


def test_a_failed_download_never_falls_back_on_older_runs(cli, monkeypatch):
    def refuse(self, key):
        raise StoreError("The store is down.", "Try again.")

    put("s", night(1), night(2))
    monkeypatch.setattr(Bucket, "get", refuse)
    status, out, err = cli("diff", "s", save(Path("new.json"), night(3)))
    assert (status, out) == (1, "") and "is down" in err and "Skipped" not in err


def test_a_store_of_the_first_release_is_read(cli):
    status, listed = cli.json("ls", RELEASED, "--verify")
    assert (status, len(listed["runs"]), listed["problems"]) == (0, 3, [])
    newest, *earlier = listed["runs"]
    status, judged = cli.json("diff", RELEASED, newest["run"], "--base-tag", "branch=main")
    assert status == 0 and len(judged["rows"]) == 1
    assert all(run["id"] in judged["notes"][0] for run in earlier)


def test_runs_with_other_threads_are_no_baseline(cli):
    put("s", night(1, settings=Settings(threads=2)), night(2, settings=Settings(threads=1)))
    assert base_days(cli, "s", night(9, settings=Settings(threads=2))) == [1]


def test_a_run_file_beside_a_folders_published_runs_is_named(cli):
    put("s", night(1))
    loose = save(Path("s/loose.json"), night(2))
    status, out, _ = cli("diff", "s", save(Path("s/new.json"), night(9)))
    said = " ".join(out.split())
    assert (status, f"{loose} lies outside runs/" in said, "new.json" in said) == (0, True, False)
