"""A model and its cache, through llama.cpp's C interface: no tokenizer, sampler or prompt cache."""

import ctypes
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from flopwatt import Unsupported
from flopwatt.backends.llamacpp import errors, ggml
from flopwatt.backends.llamacpp.settings import Settings, context_parameters

# More than any model has. Only later releases take -1 for all.
_ALL_LAYERS = 9999


class Model:
    """The weights, all on `gpu`, or on the CPU if that is None."""

    def __init__(self, file: Path, gpu: ggml.GgmlDevice | None) -> None:
        self.gpu = gpu
        logged = errors.listen()
        llama_cpp.llama_backend_init()
        # A null ends the list. With no list, llama.cpp would use every GPU, if only for prompts.
        self._devices = (ctypes.c_void_p * 2)(gpu.handle if gpu else None, None)
        parameters = llama_cpp.llama_model_default_params()
        parameters.devices = ctypes.addressof(self._devices)
        parameters.n_gpu_layers = self.layers_on_gpu = _ALL_LAYERS if gpu else 0
        self.handle = llama_cpp.llama_model_load_from_file(os.fsencode(file), parameters)
        if not self.handle:
            raise errors.load_failure(file.name, logged)
        self.buffers = errors.buffers()
        # What the system frees anyway is left to it, since a GPU's library may already be gone.
        weakref.finalize(self, llama_cpp.llama_model_free, self.handle).atexit = False
        if llama_cpp.llama_model_has_encoder(self.handle):
            raise Unsupported(f"{file.name} has an encoder, so it is no causal language model")
        vocabulary = llama_cpp.llama_model_get_vocab(self.handle)
        self.vocabulary: int = llama_cpp.llama_vocab_n_tokens(vocabulary)

    def check_cache(self, cache: str) -> None:
        """Older releases take a type whose blocks do not fit a head, and read past its end."""
        heads = max(llama_cpp.llama_model_n_head(self.handle), 1)
        stated = self._setting(f"{self._setting('general.architecture')}.attention.key_length")
        size = int(stated or llama_cpp.llama_model_n_embd(self.handle) // heads)
        if size % (block := ggml.call("blck_size", ggml.type_named(cache))):
            raise Unsupported(
                f"a {cache} cache has blocks of {block}, and a head has {size} values"
            )

    def _setting(self, key: str) -> str:
        """Empty if the file has none."""
        text = ctypes.create_string_buffer(256)
        llama_cpp.llama_model_meta_val_str(self.handle, key.encode(), text, len(text))
        return text.value.decode(errors="replace")


class Context:
    """Sequences that all have the same length. `watch` is called with each node that is run."""

    def __init__(
        self, model: Model, settings: Settings, watch: Callable[[int], None] | None = None
    ) -> None:
        self.model, self.settings = model, settings
        model.check_cache(settings.cache)
        self._logged = errors.listen()
        self._parameters = context_parameters(settings, on_gpu=model.gpu is not None)
        if watch is not None:
            # False declines the node's result, so the graph is run in one piece as it always is.
            self._parameters.cb_eval = llama_cpp.ggml_backend_sched_eval_callback(
                lambda node, *_: bool(watch(node))
            )
        self._handle = llama_cpp.llama_init_from_model(model.handle, self._parameters)
        if not self._handle:
            raise errors.context_failure(self._logged)
        self._buffers = model.buffers + errors.buffers()
        # Without a pool, a build that lacks OpenMP starts its threads anew for each step.
        pool = ggml.new_thread_pool(settings.threads)
        ggml.attach_thread_pool(self._handle, pool)
        weakref.finalize(self, _free, self._handle, pool, model).atexit = False
        self._memory = llama_cpp.llama_get_memory(self._handle)
        if not self._memory:
            raise Unsupported("it keeps no cache of tokens, so it is no causal language model")
        self.threads: int = llama_cpp.llama_n_threads(self._handle)
        self._batch = _Batch(settings.sequences, llama_cpp.llama_n_batch(self._handle))
        self._length = 0

    def bytes_on(self, device: str) -> int | None:
        """The weights, cache and activations there, in buffers such as `MTL0` and `MTL0_Mapped`."""
        own = (size for name, size in self._buffers.items() if name.partition("_")[0] == device)
        return sum(own) or None

    def reset(self, keep: int) -> None:
        for sequence in range(self.settings.sequences):
            if not llama_cpp.llama_memory_seq_rm(self._memory, sequence, keep, -1):
                raise Unsupported("llama.cpp cannot take tokens back out of a recurrent state")
        self._length = min(self._length, keep)

    def step(self, tokens: NDArray[Any]) -> None:
        count, most = tokens.shape[1], self._batch.positions
        for start in range(0, count, most):
            part = tokens[:, start : start + most]
            batch = self._batch.holding(part, self._length, last=start + most >= count)
            if status := llama_cpp.llama_decode(self._handle, batch):
                raise errors.step_failure(status, self._logged)
            self._length += part.shape[1]

    def wait(self, _: None) -> None:
        llama_cpp.llama_synchronize(self._handle)

    def logits(self, _: None) -> NDArray[np.float32]:
        rows = (llama_cpp.llama_get_logits_ith(self._handle, row) for row in self._batch.last_rows)
        return np.stack([np.ctypeslib.as_array(row, (self.model.vocabulary,)) for row in rows])


def _free(context: Any, pool: int, model: Model) -> None:
    """Takes the model only so that it outlives its context."""
    llama_cpp.llama_free(context)
    ggml.free_thread_pool(pool)


class _Batch:
    """One `llama_batch`, filled anew for each call: each position of every sequence in turn."""

    def __init__(self, sequences: int, most_tokens: int) -> None:
        self.positions = most_tokens // sequences
        shape = (self.positions, sequences)
        self._tokens, self._places = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
        self._wanted = np.zeros(shape, np.int8)
        self._offsets = np.arange(self.positions, dtype=np.int32)[:, None]
        # Each token has a list of the sequences that it belongs to, which here holds one.
        self._ones, self._ids = np.ones(shape, np.int32), np.arange(sequences, dtype=np.int32)
        addresses = self._ids.ctypes.data + self._ids.itemsize * np.arange(sequences)
        self._lists = np.tile(addresses.astype(np.uintp), self.positions)
        arrays: dict[str, NDArray[Any]] = {
            "token": self._tokens,
            "pos": self._places,
            "n_seq_id": self._ones,
            "seq_id": self._lists,
            "logits": self._wanted,
        }
        types = dict(llama_cpp.llama_batch._fields_)
        self._batch = llama_cpp.llama_batch(
            **{name: array.ctypes.data_as(types[name]) for name, array in arrays.items()}
        )

    def holding(self, tokens: NDArray[Any], first: int, *, last: bool) -> Any:
        """Only the last position of a step's `last` part gets logits."""
        count = tokens.shape[1]
        self._tokens[:count] = tokens.T
        self._places[:count] = self._offsets[:count] + first
        self._wanted[:count] = 0
        self._wanted[count - 1] = last
        self._batch.n_tokens = tokens.size
        return self._batch

    @property
    def last_rows(self) -> range:
        return range(self._batch.n_tokens - len(self._ids), self._batch.n_tokens)
