import json
import shutil
import socket
import sys

import numpy as np
import pytest

from flopwatt.backends.base import CPU, Unsupported
from flopwatt.backends.decoder import DecoderJob
from flopwatt.backends.onnx_decoder import SETTINGS, read_folder
from flopwatt.backends.onnxruntime import backend
from flopwatt.forms.llm import builder
from flopwatt.forms.llm.shape import shape_of
from flopwatt.schema.errors import UserError
from support.decoder_folders import built, convert, logits_of
from support.language_models import CONFIG, tiny_llama, tiny_llama_folder

TOKENS = np.random.default_rng(0).integers(0, 256, (1, 20))
_SLIDING = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LONG = {"type": "longrope", "short_factor": [1.5] * 8, "long_factor": [3.0] * 8}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
VARIANTS = [
    *({"model_type": kind} for kind in builder.BUILDERS),
    {"rope_scaling": _LLAMA3 | {"original_max_position_embeddings": 16}},
    {"tie_word_embeddings": False},
    {"model_type": "mistral", "sliding_window": 6},
    {"model_type": "gemma2", **_SLIDING},
    {"model_type": "gemma3_text", **_SLIDING},
    {"model_type": "phi3", "rope_scaling": _LONG, "original_max_position_embeddings": 64},
]


def error(converted, expected):
    job = DecoderJob(
        path=converted,
        precision="fp32",
        batch=1,
        capacity=20,
        timed_tokens=1,
        device=CPU,
        threads=1,
    )
    model = backend.prepare_decoder(job)
    got = [model.logits(model.step(part))[0] for part in (TOKENS[:, :19], TOKENS[:, 19:])]
    return np.linalg.norm(got - expected[0, 18:]) / np.linalg.norm(expected[0, 18:])


@pytest.mark.parametrize("settings", VARIANTS, ids=lambda each: json.dumps(each)[:60])
def test_each_architecture_with_random_weights_and_no_tokenizer(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))
    folder = tiny_llama(tmp_path / "m", weights=False, head_dim=16, pad_token_id=0, **settings)
    assert error(convert(folder, seed=3), logits_of(folder, TOKENS, seed=3)) < 1e-5


def test_the_builders_native_library_is_never_loaded():
    built()
    assert "onnxruntime_genai" not in sys.modules


@pytest.mark.parametrize(
    ("precision", "kind", "floats", "bits", "group_size"),
    [
        ("fp32", "cpu", "fp32", 32, None),
        ("fp16", "cuda", "fp16", 16, None),
        ("bf16", "cpu", "bf16", 16, None),
        ("int8", "cpu", "fp32", 9, 32),
        ("int4", "cpu", "fp32", 5, 32),
        ("int4", "cuda", "fp16", 4.5, 32),
    ],
)
def test_a_folder_is_read_as_it_was_built(precision, kind, floats, bits, group_size):
    found, (shape, parameters) = read_folder(built(precision, kind)), shape_of(CONFIG)
    assert (found.precision, found.floats) == (precision, floats)
    assert (found.bits_per_weight, found.group_size) == (bits, group_size)
    for size in ("hidden", "heads", "kv_heads", "head_size", "windows"):
        assert getattr(found, size) == getattr(shape, size)
    assert (found.layer_weights, found.head_weights) == (shape.layer_weights, shape.head_weights)
    assert (found.vocabulary, found.context, found.layers) == (256, 512, 2)
    assert found.in_place and not found.all_logits
    # The norms, and the embedding, which is a copy of the head.
    others = parameters - shape.layer_weights
    assert found.stored_bytes - found.weight_bytes == others * int(floats[2:]) // 8


def test_it_converts_once_and_runtimes_share_the_folder(capsys):
    first = built("int4")
    capsys.readouterr()
    assert convert(tiny_llama_folder(), "int4") == first
    assert "Converting" not in capsys.readouterr().err
    names = [file.name for file in builder.files(first)]
    assert names[:3] == ["model.onnx", SETTINGS, "model.onnx.data"] and "tokenizer.json" in names
    assert builder.version("bf16", "cpu") == builder.version("bf16", "cuda")
    assert builder.version("int4", "cpu") != builder.version("int4", "cuda")


