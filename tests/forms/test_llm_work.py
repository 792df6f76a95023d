"""A language model's sizes, and the work of a step."""

import json

import pytest
from msgspec.structs import replace

from flopwatt import Device
from flopwatt.forms.llm.demand import demand_of
from flopwatt.forms.llm.records import LanguageModel, Step, Text
from flopwatt.forms.llm.shape import shape_of
from flopwatt.forms.llm.specs import MODELS, SHAPES
from flopwatt.forms.llm.work import planned_work, work_as_ran
from flopwatt.schema.result import Ran
from support.language_models import CONFIG

SHIPPED = {
    "smollm2-135m": 134_515_008,
    "qwen2.5-0.5b": 494_032_768,
    "llama-3.2-1b": 1_235_814_400,
    "llama-3.2-3b": 3_212_749_824,
    "mistral-7b-v0.3": 7_248_023_552,
    "llama-3-8b": 8_030_261_248,
    "llama-3.1-8b": 8_030_261_248,
}
# The tiny Llama's two layers, its head, and the keys and values of one token in one layer.
LAYERS, HEAD, ENTRY = 2 * (2 * 64 * 64 + 2 * 32 * 64 + 3 * 64 * 128), 256 * 64, 2 * 32
# For each pair of a query and a key, in one layer.
PAIR = 4 * 64


def sized(kind, hidden, inner, layers, heads, kv_heads, vocabulary, **more):
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    sizes = dict(zip(names, (hidden, inner, layers, heads), strict=True))
    return sizes | {
        "model_type": kind,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        **more,
    }


def step(batch=1, depth=0, tokens=1, **settings):
    shape, parameters = shape_of(CONFIG | settings) or (None, None)
    known = {"vocabulary": 256, "positions": None, "parameters": parameters, "shape": shape}
    model = LanguageModel(name="m", folder="", format="transformers", digest="", **known)
    text = Text(timed=(), chunks=(), made_up=True)
    return Step(model=model, text=text, phase="", batch=batch, depth=depth, tokens=tokens)


def test_each_shipped_shape_has_the_published_number_of_parameters():
    configs = {f.parent.name: json.loads(f.read_text()) for f in SHAPES.glob("*/config.json")}
    assert {name: shape_of(config)[1] for name, config in configs.items()} == SHIPPED
    assert list(MODELS) == list(SHIPPED)


GPT2 = {"n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024, "vocab_size": 50257}
EXPERTS = {"moe_intermediate_size": 768, "num_experts_per_tok": 8, "head_dim": 128}


@pytest.mark.parametrize(
    ("config", "parameters"),
    [
        ({"model_type": "gpt2", **GPT2}, 124_439_808),
        (sized("phi3", 3072, 8192, 32, 32, 32, 32064), 3_821_079_552),
        (sized("qwen3", 1024, 3072, 28, 16, 8, 151936, tie_word_embeddings=True), 596_049_920),
        (sized("gemma", 2048, 16384, 18, 8, 1, 256000), 2_506_172_416),
        (sized("gemma2", 2304, 9216, 26, 8, 4, 256000), 2_614_341_888),
        (sized("gemma3_text", 1152, 6912, 26, 4, 1, 262144), 999_885_952),
        (sized("smollm3", 2048, 11008, 36, 16, 4, 128256), 3_075_098_624),
        (sized("mixtral", 4096, 14336, 32, 32, 8, 32000), 46_702_792_704),
        (sized("qwen3_moe", 2048, 6144, 48, 32, 4, 151936, **EXPERTS), 30_532_122_624),
    ],
    ids=lambda value: value["model_type"] if isinstance(value, dict) else "",
)
def test_other_families_have_their_published_numbers(config, parameters):
    assert shape_of(config)[1] == parameters


@pytest.mark.parametrize(
    ("settings", "windows"),
    [
        ({"sliding_window": 8}, (None, None)),
        ({"model_type": "mistral"}, (4096, 4096)),
        ({"model_type": "mistral", "sliding_window": None}, (None, None)),
        ({"model_type": "qwen2", "sliding_window": 8, "max_window_layers": 1}, (None, None)),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 1}, (None, 4096)),
        ({"model_type": "gemma2"}, (4096, None)),
        ({"model_type": "gemma2", "layer_types": ["full", "sliding_attention"]}, (None, 4096)),
    ],
)
def test_windows(settings, windows):
    assert shape_of(CONFIG | settings)[0].windows == windows


