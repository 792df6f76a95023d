"""A tiny Llama in Hugging Face's format, written with NumPy alone."""

import atexit
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

# Every product has a multiple of 32 inputs, which 4-bit groups need. A head has 16 values.
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 256,
    "max_position_embeddings": 512,
    "rope_theta": 10000.0,
    "rms_norm_eps": 1e-5,
    "hidden_act": "silu",
    "tie_word_embeddings": True,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def tiny_weights(seed=0, **settings):
    """Large enough that attention is sharp, so that a wrong position or cache shows."""
    config, random = CONFIG | settings, np.random.default_rng(seed)
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
    }
    shapes = {"model.embed_tokens": (config["vocab_size"], hidden), "model.norm": (hidden,)}
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = shapes["model.embed_tokens"]

    def draw(shape):
        values = random.standard_normal(shape)
        return 1 + values / 10 if len(shape) == 1 else values * 1.5 / np.sqrt(shape[1])

    return {f"{name}.weight": draw(shape).astype(np.float32) for name, shape in shapes.items()}


def tiny_llama(folder, *, weights=True, seed=0, **settings):
    """Writes it, with a tokenizer that has a token for each byte, or else only config.json."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | settings))
    if weights:
        save_tensors(folder / "model.safetensors", tiny_weights(seed, **settings))
        (folder / "tokenizer.json").write_text(json.dumps(_tokenizer()))
        tokenizer = {"tokenizer_class": "PreTrainedTokenizerFast"}
        (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    return folder


@cache
def tiny_llama_folder():
    """One for all the tests of a process, which must leave it unchanged."""
    parent = tempfile.mkdtemp(prefix="flopwatt-tests-")
    atexit.register(shutil.rmtree, parent, ignore_errors=True)
    return tiny_llama(Path(parent, "tiny-llama"))


def save_tensors(file, tensors):
    header, start = {"__metadata__": {"format": "pt"}}, 0
    for name, array in tensors.items():
        span = [start, start := start + array.nbytes]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    data = b"".join(array.tobytes() for array in tensors.values())
    file.write_bytes(len(text).to_bytes(8, "little") + text + data)


def byte_tokens():
    """A byte-level tokenizer spells each byte that does not print as a character above 255."""
    printed = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printed]
    return [chr(byte if byte in printed else 256 + others.index(byte)) for byte in range(256)]


def _tokenizer():
    vocabulary = {token: number for number, token in enumerate(byte_tokens())}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
