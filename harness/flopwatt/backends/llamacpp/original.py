"""A `.gguf` as llama.cpp itself reads it: its tokenizer, and its logits by the plainest route.

This shares nothing with `context`, so that a fault there cannot hide in the reference too.
"""

import ctypes
import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from flopwatt import Unsupported, UserError
from flopwatt.backends.llamacpp import errors

# `GGML_TYPE_F32`, `LLAMA_VOCAB_TYPE_NONE` and `LLAMA_FLASH_ATTN_TYPE_DISABLED`.
_F32 = _NO_TOKENIZER = _NO_FLASH_ATTENTION = 0
_NO_GPUS = (ctypes.c_void_p * 1)()


class _File:
    def __init__(self, file: Path, *, weights: bool) -> None:
        logged, parameters = errors.listen(), llama_cpp.llama_model_default_params()
        parameters.devices, parameters.n_gpu_layers = ctypes.addressof(_NO_GPUS), 0
        # The weights are multiplied as they are stored, not repacked for this CPU.
        parameters.use_extra_bufts, parameters.vocab_only = False, not weights
        self.model = llama_cpp.llama_model_load_from_file(os.fsencode(file), parameters)
        if not self.model:
            raise errors.load_failure(file.name, logged)
        weakref.finalize(self, llama_cpp.llama_model_free, self.model).atexit = False

    @property
    def vocabulary(self) -> Any:
        return llama_cpp.llama_model_get_vocab(self.model)


def encoder(file: Path) -> Callable[[str], tuple[list[int], list[int]]] | None:
    """From a text to its tokens, and the one that starts each sequence, if any."""
    try:
        opened = _File(file, weights=False)
    except Unsupported as refusal:
        raise UserError(f"{refusal}.", "Or choose a file of another model.") from None
    if llama_cpp.llama_vocab_type(opened.vocabulary) == _NO_TOKENIZER:
        return None

    def encode(text: str) -> tuple[list[int], list[int]]:
        data = text.encode()
        # A tokenizer may spell a space in three bytes, and give a token for each.
        room = 3 * len(data) + 8
        tokens = (llama_cpp.llama_token * room)()
        count = llama_cpp.llama_tokenize(
            opened.vocabulary, data, len(data), tokens, room, True, False
        )
        found = tokens[:count]
        return found, found[:1] if llama_cpp.llama_vocab_get_add_bos(opened.vocabulary) else []

    return encode


def load(file: Path, threads: int) -> Callable[[Sequence[int], int], NDArray[np.float32]]:
    """From a sequence's tokens, and the first position that is wanted, to the logits from there."""
    opened = _File(file, weights=True)

    def logits(tokens: Sequence[int], first: int) -> NDArray[np.float32]:
        with ExitStack() as stack:
            logged = errors.listen()
            context = llama_cpp.llama_init_from_model(opened.model, _plain(threads))
            if not context:
                raise errors.context_failure(logged)
            stack.callback(llama_cpp.llama_free, context)
            batch = llama_cpp.llama_batch_init(len(tokens), 0, 1)
            stack.callback(llama_cpp.llama_batch_free, batch)
            batch.n_tokens = len(tokens)
            for place, token in enumerate(tokens):
                batch.token[place], batch.pos[place] = token, place
                batch.n_seq_id[place], batch.seq_id[place][0] = 1, 0
                batch.logits[place] = place >= first
            if status := llama_cpp.llama_decode(context, batch):
                raise errors.step_failure(status, logged)
            shape = len(tokens) - first, llama_cpp.llama_vocab_n_tokens(opened.vocabulary)
            return np.array(np.ctypeslib.as_array(llama_cpp.llama_get_logits(context), shape))

    return logits


def _plain(threads: int) -> Any:
    """Its default of 512 positions holds every sequence that a reference has."""
    parameters = llama_cpp.llama_context_default_params()
    parameters.n_threads = parameters.n_threads_batch = threads
    parameters.type_k = parameters.type_v = _F32
    # Older releases have no such field, and no flash attention by default.
    parameters.flash_attn_type = _NO_FLASH_ATTENTION
    return parameters
