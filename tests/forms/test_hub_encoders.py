"""Encoders in Hugging Face's format: what is built, and what is refused."""

import json
import math
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from flopwatt.core.plan import workloads
from flopwatt.core.plan.form import WorkloadSpec
from flopwatt.core.plan.hub_names import HubName
from flopwatt.core.plan.workloads import Declined
from flopwatt.core.runner import discovery
from flopwatt.forms.pytest.form import names_tests
from flopwatt.forms.torch_model.hub import recognise
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection
from support.hub import Hub, edit_config, point_at, saved
from support.loopback import serving

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

IDS = ["input_ids", "attention_mask"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    saved(folder := tmp_path_factory.mktemp("bert"))
    return folder


@pytest.fixture
def folder(bert, tmp_path):
    return shutil.copytree(bert, tmp_path / "net")


def built(folder, **values):
    spec = recognise(folder)
    module, examples = spec.workload.build({p.name: p.default for p in spec.parameters} | values)
    return module, {name: torch.from_numpy(each) for name, each in examples.items()}


@pytest.mark.parametrize(
    ("architecture", "settings", "inputs", "outputs"),
    [
        ("BertModel", {"shard": "10KB"}, [*IDS, "token_type_ids"], ["last_hidden_state"]),
        ("BertForSequenceClassification", {}, [*IDS, "token_type_ids"], ["logits"]),
        ("BertForQuestionAnswering", {"type_vocab_size": 1}, IDS, ["start_logits", "end_logits"]),
        ("RobertaForMaskedLM", {"type_vocab_size": 1}, IDS, ["last_hidden_state"]),
        ("ResNetForImageClassification", {}, ["pixel_values"], ["logits"]),
    ],
)
def test_it_computes_what_was_saved(tmp_path, architecture, settings, inputs, outputs):
    original = saved(tmp_path, architecture, **settings)
    module, examples = built(tmp_path, batch=3)
    assert list(examples) == inputs and len(examples[inputs[0]]) == 3
    with torch.no_grad():
        found = module.eval()(**examples)
        bare = outputs == ["last_hidden_state"]
        expected = (original.base_model if bare else original)(**examples)
    assert list(found) == outputs
    for name in outputs:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-6)
    assert (recognise(tmp_path).workload.note is not None) == bare


@pytest.mark.parametrize(("architecture", "most"), [("BertModel", 24), ("RobertaModel", 22)])
def test_the_longest_sequence_is_the_models_own(tmp_path, architecture, most):
    saved(tmp_path, architecture)
    source = recognise(tmp_path).workload
    source.check({"sequence_length": most})
    with pytest.raises(UserError, match=f"sequence_length of at most {most}, not {most + 1}"):
        source.check({"sequence_length": most + 1})
    module, examples = built(tmp_path)
    assert module(**examples)["last_hidden_state"].shape[1] == most
    with pytest.raises((RuntimeError, IndexError, ValueError)):
        module(**built(tmp_path, sequence_length=most + 1)[1])


@pytest.mark.parametrize(
    ("preprocessor", "size"),
    [
        ({}, [32, 32]),
        ({"size": 48}, [48, 48]),
        ({"size": {"shortest_edge": 64}, "crop_size": {"height": 40, "width": 56}}, [40, 56]),
        ({"size": {"shortest_edge": 64}, "crop_size": 40, "do_center_crop": False}, [64, 64]),
    ],
)
def test_an_images_size_is_the_preprocessors(folder, preprocessor, size):
    edit_config(folder, architectures=["ViTModel"], num_channels=3, image_size=32)
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    assert [each.default for each in recognise(folder).parameters] == [1, *size]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"architectures": ["LlamaForCausalLM"]}, "is a LlamaForCausalLM, which is not among"),
        ({"architectures": ["GPT2LMHeadModel"]}, "is a GPT2LMHeadModel"),
        ({"architectures": ["BartModel"], "is_encoder_decoder": True}, "is a BartModel"),
        ({"architectures": ["CLIPModel"], "vocab_size": None}, "is a CLIPModel"),
        ({"architectures": None}, "names no architecture"),
        ({"auto_map": {"AutoModel": "net.Net"}}, "needs Python code of its own"),
        ({"quantization_config": {}}, "already quantised"),
    ],
)
def test_what_is_no_plain_encoder_is_left_to_other_forms(folder, settings, words):
    edit_config(folder, **settings)
    with pytest.raises(Declined, match=words):
        recognise(folder)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"architectures": ["BertForTokenClassification"]}, "classifier.bias.*random numbers"),
        ({"intermediate_size": 48}, "no weights of the right shape"),
        ({"num_hidden_layers": 1}, "would leave out: encoder.layer.1"),
        ({"model_type": "novel"}, "does not know"),
        ({"architectures": ["NovelForTokenClassification"]}, "is not among"),
    ],
)
def test_settings_that_do_not_fit_the_weights(folder, settings, words):
    edit_config(folder, **settings)
    with pytest.raises(UserError, match=words):
        built(folder)


