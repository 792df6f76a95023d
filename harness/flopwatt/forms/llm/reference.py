"""What the original model computes. It is run once, and kept in the cache by content."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from msgspec import Struct, json

from flopwatt.core.plan.records import Case
from flopwatt.core.runner.machine import describe_host
from flopwatt.forms.llm.records import GGUF, ONNX, LanguageModel, Step, step_of
from flopwatt.forms.llm.source import hub_model
from flopwatt.forms.llm.text import timed_rows
from flopwatt.graph.data import Array
from flopwatt.models.cache import cached
from flopwatt.schema.precision import is_quantised

_CHECKED_TOKENS = 129
# The check needs only so many of a position's logits.
_CHECKED_LOGITS = 2048
# A score is a token's distance below the likeliest, in steps of this many nats. That adds 1e-8 to
# a KL. The 16 bits reach 32 nats, and a million tokens below that have a chance of 1e-8 together.
_NATS = 2.0**-11
# Beside the weights: the activations, the logits and the rest of the machine.
_ROOM = 1.4
_BY_LLAMA_CPP = "llama.cpp's plain CPU kernels on the same file, with each sequence run whole"
_FILE = "reference.npy"
# Changes with what the files hold, and with how random weights are drawn.
_LAYOUT = 1

# From a sequence's tokens, and the first position that is wanted, to the logits from there on.
Original = Callable[[Sequence[int], int], Array]


class Reference(Struct, frozen=True, kw_only=True):
    # Files of NumPy. For each position of `first_row`: `sampled` of the original's logits.
    logits: str | None = None
    # For each chunk, and each of its positions that is `scored`: the score of every token.
    scores: str | None = None
    # Why there are none.
    reason: str | None = None
    # The weights did not fit the host until they were rounded to bf16.
    rounded: bool = False
    label: str = ""


def reference_of(case: Case, threads: int) -> bytes:
    """A `Reference`. It does not depend on the case's phase, sizes or precision."""
    step = original_step(case)
    model, text = step.model, step.text
    if model.format == ONNX:
        return json.encode(Reference(reason=_no_original(model)))
    memory, is_file = describe_host().memory_bytes or math.inf, model.format == GGUF
    least = _stored_bytes(model) if is_file else 2 * (model.parameters or 0)
    if (needed := _ROOM * least) > memory:
        reason = (
            f"the original needs about {needed / 2**30:,.1f} GiB of memory, "
            f"and the host has {memory / 2**30:,.1f} GiB"
        )
        return json.encode(Reference(reason=reason))
    rounded = _ROOM * _stored_bytes(model) > memory
    original = cache(partial(load_original, model, threads, rounded))
    timed, runtime = first_row(step), version("llama-cpp-python" if is_file else "transformers")

    def kept(name: str, tokens: object, compute: Callable[[], Array]) -> str:
        recipe = [name, _LAYOUT, model.digest, model.seed, rounded, tokens, runtime]
        label = f"{model.name}: the original's {name}"
        entry = cached(recipe, label, lambda folder: np.save(folder / _FILE, compute()), quiet=True)
        return str(entry / _FILE)

    logits = kept("logits", timed, lambda: sampled(original()(timed, 0)))
    label = _BY_LLAMA_CPP if is_file else "transformers in fp32"
    label += ", with weights rounded to bf16" if rounded else ""
    if is_quantised(model.precision):
        # Against itself it would read as lossless, and pass any limit.
        return json.encode(Reference(logits=logits, label=label, reason=_no_original(model)))
    scores = kept(
        "scores", text.chunks, lambda: np.stack([_scores(original(), c) for c in text.chunks])
    )
    return json.encode(Reference(logits=logits, scores=scores, rounded=rounded, label=label))


def _no_original(model: LanguageModel) -> str:
    also = " or its F16 file" if model.format == GGUF else ""
    return (
        f"{model.name} has no original to be compared with; run its Hugging Face folder{also}, and "
        "give this one with --variant"
    )


def original_step(case: Case) -> Step:
    return step_of(case.variant.original if case.variant else case)


def first_row(step: Step) -> list[int]:
    """The sequence that the original is run on for the check: that of the default sizes."""
    row: list[int] = timed_rows(step.text, 1, _CHECKED_TOKENS)[0, : step.model.positions].tolist()
    return row


def scored(chunk: Sequence[int]) -> range:
    """The positions whose prediction of the next token counts: the second half, but the last."""
    return range(len(chunk) // 2, len(chunk) - 1)


def sampled(logits: Array) -> Array:
    """Evenly spread over the vocabulary, which is the last axis."""
    return logits[..., :: max(1, logits.shape[-1] // _CHECKED_LOGITS)]


def as_logits(scores: Array) -> Array:
    return scores * -_NATS


def stored(file: str) -> Array:
    found: Array = np.load(Path(file), mmap_mode="r")
    return found


def load_original(model: LanguageModel, threads: int, rounded: bool) -> Original:
    if model.format == GGUF:
        from flopwatt.backends.llamacpp import original

        return original.load(model.path, threads)
    from flopwatt.backends.torch.decoder.original import load

    return load(hub_model(model), model.seed, threads, rounded=rounded)


def _stored_bytes(model: LanguageModel) -> int:
    if model.stored_bytes is not None:
        return model.stored_bytes
    if model.seed is not None:
        return 4 * (model.parameters or 0)
    return sum(file.stat().st_size for file in hub_model(model).weights())


def _scores(original: Original, chunk: Sequence[int]) -> Array:
    logits = original(chunk[:-1], scored(chunk).start)
    steps = np.ceil((logits.max(axis=-1, keepdims=True) - logits) / _NATS)
    return np.asarray(np.minimum(steps, 2**16 - 1), np.uint16)
