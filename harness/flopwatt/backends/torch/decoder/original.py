"""A language model as transformers itself runs it: in fp32 on the CPU, whole and with no cache."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from flopwatt.backends import pretrained
from flopwatt.backends.pretrained import SavedModel
from flopwatt.backends.torch.decoder.loading import load_model, stored_type
from flopwatt.graph.data import Array


class _Widened(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight.float()


def load(
    saved: SavedModel, seed: int | None, threads: int, *, rounded: bool
) -> Callable[[Sequence[int], int], Array]:
    """From a sequence's tokens, and the first position that is wanted, to the logits from there.

    `rounded` keeps the weights in bf16, whatever they were saved in.
    """
    torch.set_num_threads(threads)
    dtype = torch.bfloat16 if rounded else stored_type(saved.folder) or torch.float32
    model = _model(saved, seed, dtype)
    # Each weight is widened only while it is used, so the model takes no more room than its files.
    for module in list(model.modules()):
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight.dtype != torch.float32:
                register_parametrization(module, name, _Widened(), unsafe=True)

    def logits(tokens: Sequence[int], first: int) -> Array:
        with torch.inference_mode():
            found: Array = model(torch.tensor([tokens]), use_cache=False).logits[0, first:].numpy()
        return found

    return logits


def _model(saved: SavedModel, seed: int | None, dtype: torch.dtype) -> Any:
    if seed is not None:
        return load_model(saved.folder, seed=seed, dtype=dtype)
    # Not by `load_model`, so that a fault there cannot hide in the reference too.
    config = pretrained.read_config(saved)
    kind = pretrained.library(saved.name).MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    return pretrained.load(saved, config, kind, dtype=dtype).eval()
