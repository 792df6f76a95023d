"""A language model from the folder that the builder of onnxruntime-genai writes."""

from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime as ort

from flopwatt.backends.base import Device, NoProfile, Profile, Unsupported
from flopwatt.backends.decoder import Decoder, DecoderJob
from flopwatt.backends.onnx_decoder import DecoderFolder, read_folder
from flopwatt.backends.onnxruntime.binding import Operands
from flopwatt.backends.onnxruntime.decoder_caches import Bound, CacheInPlace, CopiedCache
from flopwatt.backends.onnxruntime.decoder_readback import describe
from flopwatt.backends.onnxruntime.errors import reason_of, translated
from flopwatt.backends.onnxruntime.models import REFUSALS
from flopwatt.backends.onnxruntime.profiling import (
    WARM_CALLS,
    device_time,
    end_profile,
    nodes_in,
    record,
)
from flopwatt.backends.onnxruntime.readback import read_back, summarise
from flopwatt.backends.onnxruntime.session import SerialisedModel, Session, Setup
from flopwatt.graph.data import DTYPES, Array, aligned_empty
from flopwatt.schema.precision import is_quantised
from flopwatt.schema.result import Ran

# A step that is not timed goes in pieces of so many tokens, which bounds its scratch memory.
PIECE_TOKENS = 512
# The runtime's id for a call that is neither captured nor replayed.
_NOT_CAPTURED = -1


def prepare(
    job: DecoderJob, setup_for: Callable[[Device, str, int, Mapping[str, str]], Setup]
) -> Decoder:
    model = read_folder(job.path)
    _refuse(job, model)
    floats = model.floats if is_quantised(job.precision) else job.precision
    setup = setup_for(job.device, floats, job.threads, job.options)
    on_cpu = job.device.kind == "cpu"
    # The timed session's own first step is profiled, since a second one would double the memory.
    with TemporaryDirectory(prefix="flopwatt-") as folder:
        try:
            session = Session(SerialisedModel(model.file), setup, Path(folder) if on_cpu else None)
        except REFUSALS as error:
            raise Unsupported(f"it cannot load the model: {reason_of(error)}") from error
        steps = _Steps(session, model, job)
        first = steps.step(np.zeros((job.batch, 1), np.int64))
        steps.reset(0)
        if on_cpu:
            ran = summarise(nodes_in(end_profile(session)), floats, job.threads)
        else:
            ran = read_back(session, first, job.device.slot, floats)

    def inspect() -> Ran:
        return describe(ran, model, setup, job.batch * job.timed_tokens)

    return Decoder(
        reset=steps.reset,
        step=steps.step,
        logits=lambda call: call.fetch()[0][:, -1],
        weight_bytes=model.stored_bytes,
        inspect=inspect,
        profile=None if on_cpu else steps.profile,
        snippet=(*session.snippet, "# The steps were timed with the cache bound in place."),
    )


def _refuse(job: DecoderJob, model: DecoderFolder) -> None:
    if model.precision != job.precision:
        raise Unsupported(f"the model's weights are {model.precision}, not {job.precision}")
    if job.device.kind == "cpu" and model.floats == "bf16":
        raise Unsupported("its activations are bf16, and ONNX Runtime's CPU kernels take none")


class _Call(Operands):
    """A step of one shape at one place in the cache. Only its tokens change."""

    def __init__(
        self,
        session: Session,
        model: DecoderFolder,
        cache: CacheInPlace,
        rows: range,
        past: int,
        tokens: int,
    ) -> None:
        batch = len(rows)
        self._ids = np.zeros((batch, tokens), np.int64)
        inputs = {model.ids: self._ids, model.mask: np.ones((batch, past + tokens), np.int64)}
        if model.positions:
            positions = np.arange(past, past + tokens, dtype=np.int64)
            inputs[model.positions] = np.tile(positions, (batch, 1))
        shape = (batch, tokens if model.all_logits else 1, model.vocabulary)
        logits = aligned_empty(shape, DTYPES[model.logits_precision])
        super().__init__(session, inputs, {model.logits: logits})
        self._caches: list[tuple[tuple[str, str], Bound]] = list(
            zip(model.caches, cache.bound(rows, past, tokens), strict=True)
        )
        self.captured = False
        if session.setup.may_capture:
            self.use_graph(_NOT_CAPTURED)

    def _bind(self, session: Session) -> Any:
        binding = super()._bind(session)
        with translated():
            for (past, present), (before, after) in self._caches:
                binding.bind_input(past, *before)
                binding.bind_output(present, *after)
        return binding

    def stepper(self, session: Session) -> Callable[[Array], None]:
        run, ids = self.runner(session), self._ids
        send = self._sender(session, self._latest)

        def step(tokens: Array) -> None:
            ids[...] = tokens
            send()
            run()

        return step

    def use_graph(self, number: int) -> None:
        self.captured = number != _NOT_CAPTURED
        self.run_options = ort.RunOptions()
        self.run_options.add_run_config_entry("gpu_graph_id", str(number))


class _Steps:
    def __init__(self, session: Session, model: DecoderFolder, job: DecoderJob) -> None:
        self._session, self._model, self._job = session, model, job
        kind = CacheInPlace if model.in_place else CopiedCache
        self._cache = kind(session, model, job.batch, job.capacity)
        self._rows = range(job.batch)
        self._captures, self._graphs = session.setup.may_capture, count(1)
        # The last call stays bound, since the timed one is the same every time.
        self._key: object = None
        self._call: _Call
        self._step: Callable[[Array], None]

    def reset(self, keep: int) -> None:
        if not 0 <= keep <= self._cache.length:
            raise ValueError(f"cannot keep {keep} tokens of {self._cache.length}")
        self._cache.cut(keep)

    def step(self, tokens: Array) -> _Call:
        past, new = self._cache.length, tokens.shape[1]
        if past + new > self._job.capacity:
            raise ValueError(f"{past + new} tokens do not fit a cache of {self._job.capacity}")
        if self._goes_whole(past, new):
            self._run(self._rows, past, tokens)
        elif not self._model.in_place:
            for index in range(new):
                self.step(tokens[:, index : index + 1])
            return self._call
        else:
            for row in self._rows:
                for start in range(0, new - 1, PIECE_TOKENS):
                    piece = tokens[row : row + 1, start : min(start + PIECE_TOKENS, new - 1)]
                    self._run(range(row, row + 1), past + start, piece)
            self._run(self._rows, past + new - 1, tokens[:, -1:])
        self._cache.advance(new)
        return self._call

    def _goes_whole(self, past: int, new: int) -> bool:
        if new == 1:
            return True
        # The mask of such a graph is made for a whole prompt, or else for one token.
        if not self._model.in_place:
            return not past
        # GroupQueryAttention adds several tokens to a past only for one sequence at a time.
        if past and self._job.batch > 1:
            return False
        return new == self._job.timed_tokens or new <= PIECE_TOKENS

    def _run(self, rows: range, past: int, tokens: Array) -> None:
        key = rows, past, tokens.shape[1], self._cache.side
        if key != self._key:
            self._call = _Call(self._session, self._model, self._cache, *key[:3])
            self._step, self._key = self._call.stepper(self._session), key
        elif self._captures and not self._call.captured:
            self._call.use_graph(next(self._graphs))
        self._step(tokens)

    def profile(self, run: Callable[[], Any], calls: int) -> Profile:
        """A second session repeats the timed step, on the same buffers."""
        run()
        try:
            return device_time(record(self._session, [self._call], WARM_CALLS + calls), calls)
        except MemoryError:
            raise NoProfile("a profile needs a second copy of the weights on the device") from None
