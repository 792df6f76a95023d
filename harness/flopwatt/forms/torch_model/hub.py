"""Text and image encoders in Hugging Face's format, as sources of PyTorch models.

Recognising one reads only its JSON files, since transformers takes seconds to import.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np

from flopwatt.backends import pretrained
from flopwatt.backends.pretrained import require_extra
from flopwatt.core.measure.timing import collector_paused
from flopwatt.core.plan.form import WorkloadSpec
from flopwatt.core.plan.hub_names import CONFIG, HubName
from flopwatt.core.plan.workloads import Declined
from flopwatt.forms.torch_model.source import BATCH, Source, spec_of
from flopwatt.graph.data import Array
from flopwatt.graph.workload import Parameter
from flopwatt.models.hub import HubModel, find_model
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Param

_LENGTH = "sequence_length"
_PIXELS = "pixel_values"
_PREPROCESSOR = "preprocessor_config.json"
_DEFAULT_LENGTH = 128
_DEFAULT_SIDE = 224
_HIDDEN = ("last_hidden_state",)
# The outputs, by how the architecture's name ends. A head for pre-training is left out.
_OUTPUTS = {
    "ForSequenceClassification": ("logits",),
    "ForTokenClassification": ("logits",),
    "ForQuestionAnswering": ("start_logits", "end_logits"),
    "ForImageClassification": ("logits",),
    "ForImageClassificationWithTeacher": ("logits",),
    "ForMaskedLM": _HIDDEN,
    "ForPreTraining": _HIDDEN,
    "ForMaskedImageModeling": _HIDDEN,
    "Model": _HIDDEN,
}
# Language models whose names end as a bare encoder's does.
_GENERATING = ("LMHeadModel", "DoubleHeadsModel")
# These number their positions from after the padding token's, as RoBERTa does.
_AFTER_PADDING = (
    *("camembert", "data2vec-text", "ibert", "longformer", "luke", "mpnet", "roberta"),
    *("roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod"),
)


@dataclass(frozen=True)
class _Encoder:
    architecture: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def recognise(what: HubName | Path) -> WorkloadSpec:
    """Raises `Declined` for what is no encoder, so that another form may still take it."""
    try:
        model = find_model(what)
        encoder = _encoder(model)
        require_extra(model.name, "torch", "transformers")
    except UserError as error:
        raise Declined(error.cause, error.remedy) from None
    if model.source is not None and model.source.may_download:
        _classes(model, encoder)  # so that a refusal comes before the weights
    text = _PIXELS not in encoder.inputs
    model.weights(also=() if text else (_PREPROCESSOR,))
    most = _positions(model) if text else {}
    sizes = {_LENGTH: min([_DEFAULT_LENGTH, *most.values()])} if text else _image_size(model)
    source = Source(
        name=model.name,
        builder=f"{__name__}:build",
        location=str(model.folder),
        digest=model.digest(),
        packages=("transformers",),
        axes={name: {1: _LENGTH} for name in encoder.inputs if text},
        revision=model.revision,
        most=most,
        note=_note(model, encoder),
    )
    parameters = [Parameter(name, int, size) for name, size in {BATCH: 1, **sizes}.items()]
    return spec_of(source, parameters, encoder.inputs)


# Collections would take a seventh of the time that transformers needs to load.
@collector_paused()
def build(source: Source, values: Mapping[str, Param]) -> tuple[Any, dict[str, Array]]:
    """The module in fp32, whatever type its weights were saved in, and seeded inputs."""
    from flopwatt.backends.torch.encoders import ImageEncoder, TextEncoder

    model = replace(find_model(Path(source.location)), name=source.name)
    if model.digest() != source.digest:
        raise UserError(f"{source.name} changed during the run.", "Start a new run.")
    encoder = _encoder(model)
    config, kind = _classes(model, encoder)
    config.use_cache, config.return_dict = False, True
    config.output_attentions = config.output_hidden_states = False
    # Many encoders were saved without a pooler, and the usual exports leave it out.
    pools = "add_pooling_layer" in signature(kind).parameters and encoder.outputs == _HIDDEN
    options = {"add_pooling_layer": False} if pools else {}
    model.weights()
    module = pretrained.load(model, config, kind, dtype="float32", **options)
    wrapper = ImageEncoder if _PIXELS in encoder.inputs else TextEncoder
    return wrapper(module, encoder.outputs), _examples(model, encoder, values)


def _encoder(model: HubModel) -> _Encoder:
    config = model.config
    named = config.get("architectures")
    if not isinstance(named, list) or not named:
        raise UserError(f"The {CONFIG} of {model.name} names no architecture.", pretrained.OWN_FILE)
    architecture = str(named[0])
    # Even under a name that transformers knows, such code may compute something else.
    if "auto_map" in config:
        raise pretrained.needs_its_code(model)
    outputs = next((names for end, names in _OUTPUTS.items() if architecture.endswith(end)), None)
    decodes = config.get("is_decoder") or config.get("is_encoder_decoder")
    if outputs is None or decodes or architecture.endswith(_GENERATING):
        raise _unsupported(model, architecture)
    if "quantization_config" in config:
        raise UserError(
            f"{model.name} is already quantised, so it cannot stand as the original.",
            "Name the model that it was made from, and add --precision int8.",
        )
    if _size(config, "num_channels"):
        return _Encoder(architecture, (_PIXELS,), outputs)
    if not _size(config, "vocab_size"):
        raise _unsupported(model, architecture)
    segments = ("token_type_ids",) if _size(config, "type_vocab_size") > 1 else ()
    return _Encoder(architecture, ("input_ids", "attention_mask", *segments), outputs)


def _classes(model: HubModel, encoder: _Encoder) -> tuple[Any, Any]:
    """Its settings and its module's class, as transformers has them."""
    config = pretrained.read_config(model)
    transformers = pretrained.library(model.name)
    if encoder.outputs == _HIDDEN:
        kind = transformers.MODEL_MAPPING.get(type(config), None)
    else:
        kind = getattr(transformers, encoder.architecture, None)
    if getattr(kind, "main_input_name", None) != encoder.inputs[0]:
        raise _unsupported(model, encoder.architecture)
    return config, kind


