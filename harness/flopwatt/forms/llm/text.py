"""The tokens that a language model is run on: those of the shipped text, or of the user's."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np

from flopwatt.forms.llm.records import GGUF, LanguageModel, Text
from flopwatt.graph.data import Array
from flopwatt.schema.bounded import MB, SizeLimit, decoded, read_bounded
from flopwatt.schema.errors import UserError, describe_error

TOKENIZER = "tokenizer.json"
# Fidelity cuts a text into chunks of this many tokens, as `llama-perplexity -c 128` does.
CHUNK = 128
# Each chunk costs every version 63 decode steps.
_OWN_CHUNKS, _MOST_CHUNKS = 2, 16
_OWN_TOKENS = _OWN_CHUNKS * CHUNK
_LETTERS = 8
# Enough for the most chunks, even at 32 characters a token.
_CHARACTERS = 32 * _MOST_CHUNKS * CHUNK
_SAVE = "Save a few paragraphs of plain text as UTF-8, and name that file."
_COPY = "Copy the model's own tokenizer there, or remove this one."
_LIMIT = SizeLimit("a text", 64 * MB, "Save its first pages in a file of their own.")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_DOCUMENTS = ("%PDF-", "{\\rtf")

# From a text to its tokens, and the token that starts every sequence, if the model has one.
Encoder = Callable[[str], tuple[list[int], list[int]]]


def text_for(model: LanguageModel, samples: str | None, notes: list[str]) -> Text:
    """`samples` is the file of --samples. Raises `UserError`."""
    size = min(CHUNK, model.positions or CHUNK)
    encode = _encoder(model)
    if encode is None:
        if samples is not None:
            raise _no_tokens(model)
        tokens = tuple(seeded(model.vocabulary, _OWN_TOKENS).tolist())
        chunks = _chunks(tokens, [], size, _OWN_CHUNKS)
        return Text(timed=tokens, letters=tokens, chunks=chunks, made_up=True)
    own, start = encode(files(__package__).joinpath("text.txt").read_text(encoding="utf-8").strip())
    chunks = _chunks(own, start, size, _OWN_CHUNKS)
    if samples is not None:
        chunks = _users_chunks(Path(samples).expanduser(), encode, size, notes)
    letters = tuple(encode(" ".join(ascii_lowercase))[0][len(start) :])
    return Text(timed=tuple(own[:_OWN_TOKENS]), letters=letters, chunks=chunks, made_up=False)


def timed_rows(text: Text, batch: int, length: int) -> Array:
    """The text, repeated as needed. Each row starts at another place in it, and the first at 0.

    Each ends in letters, after which a wrong position changes the logits more than after prose.
    """
    rows, places = np.arange(batch)[:, None], np.arange(length)
    prose = np.take(text.timed, rows * max(1, len(text.timed) // batch) + places, mode="wrap")
    letters = np.take(text.letters, rows + places, mode="wrap")
    # From a multiple of 8, so that a prompt of 128 and a step at depth 128 share one sequence.
    tokens = np.where(places < (length - _LETTERS) // _LETTERS * _LETTERS, prose, letters)
    # Some models give noise unless a sequence begins with their own token for that.
    tokens[:, 0] = text.timed[0]
    return tokens.astype(np.int64)


def seeded(vocabulary: int, *shape: int) -> Array:
    # This generator's stream never changes.
    return np.random.RandomState(0).randint(vocabulary, size=shape, dtype=np.int64)


def read_text(file: Path) -> str:
    """With Unix line ends and composed accents, so that how it was saved changes no token."""
    try:
        data = read_bounded(file, _LIMIT, str(file))
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.", "Check the path.") from None
    if data.startswith((b"PK\x03\x04", b"\x93NUMPY")):
        raise UserError(
            f"{file} holds arrays or is an archive, and a language model takes text.", _SAVE
        )
    try:
        text = decoded(data)
    except UnicodeError as error:
        raise UserError(f"{file} is not UTF-8 text: {error}.", _SAVE) from None
    if _CONTROL.search(text) or text.startswith(_DOCUMENTS):
        raise UserError(f"{file} is not plain text in UTF-8.", _SAVE)
    start = re.sub(r"\r*\n|\r", "\n", text.strip()[: 2 * _CHARACTERS])
    return unicodedata.normalize("NFC", start)[:_CHARACTERS]


def digest_of(chunks: Sequence[Sequence[int]]) -> str:
    return hashlib.sha256(repr([list(chunk) for chunk in chunks]).encode()).hexdigest()[:16]


def _users_chunks(
    file: Path, encode: Encoder, size: int, notes: list[str]
) -> tuple[tuple[int, ...], ...]:
    text = read_text(file)
    if not text:
        raise UserError(f"{file} holds no text.", _SAVE)
    tokens, start = encode(text)
    if len(tokens) < size:
        raise UserError(
            f"{file} is too short: it has {len(tokens)} tokens, and fidelity needs {size}.",
            f"Give at least {size} words, or leave --samples out.",
        )
    if len(tokens) >= (_MOST_CHUNKS + 1) * size:
        notes.append(f"Only the first {_MOST_CHUNKS * size:,} tokens of {file.name} are judged.")
    return _chunks(tokens, start, size, _MOST_CHUNKS)


def _chunks(
    tokens: Sequence[int], start: Sequence[int], size: int, most: int
) -> tuple[tuple[int, ...], ...]:
    """Whole chunks only. The token that starts a sequence takes the place of each one's first."""
    firsts = range(0, min(len(tokens) // size, most) * size, size)
    return tuple((*start, *tokens[first + len(start) : first + size]) for first in firsts)


def tokenizer_of(model: LanguageModel) -> Any:
    """That of a model's folder. None where no text means anything to the model."""
    file = model.path / TOKENIZER
    if model.seed is not None or not file.is_file():
        return None
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(file))
    except Exception as error:  # the library raises no narrower type
        raise UserError(f"Cannot read {file}: {describe_error(error)}.", _COPY) from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _encoder(model: LanguageModel) -> Encoder | None:
    if model.format == GGUF:
        from flopwatt.backends.llamacpp.original import encoder

        return encoder(model.path)
    file, tokenizer = model.path / TOKENIZER, tokenizer_of(model)
    if tokenizer is None:
        return None

    def encode(text: str) -> tuple[list[int], list[int]]:
        found = tokenizer.encode(text)
        if (highest := max(found.ids, default=0)) >= model.vocabulary:
            cause = f"{file} gives the token {highest:,}, and the model has {model.vocabulary:,}."
            raise UserError(cause, _COPY)
        return found.ids, found.ids[:1] if found.special_tokens_mask[:1] == [1] else []

    return encode


def _no_tokens(model: LanguageModel) -> UserError:
    if model.seed is not None:
        return UserError(
            f"{model.name} has random weights, so a text says nothing about it.",
            "Leave --samples out, or name a model that has its weights.",
        )
    if model.format == GGUF:
        cause = f"{model.name} has no tokenizer, so it cannot read a text."
        return UserError(cause, "Leave --samples out.")
    return UserError(
        f"{model.name} has no {TOKENIZER}, so it cannot read a text.",
        "Leave --samples out, or save its tokenizer there with `save_pretrained`.",
    )
