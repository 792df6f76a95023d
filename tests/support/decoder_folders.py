"""The tiny Llama as the folders that flopwatt gives to ONNX Runtime and OpenVINO."""

import os
from functools import cache
from unittest import mock

from flopwatt.forms.llm import builder
from flopwatt.models.hub import find_model
from support.language_models import tiny_llama_folder


def convert(folder, precision="fp32", device_kind="cpu", seed=None):
    """Into a cache beside `folder`."""
    with mock.patch.dict(os.environ, FLOPWATT_CACHE=str(folder.parent / "converted")):
        return builder.build(find_model(folder), folder.name, seed, precision, device_kind)


@cache
def built(precision="fp32", device_kind="cpu"):
    """One for all the tests of a process, which must leave it unchanged."""
    return convert(tiny_llama_folder(), precision, device_kind)


def logits_of(folder, tokens, seed=None):
    """What transformers computes in fp32, for every position."""
    import torch

    from flopwatt.backends.torch.decoder.loading import load_model

    with torch.no_grad():
        return load_model(folder, seed=seed)(torch.from_numpy(tokens)).logits.numpy()