def test_damaged_or_changed_weights(folder):
    source = recognise(folder).workload
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match="changed during the run"):
        source.build({})
    with pytest.raises(UserError, match="transformers cannot load net"):
        built(folder)


def test_a_config_cannot_ask_for_code(folder, monkeypatch):
    def fetch(*arguments, **_):
        pytest.fail(f"{arguments} would be fetched and run")

    monkeypatch.setattr("transformers.integrations.hub_kernels.get_kernel_hub", fetch)
    edit_config(
        folder,
        attn_implementation="kernels-community/flash-attn2",
        transformers_weights="adapter_model.bin",
    )
    assert built(folder)[0].model.config._attn_implementation == "sdpa"
    (folder / "adapter_config.json").write_text("{}")
    with pytest.raises(UserError, match="holds an adapter"):
        built(folder)


def test_a_model_with_a_script_beside_it_is_no_folder_of_tests(folder):
    (folder / "train_script.py").touch()
    assert not names_tests(str(folder))


def test_a_later_form_may_take_what_is_declined(folder, monkeypatch):
    edit_config(folder, architectures=["T5ForConditionalGeneration"])
    with pytest.raises(Declined):
        workloads.recognise(folder)
    taker = SimpleNamespace(recognise=lambda _: WorkloadSpec(name="net", workload=None))
    forms = {"torch_model": workloads.load_form("torch_model"), "later": taker}
    monkeypatch.setattr(workloads.plugins, "registered", lambda _: forms)
    monkeypatch.setattr(workloads, "load_form", forms.get)
    assert workloads.recognise(folder).form == "later"


def test_planning_downloads_once_and_with_no_time_limit(bert, tmp_path, monkeypatch):
    hub, limits = Hub(), []
    commit = hub.publish("org/net.v1", {file.name: file.read_bytes() for file in bert.iterdir()})

    def here(task, subject, launcher, limit_s, *_):
        limits.append(limit_s)
        return task.perform()

    def cases(what, **params):
        return discovery.expand_selection(Selection(what=str(what), params=params), timeout_s=7)

    monkeypatch.setattr(discovery, "_ask_once", here)
    monkeypatch.setenv("FLOPWATT_CACHE", str(tmp_path / "cache"))
    (suite := tmp_path / "mine.toml").write_text('[[case]]\nworkload = "hf:org/net.v1"')
    with serving(hub) as url:
        point_at(url, tmp_path, monkeypatch)
        (case,) = cases(suite).cases
        assert limits == [7, math.inf, 7]
        hub.requests.clear()
        again = cases(f"hf:org/net.v1@{commit}")
        with pytest.raises(UserError, match="at most 24, not 25"):
            cases("hf:org/net.v1", sequence_length=("25",))
        (local,) = cases(bert).cases
    assert not hub.requests
    assert (case.id, case.revision) == ("hf:org/net.v1(batch=1,sequence_length=24)/fp32", commit)
    assert again.suite == "hf:org/net.v1" and "the encoder is timed" in again.notes[0]
    assert case.fingerprint == again.cases[0].fingerprint == local.fingerprint
    assert (local.workload, local.revision) == (bert.name, None)


def test_a_real_model_gives_sentences_their_meaning():
    name = HubName("sentence-transformers/all-MiniLM-L6-v2", may_download=True)
    try:
        source = recognise(name).workload
    except UserError as error:
        if not any(words in error.cause for words in ("hub's cache", "that you may read")):
            raise
        pytest.skip(error.cause)
    assert len(source.revision) == 40 and source.most == {"sequence_length": 512}
    module, _ = source.build({"sequence_length": 4})
    # [CLS] the dog [SEP], then "the puppy" and "the tax".
    ids = torch.tensor([[101, 1996, word, 102] for word in (3899, 17022, 4171)])
    with torch.no_grad():
        dog, puppy, tax = module.eval()(ids, torch.ones_like(ids))["last_hidden_state"].mean(1)
    assert torch.cosine_similarity(dog, puppy, 0) > torch.cosine_similarity(dog, tax, 0) + 0.3
