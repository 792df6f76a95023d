"""Refuses a `--variant` that is no version of its original."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from flopwatt.forms.llm.records import GGUF, TRANSFORMERS, LanguageModel
from flopwatt.forms.llm.source import hub_model
from flopwatt.forms.llm.text import tokenizer_of
from flopwatt.forms.llm.weights import embedding_rows
from flopwatt.graph.data import Array
from flopwatt.schema.errors import UserError

_ALONE = "Give a version of that very model, or run this one by itself."
_ROWS = 64
# The cosine between two embedding tables. Two-bit weights keep over 0.9, and unrelated ones give 0.
_RELATED = 0.5


def check_variant(variant: LanguageModel, original: LanguageModel) -> None:
    """A GGUF file brings its own tokens and settings, so all of those are compared."""
    if GGUF not in (variant.format, original.format):
        _check_counts(variant, original)
        return
    for model in (original, variant):
        if model.seed is not None:
            cause = f"{model.name} has random weights, so no file holds a version of it."
            raise UserError(cause, "Name a model that has its weights, or run the file by itself.")
    _check_tokens(variant, original)
    _check_shape(variant, original)
    _check_weights(variant, original)


def _check_counts(variant: LanguageModel, original: LanguageModel) -> None:
    if variant.vocabulary != original.vocabulary:
        raise UserError(
            f"It knows {variant.vocabulary:,} tokens, and {original.name} knows "
            f"{original.vocabulary:,}, so their logits cannot be compared.",
            _ALONE,
        )


def _check_tokens(variant: LanguageModel, original: LanguageModel) -> None:
    """Either may be padded further than the other."""
    ours, theirs = _tokens(variant), _tokens(original)
    if (
        not ours
        or not theirs
        or max(*ours, *theirs) >= min(variant.vocabulary, original.vocabulary)
    ):
        _check_counts(variant, original)
    # A converter marks as unused what it finds no text for, so only shared numbers can differ.
    for number in sorted(ours.keys() & theirs.keys()):
        if _spelling(ours[number]) != _spelling(theirs[number]):
            raise UserError(
                f"Its token {number:,} is {ours[number][:40]!r}, and that of {original.name} is "
                f"{theirs[number][:40]!r}, so their logits cannot be compared.",
                _ALONE,
            )


def _tokens(model: LanguageModel) -> Mapping[int, str]:
    if model.format == GGUF:
        from flopwatt.forms.llm import gguf_header, gguf_model

        return gguf_model.tokens_of(gguf_header.read_header(model.path))
    tokenizer = tokenizer_of(model)
    numbers = tokenizer.get_vocab() if tokenizer else {}
    return {number: token for token, number in numbers.items() if number < model.vocabulary}


def _spelling(token: str) -> str:
    """llama.cpp's converter makes an added token's spaces plain, and transformers' Gemma's tab."""
    return token.replace("\N{LOWER ONE EIGHTH BLOCK}", " ").replace("<0x09>", "\t")


def _check_shape(variant: LanguageModel, original: LanguageModel) -> None:
    ours, theirs = _sizes(variant), _sizes(original)
    for name in ours:
        if ours[name] != theirs.get(name, ours[name]):
            raise UserError(
                f"It is another model: it has {ours[name]:,} {name}, and {original.name} has "
                f"{theirs[name]:,}.",
                _ALONE,
            )


def _sizes(model: LanguageModel) -> dict[str, int]:
    if (shape := model.shape) is None:
        return {}
    return {
        "layers": len(shape.windows),
        "values a token": shape.hidden,
        "heads": shape.heads,
        "key heads": shape.kv_heads,
        "weights in its layers": shape.layer_weights + shape.experts * shape.expert_weights,
    }


def _check_weights(variant: LanguageModel, original: LanguageModel) -> None:
    shared = min(variant.vocabulary, original.vocabulary)
    numbers = range(0, shared, max(1, shared // _ROWS))
    ours, theirs = _embeddings(variant, numbers), _embeddings(original, numbers)
    if ours is None or theirs is None:
        return
    lengths = np.linalg.norm(ours) * np.linalg.norm(theirs)
    if ours.shape != theirs.shape or np.vdot(ours, theirs) <= _RELATED * lengths:
        cause = f"It is another model: its embedding table is nothing like that of {original.name}."
        raise UserError(cause, _ALONE)


def _embeddings(model: LanguageModel, numbers: Sequence[int]) -> Array | None:
    if model.format == GGUF:
        from flopwatt.forms.llm import gguf_header, gguf_model

        with suppress(NotImplementedError):
            return gguf_header.read_header(model.path).tensors[gguf_model.EMBEDDING].rows(numbers)
    if model.format == TRANSFORMERS and not model.absent:
        return embedding_rows(hub_model(model).weights(), numbers)
    return None
