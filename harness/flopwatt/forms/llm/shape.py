"""A language model's sizes, worked out from its config.json alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

# No model comes near this, and a larger number would fill the memory while planning.
_MOST_LAYERS = 10_000


class Shape(Struct, frozen=True, kw_only=True):
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    # For each layer: how many tokens it attends to. None where that is all of them.
    windows: tuple[int | None, ...]
    # The weights that every token is multiplied with, in all layers. Experts are not among them.
    layer_weights: int
    head_weights: int
    # Those of one expert, in all layers.
    expert_weights: int = 0
    experts: int = 0
    active_experts: int = 0
    # The output head runs for every position of a prompt, not only for the last.
    all_logits: bool = False


@dataclass(frozen=True, kw_only=True)
class _Family:
    """How a `model_type` differs from Llama."""

    # What transformers assumes where config.json is silent.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    norms: int = 2
    # Queries and keys are normalised, head by head.
    head_norms: bool = False
    # Queries, keys and values always have a bias.
    input_bias: bool = False
    # One layer in so many attends to all tokens, and the others to a window.
    full_every: int | None = None


_QWEN = {"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28}
_GEMMA = {"tie_word_embeddings": True, "head_dim": 256, "num_key_value_heads": 16}
_GEMMA2 = _GEMMA | {"sliding_window": 4096, "num_key_value_heads": 4}
_FAMILIES = {
    "llama": _Family(),
    "mistral": _Family(defaults={"sliding_window": 4096, "num_key_value_heads": 8}),
    "mixtral": _Family(
        defaults={"num_key_value_heads": 8, "num_local_experts": 8, "num_experts_per_tok": 2}
    ),
    "phi3": _Family(),
    "smollm3": _Family(
        defaults={
            "tie_word_embeddings": True,
            "num_key_value_heads": 4,
            "use_sliding_window": False,
        }
    ),
    "qwen2": _Family(defaults=_QWEN | {"num_key_value_heads": 32}, input_bias=True),
    "qwen3": _Family(
        defaults=_QWEN | {"num_key_value_heads": 32, "head_dim": 128}, head_norms=True
    ),
    "qwen3_moe": _Family(
        defaults={"use_sliding_window": False, "num_key_value_heads": 4, "num_experts": 128},
        head_norms=True,
    ),
    "gemma": _Family(defaults=_GEMMA),
    "gemma2": _Family(defaults=_GEMMA2, norms=4, full_every=2),
    "gemma3_text": _Family(defaults=_GEMMA2, norms=4, head_norms=True, full_every=6),
}
UNDERSTOOD = ("gpt2", *_FAMILIES)


class _Unknown(Exception):
    """A size is absent, or is no positive whole number."""


def shape_of(config: Mapping[str, Any]) -> tuple[Shape, int] | None:
    """With the number of its parameters. None where the architecture is not understood."""
    kind = config.get("model_type")
    try:
        if kind == "gpt2":
            return _gpt2(config)
        family = _FAMILIES.get(kind) if isinstance(kind, str) else None
        return None if family is None else _llama({**family.defaults, **config}, family)
    except _Unknown:
        return None


def size_in(config: Mapping[str, Any], *keys: str) -> int | None:
    """The first of those settings that is a positive whole number."""
    values = map(config.get, keys)
    return next((value for value in values if type(value) is int and value > 0), None)


def _size(config: Mapping[str, Any], *keys: str) -> int:
    if (found := size_in(config, *keys)) is None:
        raise _Unknown
    return found


def _layers(config: Mapping[str, Any], key: str) -> int:
    if (layers := _size(config, key)) > _MOST_LAYERS:
        raise _Unknown
    return layers


def _llama(config: Mapping[str, Any], family: _Family) -> tuple[Shape, int]:
    hidden, layers = _size(config, "hidden_size"), _layers(config, "num_hidden_layers")
    heads = _size(config, "num_attention_heads")
    kv_heads = size_in(config, "num_key_value_heads") or heads
    head_size = size_in(config, "head_dim") or hidden // heads
    experts = size_in(config, "num_local_experts", "num_experts") or 0
    if experts and (config.get("mlp_only_layers") or config.get("decoder_sparse_step", 1) != 1):
        raise _Unknown
    inner = _size(config, "moe_intermediate_size", "intermediate_size")
    projected = (heads + 2 * kv_heads) * head_size
    attention, mlp = hidden * (projected + heads * head_size), 3 * hidden * inner
    # What is added or scales, and so is in no product.
    vectors = family.norms * hidden + 2 * head_size * family.head_norms
    if family.input_bias:
        vectors += projected
    elif config.get("attention_bias"):
        vectors += projected + hidden
    if config.get("mlp_bias"):
        vectors += 2 * inner + hidden
    shape = Shape(
        hidden=hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        windows=_windows(config, family, layers),
        # With experts, a router takes the place of the MLP.
        layer_weights=layers * (attention + (hidden * experts or mlp)),
        head_weights=hidden * _size(config, "vocab_size"),
        expert_weights=layers * mlp if experts else 0,
        experts=experts,
        active_experts=_size(config, "num_experts_per_tok") if experts else 0,
    )
    return shape, _in_matrices(shape, config) + layers * vectors + hidden


def _windows(config: Mapping[str, Any], family: _Family, layers: int) -> tuple[int | None, ...]:
    # Llama has no window, whatever its settings say.
    used = config["model_type"] not in ("llama", "gemma") and config.get("use_sliding_window", True)
    window = size_in(config, "sliding_window") if used else None
    kinds = config.get("layer_types")
    if isinstance(kinds, list) and len(kinds) == layers:
        slides = [kind == "sliding_attention" for kind in kinds]
    elif family.full_every:
        every = size_in(config, "sliding_window_pattern") or family.full_every
        slides = [(layer + 1) % every != 0 for layer in range(layers)]
    else:
        first = size_in(config, "max_window_layers") or 0
        slides = [layer >= first for layer in range(layers)]
    return tuple(window if each else None for each in slides)


def _gpt2(config: Mapping[str, Any]) -> tuple[Shape, int]:
    hidden, layers = _size(config, "n_embd"), _layers(config, "n_layer")
    heads, inner = _size(config, "n_head"), size_in(config, "n_inner") or 4 * hidden
    shape = Shape(
        hidden=hidden,
        heads=heads,
        kv_heads=heads,
        head_size=hidden // heads,
        windows=(None,) * layers,
        layer_weights=layers * hidden * (4 * hidden + 2 * inner),
        head_weights=hidden * _size(config, "vocab_size"),
    )
    vectors = layers * (9 * hidden + inner) + hidden * (2 + _size(config, "n_positions"))
    return shape, _in_matrices(shape, {"tie_word_embeddings": True, **config}) + vectors


def _in_matrices(shape: Shape, config: Mapping[str, Any]) -> int:
    """With the embedding table, unless that is the output head."""
    tables = 1 if config.get("tie_word_embeddings") else 2
    return shape.layer_weights + shape.experts * shape.expert_weights + tables * shape.head_weights
