"""Finding, downloading and refusing models, against a hub on loopback."""

import json
import sys

import pytest
from msgspec.structs import replace

from flopwatt.core.plan.hub_names import HubName, NotDownloaded, hub_name
from flopwatt.core.plan.sources import find_suite
from flopwatt.core.plan.suites import split_workload
from flopwatt.forms.pytest.form import names_tests
from flopwatt.models import hub as models_hub
from flopwatt.models.hub import INDEX, WEIGHTS, find_model
from flopwatt.schema.errors import UserError
from support.hub import TOKEN, Hub, point_at, variables
from support.loopback import serving
from support.shell import Shell

constants = pytest.importorskip("huggingface_hub.constants")

FILES = {"config.json": b'{"model_type": "bert"}', WEIGHTS: b"weights"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serving(hub := Hub()) as url:
        point_at(url, tmp_path, monkeypatch)
        yield hub


def download(what, also=()):
    models_hub._listing.cache_clear()
    model = find_model(replace(hub_name(what), may_download=True))
    model.weights(also)
    return model


def refusal(call, *arguments):
    with pytest.raises(UserError) as caught:
        call(*arguments)
    line = f"{caught.value.cause} {caught.value.remedy}"
    assert caught.value.remedy and "\n" not in line and TOKEN not in line
    return line


def test_names():
    assert hub_name(" HF:Org/a-1.5@refs/pr/7 ") == HubName("Org/a-1.5", "refs/pr/7")
    assert str(hub_name("hf:gpt2")) == "hf:gpt2"
    for bad in ("", "a/b/c", "../b", "a/b@", "a/b@x/../y", "a b/c", "https://x/y", "a/b\0"):
        assert "Write hf:ORG/NAME" in refusal(hub_name, f"hf:{bad}")


@pytest.mark.parametrize("what", ["hf:org/net.py", "hf:org/net.toml", "hf:org/net.csv"])
def test_a_name_is_no_file_whatever_its_ending(what, tmp_path):
    assert find_suite(what) is None and not names_tests(what)
    assert split_workload(what, tmp_path) == (what, None)


def test_only_what_is_needed_is_downloaded_and_the_cache_then_serves(hub):
    extras = {"pytorch_model.bin": b"1", "onnx/model.onnx": b"2", "net.py": b"3", "vocab.txt": b"4"}
    commit = hub.publish("org/net", FILES | extras)
    with pytest.raises(NotDownloaded):
        find_model(hub_name("hf:org/net"))
    assert not hub.requests
    first = download("hf:org/net", also=["vocab.txt", "absent.json"])
    assert hub.downloads == ["config.json", "vocab.txt", WEIGHTS]
    hub.publish("org/net", FILES | {WEIGHTS: b"newer"})
    hub.requests.clear()
    for what in ("hf:org/net", f"hf:org/net@{commit}"):
        model = find_model(hub_name(what))
        assert (model.name, model.revision) == ("hf:org/net", commit)
        assert model.digest() == first.digest() == find_model(model.folder).digest()
    assert not hub.requests


def test_a_revision_chooses_the_weights(hub):
    hub.publish("org/net", FILES)
    commit = hub.publish("org/net", FILES | {WEIGHTS: b"other"}, "refs/pr/1")
    model = download("hf:org/net@refs/pr/1")
    assert model.revision == commit == find_model(hub_name("hf:org/net@refs/pr/1")).revision
    assert model.digest() != download("hf:org/net").digest()


def test_a_download_that_stopped_between_shards_is_finished(hub):
    shards = {"a.safetensors": b"a", "b.safetensors": b"b"}
    index = json.dumps({"weight_map": dict(zip("xy", shards, strict=True))}).encode()
    hub.publish("org/net", {"config.json": b"{}", INDEX: index, **shards})
    download("hf:org/net").weights()[1].unlink()
    with pytest.raises(NotDownloaded):
        find_model(hub_name("hf:org/net")).weights()
    assert [file.read_bytes() for file in download("hf:org/net").weights()] == [b"a", b"b"]


@pytest.mark.parametrize(
    ("what", "words"),
    [
        ("hf:org/absent", "no model org/absent that you may read. Check the name"),
        ("hf:org/gated", "is gated. Accept its terms"),
        ("hf:org/gated@v9", "has no revision v9"),
        ("hf:org/pickle", "only a pickle (pytorch_model.bin)"),
        ("hf:org/onnx", "has no config.json"),
        ("hf:org/down", "cannot be reached (status 503)"),
    ],
)
def test_what_the_hub_cannot_give(hub, what, words):
    hub.publish("org/gated", FILES)
    hub.publish("org/pickle", {"config.json": b"{}", "pytorch_model.bin": b"1"})
    hub.publish("org/onnx", {"model.onnx": b"1"})
    hub.refusals = {"org/gated": (403, "GatedRepo"), "org/down": (503, "")}
    assert words in refusal(download, what)
    assert set(hub.downloads) <= {"config.json"}


def test_no_network(tmp_path, monkeypatch):
    with serving(lambda request: request.connection.close()) as url:
        point_at(url, tmp_path, monkeypatch)
        assert "the hub cannot be reached" in refusal(download, "hf:org/net")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert "HF_HUB_OFFLINE forbids" in refusal(download, "hf:org/net")


def test_a_cache_that_cannot_be_written(hub, tmp_path):
    hub.publish("org/net", FILES)
    (tmp_path / "hub").touch()
    assert "Set HF_HOME" in refusal(download, "hf:org/net")


def test_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "pip install 'flopwatt[models,llm]'" in refusal(find_model, hub_name("hf:org/net"))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "a folder with no config.json"),
        ({"config.json": "{"}, "is not JSON"),
        ({"config.json": "[]"}, "is not a JSON object"),
        ({"config.json": "\ufeff{}"}, "has no model.safetensors."),
        ({"config.json": "{}", "pytorch_model.bin": ""}, "only a pickle"),
        ({"config.json": "{}", INDEX: '{"weight_map": {"x": "a.bin"}}'}, "lists other files"),
        ({"config.json": "{}", INDEX: '{"weight_map": {"x": "../a.safetensors"}}'}, "other files"),
        ({"config.json": "{}", INDEX: '{"weight_map": {"x": "a.safetensors"}}'}, "lacks a.safe"),
    ],
)
def test_a_folder_that_is_not_a_whole_model(tmp_path, files, words):
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    assert words in refusal(lambda: find_model(tmp_path).weights())


def test_the_command_says_what_it_waits_for_and_why_it_stops(tmp_path):
    shell, hub = Shell(tmp_path), Hub()
    hub.publish("org/net", FILES)
    hub.refusals = {"org/net": (403, "GatedRepo")}
    with serving(hub) as url:
        shell.env |= variables(url, tmp_path)
        said = shell("run hf:org/net", status=2).stderr
    assert "Downloading hf:org/net" in said and "is gated" in said and TOKEN not in said
    assert hub.requests[0].headers["authorization"] == f"Bearer {TOKEN}"
    # With telemetry on, the client also reports torch's version.
    assert not any("torch" in request.headers["user-agent"] for request in hub.requests)
