"""How far a version's predictions are from the original's, through decode steps."""

import math
from collections.abc import Generator

import numpy as np
from msgspec import json

from flopwatt.backends.base import Backend
from flopwatt.core.plan.records import Item
from flopwatt.forms.llm.call import open_decoder
from flopwatt.forms.llm.proof import logits_after
from flopwatt.forms.llm.records import step_of
from flopwatt.forms.llm.reference import Reference, as_logits, original_step, scored, stored
from flopwatt.forms.llm.text import digest_of
from flopwatt.forms.llm.versions import version_of
from flopwatt.graph.data import Array
from flopwatt.models.outputs import NotComparable
from flopwatt.schema.fidelity import Fidelity


def measure(item: Item, backend: Backend, reference: bytes) -> Generator[None, None, Fidelity]:
    """Yields after each step. Raises `NotComparable`."""
    found = json.decode(version_of(reference).reference, type=Reference)
    if found.scores is None:
        raise NotComparable(found.reason)
    own, theirs = step_of(item.case).model, original_step(item.case)
    # Planning has made sure that any further tokens are padding.
    text, shared = theirs.text, min(own.vocabulary, theirs.model.vocabulary)
    first = text.chunks[0]
    sizes = {"capacity": len(first), "timed_depth": scored(first).start}
    decoder = open_decoder(item, backend, reference, batch=1, timed_tokens=1, **sizes)
    figures = []
    for chunk, scores in zip(text.chunks, stored(found.scores), strict=True):
        tokens, positions = np.array([chunk], np.int64), scored(chunk)
        decoder.reset(0)
        logits_after(decoder, tokens[:, : positions.start])
        for position, original in zip(positions, scores, strict=True):
            logits = logits_after(decoder, tokens[:, position : position + 1])[0]
            if logits.size != own.vocabulary:
                raise NotComparable(
                    f"it gives {logits.size:,} logits for {own.vocabulary:,} tokens"
                )
            following = chunk[position + 1]
            figures.append(_compared(logits[:shared], as_logits(original[:shared]), following))
            yield
    kl, top1, surprise = np.mean(figures, axis=0).tolist()
    return Fidelity(
        kl=max(kl, 0.0),
        top1=top1,
        perplexity_ratio=math.exp(min(surprise, 700)),
        samples=len(figures),
        samples_digest=digest_of(text.chunks),
        made_up=text.made_up,
    )


def _compared(logits: Array, original: Array, following: int) -> tuple[float, bool, float]:
    """The KL, whether the likeliest tokens agree, and the added surprise at the true one."""
    if not np.isfinite(logits).all():
        raise NotComparable("it gives NaN or infinity on the text")
    p, q = _log_chances(original), _log_chances(logits)
    return float(np.exp(p) @ (p - q)), p.argmax() == q.argmax(), p[following] - q[following]


def _log_chances(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))