def _unsupported(model: HubModel, architecture: str) -> UserError:
    return UserError(
        f"{model.name} is a {architecture}, which is not among the text encoders, image encoders "
        "and classifiers that flopwatt builds.",
        pretrained.OWN_FILE,
    )


def _note(model: HubModel, encoder: _Encoder) -> str | None:
    if encoder.outputs != _HIDDEN:
        return None
    return (
        f"Of {model.name}, the encoder is timed, up to {_HIDDEN[0]}: "
        "without preparing its inputs, pooling or any head."
    )


def _size(settings: Mapping[str, Any], key: str) -> int:
    """Zero where it is absent, or is no positive whole number."""
    value = settings.get(key)
    return max(value, 0) if isinstance(value, int) else 0


def _positions(model: HubModel) -> dict[str, int]:
    most = _size(model.config, "max_position_embeddings") or _size(model.config, "n_positions")
    if model.config.get("model_type") in _AFTER_PADDING:
        most -= (_size(model.config, "pad_token_id") or 1) + 1
    return {_LENGTH: most} if most > 0 else {}


def _image_size(model: HubModel) -> dict[str, int]:
    """What the model's preprocessor gives it, or else what it was trained on."""
    given = model.settings(_PREPROCESSOR)
    crop = given.get("crop_size") if given.get("do_center_crop", True) else None
    for size in (crop, given.get("size"), model.config.get("image_size")):
        if isinstance(size, dict):
            size = size.get("shortest_edge") or [size.get("height"), size.get("width")]
        sides: list[Any] = size if isinstance(size, list) else [size, size]
        if len(sides) == 2 and all(isinstance(side, int) and side > 0 for side in sides):
            return {"height": sides[0], "width": sides[1]}
    return {"height": _DEFAULT_SIDE, "width": _DEFAULT_SIDE}


def _examples(model: HubModel, encoder: _Encoder, values: Mapping[str, Param]) -> dict[str, Array]:
    random, config, batch = np.random.default_rng(0), model.config, int(values.get(BATCH, 1))
    if _PIXELS in encoder.inputs:
        shape = (batch, config["num_channels"], int(values["height"]), int(values["width"]))
        return {_PIXELS: random.standard_normal(shape, np.float32)}
    # Special tokens, padding among them, lie at a vocabulary's ends.
    words = config["vocab_size"]
    ids = random.integers(words // 10, words - words // 10, (batch, int(values[_LENGTH])))
    return dict(zip(encoder.inputs, (ids, np.ones_like(ids), np.zeros_like(ids)), strict=False))
