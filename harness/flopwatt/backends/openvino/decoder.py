"""A language model from the builder's folder, on a paged cache that stays in place."""

import math
from functools import cache, partial
from typing import Any

import numpy as np
import openvino as ov

from flopwatt.backends.base import Device, Unsupported
from flopwatt.backends.decoder import Decoder, DecoderJob
from flopwatt.backends.onnx_decoder import read_folder
from flopwatt.backends.openvino import models, properties, snippet
from flopwatt.backends.openvino.calls import compile_for, memory_meter
from flopwatt.backends.openvino.decoder_graph import first_product, paged
from flopwatt.backends.openvino.decoder_readback import read_decoder, weight_bytes
from flopwatt.backends.openvino.devices import OpenVinoDevice, locate
from flopwatt.backends.openvino.errors import translated
from flopwatt.backends.openvino.requests import BoundRequest, blocking, dtype_of
from flopwatt.graph.data import Array

# A longer step that is not timed runs in pieces, to bound the memory of its activations.
_TOKENS_AT_ONCE = 2048


def precisions(device: Device) -> tuple[str, ...]:
    """Integer weights are unpacked inside a float kernel, so they need no integer arithmetic."""
    return tuple(dict.fromkeys((*device.precisions, "int8", "int4")))


@translated()
def prepare(core: Any, job: DecoderJob) -> Decoder:
    if job.device.kind == "npu":
        raise Unsupported("an NPU compiles only fixed shapes, and has no paged attention")
    site = locate(core, job.device)
    user = properties.chosen(site, job.options)
    config = properties.for_decoder(site, job.precision, job.threads, user)
    folder = read_folder(job.path)
    model = paged(models.read(core, folder.file), folder)
    device_bytes = memory_meter(site)
    compiled = compile_for(site, model, config, user)
    sequences = _Sequences(site, compiled, job)
    values = folder.kv_heads * folder.head_size
    inspect = partial(read_decoder, site, job, folder, compiled, config, first_product(model))
    return Decoder(
        reset=sequences.reset,
        step=sequences.step,
        logits=lambda _: sequences.logits(),
        inspect=cache(inspect),
        weight_bytes=weight_bytes(site, folder, compiled),
        cache_bits=8 * sequences.bytes_per_token / (len(folder.caches) * values),
        device_bytes=device_bytes,
        snippet=(
            *snippet.lines(site.name, config),
            "# The figures are for the model with its attention rewritten as paged attention.",
        ),
    )


class _Sequences:
    """A batch of equally long sequences, each with a run of blocks in the cache."""

    def __init__(self, site: OpenVinoDevice, compiled: Any, job: DecoderJob) -> None:
        batch, capacity = job.batch, job.capacity
        self._request = compiled.create_infer_request()
        bound = BoundRequest(request=self._request, fetch=list, copies=lambda: False)
        self._run = blocking(site, bound)
        self._batch, self._capacity = batch, capacity
        self._widest = max(job.timed_tokens, _TOKENS_AT_ONCE // batch)
        # Keys may have rows of scales among those of their tokens. Values never do.
        self._block = compiled.input("value_cache.0").partial_shape[2].get_length()
        self._blocks = -(-capacity // self._block)
        self.bytes_per_token = 0.0
        for port in compiled.inputs:
            if port.any_name.startswith(("key_cache.", "value_cache.")):
                self._request.set_tensor(port.any_name, _cache(site, port, batch * self._blocks))
                bits = math.prod(_block_shape(port)) * port.element_type.bitwidth
                self.bytes_per_token += bits / 8 / self._block
        self._held = 0
        # The tokens held and the tokens added, as the request's inputs state them.
        self._placed = (0, 0)
        self._tokens: Array = np.empty(0)

    def reset(self, keep: int) -> None:
        self._held = min(self._held, keep)

    def step(self, tokens: Array) -> None:
        for start in range(0, tokens.shape[1], self._widest):
            piece = tokens[:, start : start + self._widest]
            count = piece.shape[1]
            if self._placed != (self._held, count):
                self._place(self._held, count)
            self._tokens[...] = piece
            self._run()
            self._held += count

    def logits(self) -> Array:
        tensor = self._request.get_output_tensor(0)
        logits: Array = tensor.data.view(dtype_of(tensor.element_type))
        return logits.reshape(self._batch, -1)

    def _place(self, held: int, count: int) -> None:
        total, batch = held + count, self._batch
        # The kernel checks no bounds.
        if total > self._capacity:
            raise ValueError(f"{total} tokens do not fit in a cache of {self._capacity}")
        used = -(-total // self._block)
        edges = np.arange(batch + 1)
        inputs = {
            "input_ids": np.zeros(batch * count),
            "position_ids": np.tile(np.arange(held, total), batch),
            "past_lens": np.full(batch, held),
            "subsequence_begins": edges * count,
            "last_tokens": edges[1:] * count - 1,
            "block_indices": (edges[:-1, None] * self._blocks + np.arange(used)).ravel(),
            "block_indices_begins": edges * used,
            "max_context_len": np.array(total),
        }
        for name, values in inputs.items():
            tensor = self._request.get_tensor(name)
            tensor.shape = values.shape
            tensor.data[...] = values
        self._tokens = self._request.get_tensor("input_ids").data.reshape(batch, count)
        self._placed = (held, count)


def _block_shape(port: Any) -> list[int]:
    return [size.get_length() for size in list(port.partial_shape)[1:]]


def _cache(site: OpenVinoDevice, port: Any, blocks: int) -> Any:
    shape = ov.Shape([blocks, *_block_shape(port)])
    # A kernel reads whole blocks, and zero times a stray NaN is NaN.
    zeros = ov.Tensor(port.element_type, shape)
    zeros.data.fill(0)
    if site.kind == "cpu":
        return zeros
    remote = site.core.get_default_context(site.name).create_tensor(port.element_type, shape, {})
    remote.copy_from(zeros)
    return remote