def test_prefill_computes_logits_for_the_last_position_only():
    work = planned_work(step(batch=3, tokens=10), "fp32")
    assert work.flops == 3 * (2 * 10 * LAYERS + 2 * HEAD + 2 * PAIR * 55)
    assert (work.items, work.unit, work.cache_bytes) == (30, "tokens", 4 * 3 * 2 * ENTRY * 10)


def test_logits_that_nobody_wants_are_no_work():
    last = step(tokens=10)
    model = replace(last.model, shape=replace(last.model.shape, all_logits=True))
    assert planned_work(replace(last, model=model), "fp32") == planned_work(last, "fp32")


def test_a_card_must_hold_the_scales_the_table_and_the_tokens_outside_a_window():
    card = Device(slot="cuda:0", memory_bytes=2**40, decoder_format="transformers")

    def needed(precision, **sizes):
        return demand_of(step(**sizes), precision, card).device_bytes

    assert needed("fp16", depth=99, model_type="mistral", sliding_window=4) == needed(
        "fp16", depth=99
    )
    parameters = step().model.parameters
    assert needed("fp16") - needed("int4") == parameters * (16 - 5) // 8 - 2 * HEAD


def test_decode_reads_the_weights_once_and_each_sequences_cache():
    work = planned_work(step(batch=3, depth=9), "bf16")
    assert work.flops == 3 * (2 * LAYERS + 2 * HEAD + 2 * PAIR * 10)
    assert (work.items, work.bytes) == (3, 2 * (LAYERS + HEAD + 3 * 64 + 3 * 2 * ENTRY * 10))


def test_a_table_that_is_only_looked_up_is_stored_but_not_read():
    tied, apart = (planned_work(step(tie_word_embeddings=tie), "fp32") for tie in (True, False))
    assert (apart.bytes, apart.weight_bytes) == (tied.bytes, tied.weight_bytes + 4 * HEAD)


def test_a_window_bounds_attention_and_the_cache():
    window = {"model_type": "mistral", "sliding_window": 4}
    deep, level = (planned_work(step(depth=depth, **window), "fp32") for depth in (100, 3))
    assert deep == level == planned_work(step(depth=3), "fp32")
    prompt = planned_work(step(tokens=6, **window), "fp32")
    assert prompt.flops == 2 * 6 * LAYERS + 2 * HEAD + 2 * PAIR * (1 + 2 + 3 + 4 + 4 + 4)


def test_only_the_experts_in_use_count():
    expert, router = 2 * 3 * 64 * 128, 2 * 8 * 64
    dense, one = (planned_work(step(model_type=kind), "fp32") for kind in ("llama", "mixtral"))
    assert one.flops - dense.flops == 2 * (expert + router)
    assert one.bytes - dense.bytes == 4 * (expert + router)
    dense, many = (planned_work(step(500, model_type=k), "fp32") for k in ("llama", "mixtral"))
    assert many.bytes - dense.bytes == 4 * (7 * expert + router)


def test_bytes_are_those_that_the_runtime_reports():
    ran = Ran(precision="int4", bits_per_weight=5.0, cache="int8")
    work = work_as_ran(step(depth=9), "int4", ran, 123_456)
    assert (work.weight_bytes, work.cache_bytes) == (123_456, 2 * ENTRY * 10)
    assert work.bytes == (LAYERS + HEAD + 64) * 5 // 8 + work.cache_bytes
    scaled = work_as_ran(step(depth=9), "int4", ran, cache_bits=10.0)
    assert scaled.cache_bytes == 1.25 * work.cache_bytes
    silent = work_as_ran(step(depth=9), "int4", Ran(precision="int4"))
    assert (silent.bytes, silent.cache_bytes, silent.flops) == (None, None, work.flops)


@pytest.mark.parametrize(
    "settings",
    [
        {"model_type": "mamba"},
        {"model_type": []},
        {"hidden_size": "64"},
        {"num_hidden_layers": 9**9},
    ],
)
def test_what_is_not_understood_is_not_counted(settings):
    work = planned_work(step(**settings), "fp32")
    assert (work.flops, work.bytes, work.cache_bytes, work.items) == (None, None, None, 1)
