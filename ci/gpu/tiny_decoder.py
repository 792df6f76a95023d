"""The settings of small language models, which flopwatt runs with random weights."""

import json
from pathlib import Path

_LLAMA = {
    "hidden_size": 256,
    "intermediate_size": 352,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
_SETTINGS = {
    "llama": {"architectures": ["LlamaForCausalLM"], **_LLAMA},
    "mistral": {"architectures": ["MistralForCausalLM"], "sliding_window": 32, **_LLAMA},
    "gpt2": {"architectures": ["GPT2LMHeadModel"], "n_embd": 64, "n_layer": 2, "n_head": 2},
}
KINDS = tuple(_SETTINGS)


def save(parent: Path, kind: str) -> Path:
    folder = parent / f"tiny-{kind}"
    folder.mkdir()
    tokens = {"vocab_size": 301, "bos_token_id": 1, "eos_token_id": 2}
    (folder / "config.json").write_text(
        json.dumps({"model_type": kind, **tokens, **_SETTINGS[kind]})
    )
    return folder
