"""A language model as the adapter times it, and as a `Decoder`.

The timed step always has the same place in the cache. So it is bound as a call of fixed shapes,
which the adapter may capture or compile. Every other step runs eagerly on the same cache.
"""

import inspect
from functools import partial

import torch
from msgspec.structs import replace
from torch import Tensor

from flopwatt.backends import pretrained
from flopwatt.backends.base import Device, Prepared, Unsupported
from flopwatt.backends.decoder import Decoder, DecoderJob
from flopwatt.backends.torch import int4, readback
from flopwatt.backends.torch.binding import Bound, Compile
from flopwatt.backends.torch.decoder import low_bit
from flopwatt.backends.torch.decoder.loading import load_model
from flopwatt.backends.torch.place import TorchDevice
from flopwatt.backends.torch.transfer import download
from flopwatt.graph.data import Array
from flopwatt.graph.program import Step
from flopwatt.schema.result import Ran

_FLOATS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_NAMES = {dtype: name for name, dtype in _FLOATS.items()}
# A longer step that is not timed runs in pieces, to bound the memory of its activations.
_TOKENS_AT_ONCE = 8192


def with_decoders(device: Device) -> Device:
    """The device, declaring which language models it runs."""
    has = [name for name in _FLOATS if name in device.precisions]
    # The low-bit kernels take bf16, and came with the cards that have it.
    if device.kind in ("cpu", "cuda", "rocm") and "bf16" in has:
        has += low_bit.SCHEMES
    return replace(device, decoder_format="transformers", decoder_precisions=tuple(has))


class DecoderBinder:
    own_code = True
    train = False

    def __init__(self, job: DecoderJob, place: TorchDevice) -> None:
        self._job, self._place = job, place
        self._scheme = low_bit.SCHEMES.get(job.precision)
        self._floats = self._float_precision()
        self._length = 0

    def _float_precision(self) -> str:
        """That of the cache, and of all but a quantised model's products."""
        precision = self._job.precision
        if precision not in with_decoders(self._job.device).decoder_precisions:
            raise Unsupported(f"torch has no kernel for {precision} weights on this device")
        return precision if self._scheme is None else int4.floats_beside(self._place.native)

    def bind(self, compile: Compile | None) -> Bound:
        job, device, dtype = self._job, self._place.native, _FLOATS[self._floats]
        pretrained.library(job.path.name)
        from flopwatt.backends.torch.decoder.cache import in_place_cache

        self._model = load_model(
            job.path, seed=job.seed, dtype=dtype, device=device, scheme=self._scheme
        )
        self._cache, self._layers = in_place_cache(self._model.config, job.capacity)
        self._tokens = torch.zeros(job.batch, job.timed_tokens, dtype=torch.int64, device=device)
        timed = (self._tokens, job.timed_depth)
        with torch.inference_mode():
            logits = self._first_step()
            forward = self._forward if compile is None else compile(self._forward, timed)
        # Every step leaves its logits here, as a captured one must.
        self._logits = torch.empty(logits.shape, dtype=logits.dtype, device=logits.device)
        call, plain = (partial(self._call, each, *timed) for each in (forward, self._forward))
        self._bound = Bound(call=call, plain=plain, operands=[self._tokens], inputs=[self._tokens])
        return self._bound

    def _first_step(self) -> Tensor:
        """It allocates the cache, and shows whether the model keeps all its state there."""
        name = type(self._model).__name__
        if not {"cache", "logits_to_keep"} <= {*inspect.signature(self._model.forward).parameters}:
            raise Unsupported(f"{name} takes no cache of keys and values")
        logits = self._forward(self._tokens[:, :1], 0)
        if not self._layers or any(layer.length != 1 for layer in self._layers):
            raise Unsupported(f"{name} does not keep one key and value a token in each layer")
        return logits

    def _forward(self, tokens: Tensor, depth: int) -> Tensor:
        for layer in self._layers:
            layer.length = depth
        found = self._model(input_ids=tokens, cache=self._cache, use_cache=True, logits_to_keep=1)
        logits: Tensor = found.logits[:, -1]
        return logits

    @torch.inference_mode()
    def _call(self, forward: Step, tokens: Tensor, depth: int) -> Tensor:
        return self._logits.copy_(forward(tokens, depth))

    def decoder(self, timed: Prepared) -> Decoder:
        """`timed` is the bound call, in the job's mode."""
        job = self._job
        widest = max(job.timed_tokens, _TOKENS_AT_ONCE // job.batch)

        def reset(keep: int) -> None:
            self._length = keep

        def step(tokens: Array) -> None:
            depth, ids = self._length, torch.tensor(tokens, dtype=torch.int64)
            if (end := depth + ids.shape[1]) > job.capacity:
                raise ValueError(f"{end} tokens do not fit a cache of {job.capacity}")
            if depth == job.timed_depth and ids.shape == self._tokens.shape:
                self._tokens.copy_(ids)
                timed.run()
            else:
                for start in range(0, ids.shape[1], widest):
                    piece = ids[:, start : start + widest].to(self._place.native)
                    self._call(self._forward, piece, depth + start)
            self._length = end

        return Decoder(
            reset=reset,
            step=step,
            wait=timed.wait,
            logits=lambda _: download(self._logits),
            weight_bytes=sum(x.nbytes for x in self._model.parameters())
            + sum(x.packed.nbytes for x in low_bit.layers_of(self._model)),
            inspect=self._ran,
            profile=timed.profile,
            resume=timed.resume,
            device_bytes=timed.device_bytes,
            snippet=timed.snippet,
        )

    def _ran(self) -> Ran:
        keys = self._layers[0].keys
        seen = {(x.dtype, x.device) for x in (self._logits, keys)}
        ran = readback.ran(self._floats, self._place, self._bound, seen, tf32=False)
        ran = replace(ran, cache=_NAMES[keys.dtype], random_weights=self._job.seed is not None)
        if self._scheme is None:
            bits = 8.0 * self._logits.element_size()
            return replace(ran, activations=self._floats, bits_per_weight=bits)
        layers = low_bit.layers_of(self._model)
        return replace(
            ran,
            precision=self._job.precision,
            kernels=(self._scheme.kernels[self._place.native.type],),
            activations=_NAMES[low_bit.ACTIVATIONS],
            bits_per_weight=8 * sum(x.packed.nbytes for x in layers) / sum(x.count for x in layers),
            group_size=self._scheme.group_size,
        )
