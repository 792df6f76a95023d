"""Language models on torch, beside transformers' own forward pass with no cache."""

import json

import numpy as np
import pytest
import torch

from flopwatt import Unsupported
from flopwatt.backends import pretrained
from flopwatt.backends.decoder import DecoderJob
from flopwatt.backends.torch import TorchBackend, adapter, cpu, int4
from flopwatt.backends.torch.decoder.loading import load_model
from flopwatt.schema.errors import UserError
from support.language_models import tiny_llama, tiny_llama_folder

backend = TorchBackend()
TOKENS = np.random.default_rng(0).integers(3, 250, (2, 12))
DEPTH = 8
# Its vocabulary is no multiple of the kernels' tiles.
GPT2 = {"model_type": "gpt2", "n_embd": 64, "n_layer": 2, "n_head": 4, "vocab_size": 251}


def prepare(folder, precision="fp32", **changes):
    job = {"batch": 2, "capacity": 64, "timed_tokens": 1, "timed_depth": DEPTH, "threads": 1}
    job |= {"path": folder, "precision": precision, "device": backend.devices()[0], **changes}
    return backend.prepare_decoder(DecoderJob(**job))


def shape_only(folder, **settings):
    if settings["model_type"] != "gpt2":
        return tiny_llama(folder, weights=False, **settings)
    (folder / "config.json").write_text(json.dumps(settings))
    return folder


def stepped(decoder, start, end):
    return decoder.logits(decoder.step(TOKENS[:, start:end])).astype(np.float32)


def whole(folder):
    kind = pretrained.library("a test").AutoModelForCausalLM
    with torch.no_grad():
        model = kind.from_pretrained(folder, dtype=torch.float32)
        return model(torch.from_numpy(TOKENS), use_cache=False).logits.numpy()


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"model_type": "llama"},
        {"model_type": "qwen2", "tie_word_embeddings": False},
        {"model_type": "mistral", "sliding_window": 3},
        GPT2,
    ],
    ids=lambda settings: settings["model_type"],
)
def test_steps_and_rewinds_agree_with_the_tokens_run_whole(tmp_path, settings):
    load_model(shape_only(tmp_path, **settings), seed=5).save_pretrained(tmp_path / "saved")
    expected = whole(tmp_path / "saved")
    for decoder in (prepare(tmp_path, seed=5), prepare(tmp_path / "saved")):
        for start, end in [(0, 5), (5, 8), (8, 9), (9, 10), (8, 9), (8, 12), (2, 3), (0, 1)]:
            decoder.reset(start)
            assert error(stepped(decoder, start, end), expected[:, end - 1]) < 1e-5


