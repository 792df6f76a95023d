"""From a folder or a hub name to a language model. It reads settings and headers, and no more."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from flopwatt.backends import onnx_decoder
from flopwatt.backends.pretrained import require_extra
from flopwatt.core.plan.hub_names import CONFIG, HubName, NotDownloaded, has_weights
from flopwatt.forms.llm.records import GGUF, ONNX, TRANSFORMERS, LanguageModel
from flopwatt.forms.llm.shape import Shape, shape_of, size_in
from flopwatt.forms.llm.weights import sampled_digest, tensor_sizes
from flopwatt.models.hub import HubModel, find_model
from flopwatt.schema.errors import UserError

EXTRA, GGUF_EXTRA = "llm", "llamacpp"
_SEED = 0
_CAUSAL = ("ForCausalLM", "LMHeadModel")
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
# What a checkpoint may hold besides parameters: masks and frequencies that older libraries saved.
_BUFFERS = (".attn.bias", ".attn.masked_bias", ".inv_freq")


def find(what: HubName | Path) -> HubModel | None:
    """None for what is no causal language model in Hugging Face's format."""
    # Planning decides from the settings whether to ask for the weights, so they come separately.
    wants_weights = isinstance(what, HubName) and what.may_download and _is_cached(what)
    model = find_model(what)
    if not _is_causal(model.config):
        return None
    _check(model)
    if wants_weights:
        model.weights(also=_TOKENIZER)
    return model


def from_settings(model: HubModel) -> LanguageModel:
    """What is known before any weights are here."""
    config = model.config
    shape, parameters = shape_of(config) or (None, None)
    vocabulary = size_in(config, "vocab_size")
    if vocabulary is None:
        raise UserError(
            f"The {CONFIG} of {model.name} gives no vocab_size.",
            "Use the file that `save_pretrained` wrote for a model that takes only text.",
        )
    random = model.source is None and not has_weights(model.folder)
    return LanguageModel(
        name=model.name,
        folder=str(model.folder),
        format=TRANSFORMERS,
        digest=sampled_digest(_sorted(config), ()),
        seed=_SEED if random else None,
        revision=model.revision,
        vocabulary=vocabulary,
        positions=size_in(config, "max_position_embeddings", "n_positions", "max_seq_len"),
        parameters=parameters,
        shape=shape,
        absent=not random,
    )


def with_weights(model: LanguageModel, source: HubModel) -> LanguageModel:
    """Raises `NotDownloaded`. A shape that the files do not bear out is dropped."""
    files = source.weights()
    sizes = {n: size for n, size in tensor_sizes(files).items() if not n.endswith(_BUFFERS)}
    stored = sum(sizes.values())
    # A tied head may have been saved all the same.
    agrees = model.parameters in (stored, stored - sizes.get("lm_head.weight", 0))
    return structs.replace(
        model,
        digest=sampled_digest(_sorted(source.config), files),
        parameters=model.parameters if agrees else stored,
        shape=model.shape if agrees else None,
        absent=False,
    )


def from_onnx(name: str, folder: Path) -> LanguageModel:
    require_extra(name, "onnx", extra=EXTRA)
    found = onnx_decoder.read_folder(folder)
    shape = Shape(
        hidden=found.hidden,
        heads=found.heads,
        kv_heads=found.kv_heads,
        head_size=found.head_size,
        windows=found.windows if len(found.windows) == found.layers else (None,) * found.layers,
        layer_weights=found.layer_weights,
        head_weights=found.head_weights,
        all_logits=found.all_logits,
    )
    return LanguageModel(
        name=name,
        folder=str(folder),
        format=ONNX,
        digest=sampled_digest(None, found.files),
        precision=found.precision,
        vocabulary=found.vocabulary,
        positions=found.context,
        # The file does not say whether its embedding table is a copy of its head.
        parameters=None,
        stored_bytes=found.stored_bytes,
        weight_bits=found.bits_per_weight,
        floats=found.floats,
        shape=shape,
    )


def from_file(file: Path) -> LanguageModel:
    """A `.gguf`."""
    require_extra(file.name, "gguf", "llama_cpp", extra=GGUF_EXTRA)
    from flopwatt.forms.llm import gguf_header, gguf_model

    return gguf_model.from_gguf(gguf_header.read_header(file))


def hub_model(model: LanguageModel) -> HubModel:
    return replace(find_model(model.path), name=model.name)


def check_unchanged(model: LanguageModel) -> None:
    if _digest_now(model) != model.digest:
        raise UserError(f"{model.name} changed during the run.", "Start a new run.")


def _digest_now(model: LanguageModel) -> str:
    if model.format == GGUF:
        return sampled_digest(None, model.files)
    if model.format == ONNX:
        return from_onnx(model.name, model.path).digest
    source = hub_model(model)
    now = from_settings(source)
    return (with_weights(now, source) if now.absent else now).digest


def _is_cached(what: HubName) -> bool:
    try:
        find_model(structs.replace(what, may_download=False))
    except NotDownloaded:
        return False
    return True


def _is_causal(config: Mapping[str, Any]) -> bool:
    named = config.get("architectures")
    if isinstance(named, list) and named:
        return str(named[0]).endswith(_CAUSAL) and not config.get("is_encoder_decoder")
    # Settings that were saved without a model name no architecture.
    return shape_of(config) is not None


def _check(model: HubModel) -> None:
    require_extra(model.name, "torch", "transformers", extra=EXTRA)
    if "auto_map" in model.config and shape_of(model.config) is None:
        raise UserError(
            f"{model.name} needs Python code of its own, and flopwatt runs none from a hub.",
            "If transformers has this architecture too, take auto_map out of a copy's config.json.",
        )
    if "quantization_config" in model.config:
        raise UserError(
            f"{model.name} is already quantised, so it cannot stand as the original.",
            "Name the model that it was made from, and add --precision int4.",
        )


def _sorted(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [(key, _sorted(value[key])) for key in sorted(value)]
    return value
