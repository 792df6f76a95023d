import json
import shlex
from pathlib import Path

import pytest

from flopwatt.schema.files import read_run
from flopwatt.schema.run import Machine
from flopwatt.store.bucket import StoreError, open_store
from flopwatt.store.keys import key_of
from support.commands import Commands
from support.loopback import serving
from support.records import run_of, save, timed
from support.s3 import forget_clouds, fresh_bucket, s3  # noqa: F401

# ruff: noqa: F811
TINY = shlex.split("run gemm -p m=8 -p n=8 -p k=8 --precision fp32 --backend numpy --rounds 1")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FLOPWATT_STORE", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return Commands(capsys)


def file(name, **fields):
    return save(Path(f"{name}.json"), run_of(timed(), **{"id": name, **fields}))


def stored(folder="store"):
    return sorted(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def test_a_run_is_stored_once_as_its_own_bytes(cli, s3):
    path = file("a")
    path.write_text(json.dumps({**json.loads(path.read_text()), "unknown": "é"}))
    expected = {f"team/{key_of(read_run(path))}": path.read_bytes()}
    assert cli("publish", path, s3.url)[0] == 0
    status, _, err = cli("publish", path, s3.url)
    assert (status, "already published" in err, s3.objects()) == (0, True, expected)

    for change in ({"tags": {"edited": "yes"}}, {"suite": "other"}):
        status, _, err = cli("publish", file("a", **change), s3.url)
        assert (status, "differs from the run published" in err) == (1, True)
    assert s3.objects() == expected


def test_a_damaged_object_is_not_blamed_on_the_file(cli):
    path = file("a")
    assert cli("publish", path, "store")[0] == 0
    Path("store", key_of(read_run(path))).write_bytes(path.read_bytes()[:99])
    status, _, err = cli("publish", path, "store")
    assert (status, "is damaged" in err, "edited" in err) == (1, True, False)


def test_the_server_itself_refuses_a_second_create(s3):
    bucket = open_store(s3.url)
    assert [bucket.create("k", data) for data in (b"one", b"two")] == [True, False]
    assert bucket.get("k") == b"one"


def test_names_cannot_move_a_key_out_of_its_prefix(cli, s3):
    machine = Machine(host="h", hardware="/../é")
    path = file("a", id="../../x", suite="../../../ça/va", machine=machine, tags={"../": "/"})
    assert cli("publish", path, f"{s3.url}/équipe 1/")[0] == 0
    ((key, data),) = s3.objects().items()
    assert key.startswith("team/équipe 1/runs/") and key.count("/") == 5 and ".." not in key
    assert data == path.read_bytes()


def test_bad_runs_do_not_hide_the_others(cli):
    Path("torn.json").write_text("{")
    cli("publish", file("taken"), "store")
    runs = [file("open", complete=False), "torn.json", "absent.json", file("taken", suite="s")]
    status, _, err = cli("publish", *runs, file("good"), "store")
    assert status == 2
    for said in ("--resume open.json", "torn.json is truncated", "read absent.json", "differs"):
        assert said in err
    assert "Published good.json" in err and "1 of 5 runs" in err
    assert len(stored()) == 2


def test_the_default_store_folders_and_other_stores(cli, monkeypatch):
    first, second = file("a"), file("b")
    Path("other.json").write_text("[]")
    assert "FLOPWATT_STORE" in cli("publish", first, second)[2]
    monkeypatch.setenv("FLOPWATT_STORE", Path("my store").absolute().as_uri())
    assert cli("publish", first, ".")[0] == 0
    assert cli("publish", "my store", "copy")[0] == 0
    assert stored("my store") == stored("copy") == [first.read_bytes(), second.read_bytes()]


def test_an_object_of_one_store_is_copied_to_another(cli, s3):
    path = file("a")
    cli("publish", path, s3.url)
    assert cli("publish", f"{s3.url}/{key_of(read_run(path))}", "store")[0] == 0
    assert stored() == [path.read_bytes()]


@pytest.mark.parametrize(
    "url",
    [
        "s3://me:hunter2@b/p",
        "s3://me:hun/ter2@b",
        "az://c?sig=hunter2",
        "https://h/?hunter2",
        "",
        "s3://",
        "s3:/b",
        "s3://b/../p",
        "gs://b//p",
        "file://host/p",
    ],
)
def test_a_malformed_url_is_refused_and_not_repeated(cli, monkeypatch, url):
    forget_clouds(monkeypatch)
    monkeypatch.setattr("flopwatt.store.bucket.log_in", lambda *_: pytest.fail("accepted"))
    status, _, err = cli("publish", file("a"), url)
    assert (status, "ter2" in err, sorted(Path().iterdir())) == (2, False, [Path("a.json")])


def test_anonymized_runs_repeat_and_leave_the_file_alone(cli):
    path = file("a")
    before = path.read_bytes()
    assert [cli("publish", path, "store", "--anonymize")[0] for _ in range(2)] == [0, 0]
    (data,) = stored()
    assert b"node7" in before and b"node7" not in data and path.read_bytes() == before
    assert Path("config/flopwatt/anonymize.key").stat().st_mode & 0o077 == 0
    assert "--anonymize" in cli("publish", path, "store", "--anonymous")[2]


def test_a_run_that_an_earlier_release_anonymized_is_already_there(cli):
    path = file("a")
    assert cli("publish", path, "store", "--anonymize")[0] == 0
    (kept,) = Path("store").rglob("*.json")
    older = json.loads(kept.read_bytes())
    del older["modules"]
    kept.write_text(json.dumps(older))
    assert cli("publish", path, "store", "--anonymize")[0] == 0
    kept.write_text(json.dumps(older | {"tags": {"rack": "7"}}))
    assert "differs" in cli("publish", path, "store", "--anonymize")[2]


def test_an_oversized_object_is_refused_as_one_bad_object(tmp_path):
    with (tmp_path / "big.json").open("wb") as big:
        big.truncate(256 * 2**20 + 1)
    with pytest.raises(Exception, match="over 256 MB") as refusal:
        open_store(tmp_path).get("big.json")
    assert not isinstance(refusal.value, StoreError)


def test_run_checks_the_store_before_it_measures(cli, s3):
    status, _, err = cli(*TINY, "--publish", "--store", "s3://absent", "-o", "run.json")
    assert (status, "does not exist" in err, Path("run.json").exists()) == (1, True, False)
    assert cli(*TINY, "--anonymize")[0] == 2


def test_run_keeps_its_file_and_prints_a_retry_that_works(cli, monkeypatch):
    bucket = fresh_bucket("moto", monkeypatch)
    monkeypatch.setenv("FLOPWATT_STORE", bucket.url)
    with serving(lambda r: r.answer(403) if r.command == "PUT" else r.relay(bucket.port)) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        status, _, err = cli(*TINY, "--no-energy", "--publish", "-o", "my run.json")
    assert (status, bucket.objects()) == (1, {})
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.endpoint)
    assert cli(*shlex.split(err.partition("To try again: flopwatt")[2]))[0] == 0
    assert list(bucket.objects().values()) == [Path("my run.json").read_bytes()]

    assert cli("run", "--resume", "my run.json", "--publish", "--store", "store")[0] == 0
    assert stored() == [Path("my run.json").read_bytes()]


def test_a_prefix_of_a_store_is_copied(cli, s3):
    path, other = file("a", suite="one"), file("b", suite="two")
    for index, store in enumerate((s3.url, "store")):
        assert cli("publish", path, other, store)[0] == 0
        assert cli("publish", f"{store}/runs/one", f"copy{index}")[0] == 0
        assert stored(f"copy{index}") == [path.read_bytes()]


def test_a_folder_gives_both_its_files_and_its_published_runs(cli):
    first, second = file("a"), file("b")
    cli("publish", first, "store")
    Path("store/b.json").write_bytes(second.read_bytes())
    assert cli("publish", "store", "copy")[0] == 0
    assert stored("copy") == [first.read_bytes(), second.read_bytes()]