def test_each_seed_has_a_folder_of_its_own(tmp_path):
    folder = tiny_llama(tmp_path / "m", weights=False)
    first, second = (convert(folder, "int4", seed=seed) / "model.onnx.data" for seed in (0, 1))
    assert first.read_bytes() != second.read_bytes()


@pytest.mark.parametrize(
    ("settings", "precision", "reason"),
    [
        ({"model_type": "gpt2"}, "fp32", "type gpt2 are not converted to ONNX, only .*llama"),
        ({"rope_scaling": _YARN}, "fp32", "would leave out its yarn scaling"),
        ({}, "fp8", "has no fp8"),
        ({"quantization_config": {"quant_method": "awq"}}, "int4", "already quantised"),
        ({"hidden_act": "mish"}, "fp32", "cannot convert it .*mish"),
    ],
)
def test_what_the_builder_lacks_is_unsupported(settings, precision, reason, tmp_path):
    with pytest.raises(Unsupported, match=reason):
        convert(tiny_llama(tmp_path / "m", **settings), precision)
    assert not list(tmp_path.glob("converted/*"))


def test_neither_a_pickle_nor_a_models_own_code_is_loaded(tmp_path):
    code = {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    folder = tiny_llama(tmp_path / "m", **code)
    (folder / "own.py").write_text("raise SystemExit('its code ran')")
    assert read_folder(convert(folder)).layers == 2
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="only a pickle"):
        convert(folder, "int4")


def test_a_long_conversion_tells_its_progress_which_renews_the_time_out(tmp_path, monkeypatch):
    notes = []
    monkeypatch.setattr(builder, "tell", notes.append)
    convert(tiny_llama(tmp_path / "quick"))
    assert not notes
    monkeypatch.setattr(builder, "_NOTE_EVERY_S", 0)
    convert(tiny_llama(tmp_path / "slow"))
    assert "Converting slow to ONNX in fp32: layer 2 of 2." in notes
    assert "Converting slow to ONNX in fp32: writing lm_head.MatMul.weight." in notes


def setting(key, value):
    def damage(folder):
        settings = json.loads((folder / SETTINGS).read_text())
        holder = settings["model"] if key in settings["model"] else settings["model"]["decoder"]
        holder[key] = value
        (folder / SETTINGS).write_text(json.dumps(settings))

    return damage


def cut(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:999])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (cut(SETTINGS), "is not JSON"),
        (cut("model.onnx"), "model.onnx is truncated"),
        (cut("model.onnx.data"), "are truncated: 999 of"),
        (lambda folder: (folder / "model.onnx").unlink(), "lacks 'model.onnx'"),
        (lambda folder: (folder / "model.onnx.data").unlink(), "are missing"),
        (lambda folder: (folder / SETTINGS).write_text("[]"), "does not describe one decoder"),
        (setting("head_size", "16"), r"does not describe one decoder.*head_size"),
        (setting("filename", "../model.onnx"), "outside its folder"),
        (setting("num_hidden_layers", 1), "takes the input 'past_key_values.1.key'"),
        (setting("num_hidden_layers", 3), "has no 'past_key_values.2.key'"),
        (setting("num_key_value_heads", 4), "shape of the cache"),
        (setting("head_size", 32), "does not fit"),
        (setting("vocab_size", 300), "shape of the logits"),
    ],
)
def test_a_damaged_folder_is_refused_with_its_cause(damage, cause, tmp_path):
    damage(folder := shutil.copytree(built(), tmp_path / "mine"))
    with pytest.raises(UserError, match=cause):
        read_folder(folder)


def test_settings_saved_with_a_byte_order_mark_are_read(tmp_path):
    folder = shutil.copytree(built(), tmp_path / "mine")
    (folder / SETTINGS).write_text((folder / SETTINGS).read_text(), encoding="utf-8-sig")
    assert read_folder(folder).hidden == 64
