"""Builds a causal language model weight by weight, each straight into its type and its device."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from flopwatt.backends import pretrained
from flopwatt.backends.base import Unsupported
from flopwatt.backends.pretrained import SavedModel
from flopwatt.backends.torch.decoder.low_bit import CentredLinear, LowBitLinear, Scheme
from flopwatt.backends.torch.decoder.random_weights import RandomMatrices

_STORED = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}

# Gives the weight of that name on the model's device, in that type.
_Read = Callable[[str, torch.dtype], Tensor]


def load_model(
    folder: Path,
    *,
    seed: int | None = None,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    scheme: Scheme | None = None,
) -> Any:
    """The model of transformers, with the folder's weights or, given a `seed`, random ones.

    A `scheme` quantises its linear layers. Raises `UserError` or `Unsupported`.
    """
    device = torch.device(device)
    settings = json.loads((folder / pretrained.CONFIG).read_bytes())
    saved = SavedModel(name=folder.name, folder=folder, config=settings)
    config = pretrained.read_config(saved)
    if seed is None and settings.get("quantization_config"):
        raise Unsupported("its weights are already quantised, for kernels that torch lacks")
    model = _without_matrices(saved, config, dtype, seed or 0)
    if seed is None:
        source = pretrained.load(saved, config, type(model), dtype=stored_type(folder) or dtype)
        read = _saved_weights(source, device)
        for name in dict(model.named_buffers()).keys() & source.state_dict().keys():
            model.get_buffer(name).copy_(source.get_buffer(name))
    else:
        source, read = model, _random_weights(model, seed, device)
    # Tied weights go by the first of their names.
    first = {weight: name for name, weight in source.named_parameters()}
    names = {name: first[each] for name, each in source.named_parameters(remove_duplicate=False)}
    if scheme is not None:
        _quantise(model, lambda name, dtype: read(names[name], dtype), scheme)
    made: dict[str, nn.Parameter] = {}
    for name, empty in list(model.named_parameters(remove_duplicate=False)):
        if names[name] not in made:
            made[names[name]] = nn.Parameter(read(names[name], empty.dtype), requires_grad=False)
        _put(model, name, made[names[name]])
    return model.to(device).eval()


def _without_matrices(saved: SavedModel, config: Any, dtype: torch.dtype, seed: int) -> Any:
    """The model with its buffers, norms and biases as transformers starts them, on the host."""
    transformers = pretrained.library(saved.name)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise Unsupported(f"transformers has no causal language model of type {config.model_type}")
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=dtype, trust_remote_code=False
        )
    for name, buffer in list(model.named_buffers(remove_duplicate=False)):
        _put(model, name, torch.zeros(buffer.shape, dtype=buffer.dtype))
    for name, weight in list(model.named_parameters(remove_duplicate=False)):
        if weight.ndim < 2:
            _put(model, name, nn.Parameter(torch.zeros(weight.shape, dtype=weight.dtype)))
    with torch.random.fork_rng(devices=()):
        torch.default_generator.manual_seed(seed)
        model.initialize_weights()
    return model


def stored_type(folder: Path) -> torch.dtype | None:
    """The one type of the files' weights. In that, transformers maps them and copies nothing."""
    from safetensors import SafetensorError, safe_open

    found = set()
    try:
        for file in folder.glob("*.safetensors"):
            with safe_open(file, "pt") as weights:
                found |= {weights.get_slice(key).get_dtype() for key in weights.offset_keys()}
    except (SafetensorError, OSError):
        # Loading says what is wrong, if it needs that file.
        return None
    floats = found & _STORED.keys()
    return _STORED[floats.pop()] if len(floats) == 1 else None


def _saved_weights(source: nn.Module, device: torch.device) -> _Read:
    # Cast after the move, or the host would hold a copy.
    return lambda name, dtype: source.get_parameter(name).detach().to(device).to(dtype)


def _random_weights(model: Any, seed: int, device: torch.device) -> _Read:
    weights = dict(model.named_parameters())
    longest = max(weight.shape[-1] for weight in weights.values() if weight.is_meta)
    matrices = RandomMatrices(seed, longest_row=longest, device=device)
    transposed = {layer.weight for layer in _linear_layers(model).values() if _transposes(layer)}

    def read(name: str, dtype: torch.dtype) -> Tensor:
        weight: Tensor = weights[name]
        if not weight.is_meta:
            return weight.detach().to(device, dtype)
        inputs = weight.shape[0 if weight in transposed else -1]
        return matrices.draw(name, weight.shape, dtype, inputs)

    return read


def _quantise(model: Any, read: _Read, scheme: Scheme) -> None:
    layers = _linear_layers(model)
    for name, weight in model.named_parameters():
        owner = name.rpartition(".")[0]
        looked_up = isinstance(model.get_submodule(owner), nn.Embedding)
        if weight.ndim > 1 and owner not in layers and not looked_up:
            raise Unsupported(f"{name} is not in a plain linear layer, so it would stay in floats")
    for name, layer in layers.items():
        weight = read(f"{name}.weight", torch.float32)
        bias = None if layer.bias is None else read(f"{name}.bias", layer.bias.dtype)
        weight = weight.t() if _transposes(layer) else weight
        # GPT-2's logits share a large offset, whose rounding would drown their differences.
        centred = model.config.model_type == "gpt2" and name == "lm_head"
        _put(model, name, (CentredLinear if centred else LowBitLinear)(weight, bias, scheme))


def _linear_layers(model: nn.Module) -> dict[str, Any]:
    """Subclasses are left out, since they may do anything with their weights."""
    from transformers.pytorch_utils import Conv1D

    return {name: x for name, x in model.named_modules() if type(x) in (nn.Linear, Conv1D)}


def _transposes(layer: nn.Module) -> bool:
    """GPT-2's layers hold their weights as (inputs, outputs)."""
    return not isinstance(layer, nn.Linear)


def _put(model: nn.Module, name: str, value: Tensor | nn.Module) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(model.get_submodule(owner), attribute, value)