def test_a_deep_cache_is_filled_in_pieces(monkeypatch):
    monkeypatch.setattr("flopwatt.backends.torch.decoder.binding._TOKENS_AT_ONCE", 10)
    expected, widths = whole(tiny_llama_folder())[:, -1], []
    decoder, attend = prepare(tiny_llama_folder()), torch.nn.functional.scaled_dot_product_attention

    def spy(query, *others, **options):
        widths.append(query.shape[2])
        return attend(query, *others, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    assert error(stepped(decoder, 0, 12), expected) < 1e-5
    assert widths[::2] == [5, 5, 2]


def test_attention_sees_the_depth_and_not_the_capacity(monkeypatch):
    decoder, seen = prepare(tiny_llama_folder()), set()
    stepped(decoder, 0, DEPTH)
    attend = torch.nn.functional.scaled_dot_product_attention

    def spy(query, keys, values, **options):
        seen.add((keys.shape[2], keys.data_ptr()))
        return attend(query, keys, values, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    for _ in range(3):
        decoder.reset(DEPTH)
        stepped(decoder, DEPTH, DEPTH + 1)
    # One place in memory for each of the two layers.
    assert [length for length, _ in seen] == [DEPTH + 1] * 2
    decoder.reset(60)
    with pytest.raises(ValueError, match="65 tokens do not fit"):
        stepped(decoder, 0, 5)


def test_only_the_timed_step_is_compiled_and_it_takes_new_tokens(monkeypatch):
    calls = []

    def compiled(program, operands, whole):
        return lambda *values: calls.append(values[1]) or program(*values)

    monkeypatch.setattr(adapter, "compiled", compiled)
    decoder = prepare(tiny_llama_folder(), options={"mode": "compile"})
    found = [stepped(decoder, *span) for span in [(0, 8), (8, 9), (9, 10)]]
    assert calls == [DEPTH]
    assert error(np.stack(found, 1), whole(tiny_llama_folder())[:, 7:10]) < 1e-5


@pytest.mark.parametrize(
    ("precision", "least", "most", "bits"),
    [
        ("fp32", 0, 1e-5, 32),
        ("fp16", 1e-4, 1e-2, 16),
        ("bf16", 1e-3, 0.06, 16),
        ("int8", 1e-3, 0.08, 8 + 16 / 72),
        ("int4", 0.08, 0.6, 5),
    ],
)
def test_each_precision_loses_its_share_and_says_what_ran(precision, least, most, bits):
    decoder = prepare(tiny_llama_folder(), precision)
    stepped(decoder, 0, DEPTH)
    found = stepped(decoder, DEPTH, DEPTH + 1)
    assert least <= error(found, whole(tiny_llama_folder())[:, DEPTH]) < most
    ran, quantised = decoder.inspect(), precision.startswith("int")
    assert ran.bits_per_weight == pytest.approx(bits, abs=0.02)
    assert ran.emulated == (not quantised and not cpu.computes_in(precision))
    assert ran.precision == ("fp32" if ran.emulated else precision)
    assert ran.activations == ("bf16" if quantised else precision)
    assert (ran.device, bool(ran.kernels)) == ("cpu", quantised)
    assert ran.group_size == (32 if precision == "int4" else None)
    if not quantised:
        assert (ran.cache, decoder.weight_bytes) == (precision, 90_432 * bits // 8)


@pytest.mark.parametrize("outputs", [16, 251, 1100])
def test_the_int4_kernel_multiplies_by_the_rounded_weights(outputs):
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(outputs, 96, generator=generator)
    weight[1] = 0
    rows = torch.randn(3, 96, generator=generator).bfloat16()
    values, scales = int4.quantise(weight)
    steps = scales.float().repeat_interleave(32, 1)
    rounded = (values - 8) * steps
    # A weight that is nearly as large as the largest, with the other sign, is clipped to 7.
    assert ((rounded - weight).abs() <= 1.04 * steps.abs()).all()
    for layout in (weight, weight.t().contiguous().t()):
        assert error(int4.pack(layout).multiply(rows).float(), rows.float() @ rounded.T) < 4e-3


def test_gpt2_is_quantised_though_its_weights_are_transposed(tmp_path):
    folder = shape_only(tmp_path, **GPT2)
    exact, lossy = (stepped(prepare(folder, p, seed=1), 0, 9) for p in ("fp32", "int8"))
    assert 1e-3 < error(lossy, exact) < 0.05


def test_an_offset_that_gpt2s_logits_share_is_not_rounded(tmp_path):
    model = load_model(shape_only(tmp_path, **GPT2), seed=1)
    # Its layer norms take the offset out of the embeddings again.
    model.lm_head.weight += 5
    model.save_pretrained(tmp_path)
    exact, lossy = (stepped(prepare(tmp_path, p), 0, 9) for p in ("fp32", "int4"))
    assert error(lossy, exact) < 0.4


def test_random_weights_follow_the_seed_and_not_the_precision(tmp_path):
    folder = shape_only(tmp_path, model_type="llama")
    full, other = (load_model(folder, seed=seed).state_dict() for seed in (1, 2))
    half = load_model(folder, seed=1, dtype=torch.bfloat16)
    assert all(torch.equal(x, full[name].bfloat16()) for name, x in half.state_dict().items())
    assert half.lm_head.weight is half.model.embed_tokens.weight
    assert half.model.rotary_emb.inv_freq.dtype == torch.float32
    name = "model.layers.0.mlp.down_proj.weight"
    assert full[name].std() == pytest.approx(128**-0.5, rel=0.05)
    assert torch.linalg.matrix_rank(full[name]) == 64
    assert not torch.equal(full[name], other[name])
    assert not torch.equal(full[name], full[name.replace("0", "1")])
    assert prepare(folder, seed=1).inspect().random_weights


def test_weights_keep_their_digits_whatever_type_the_settings_name(tmp_path):
    found = load_model(tiny_llama(tmp_path, dtype="bfloat16")).lm_head.weight
    assert torch.equal(found, load_model(tiny_llama_folder()).lm_head.weight)


@pytest.mark.parametrize(
    ("settings", "precision", "words"),
    [
        ({"model_type": "mamba"}, "fp32", "cannot go back"),
        ({"model_type": "mixtral", "num_local_experts": 2}, "int4", "stay in floats"),
        ({"model_type": "llama", "intermediate_size": 72}, "int4", "multiple of 32"),
        ({"model_type": "llama", "intermediate_size": 72}, "int8", "multiple of 16"),
        ({"model_type": "llama"}, "fp8", "no kernel"),
        ({"model_type": "vit"}, "fp32", "no causal language model"),
    ],
)
def test_refusals(tmp_path, settings, precision, words):
    with pytest.raises(Unsupported, match=words):
        prepare(shape_only(tmp_path, **settings), precision, seed=0)


def test_weights_that_do_not_fit_the_settings_are_not_made_up(tmp_path):
    tiny_llama(tiny_llama(tmp_path), weights=False, num_hidden_layers=3)
    with pytest.raises(UserError, match="would fill with random numbers"):
        prepare(tmp_path)
