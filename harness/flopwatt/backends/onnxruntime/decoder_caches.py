"""A decoder's keys and values, in the provider's memory."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from flopwatt.backends.onnx_decoder import DecoderFolder
from flopwatt.backends.onnxruntime.binding import Buffer
from flopwatt.backends.onnxruntime.session import Session
from flopwatt.graph.data import DTYPES, Array

# For each tensor: the arguments that bind its past, and those that bind its present.
Bound = tuple[tuple[Any, ...], tuple[Any, ...]]


class CacheInPlace:
    """One buffer is both past and present. The mask tells the kernel how much of it is in use."""

    def __init__(self, session: Session, model: DecoderFolder, batch: int, capacity: int) -> None:
        self._model, self._batch, self._capacity = model, batch, capacity
        self._buffers = self._allocate(session)
        # How many tokens each sequence has.
        self.length = 0
        # Which set of buffers holds them, where there are two.
        self.side = 0

    def _allocate(self, session: Session) -> list[Buffer]:
        size = math.prod(self._shape(self._batch, self._capacity))
        return [Buffer(session, size, DTYPES[self._model.floats]) for _ in self._model.caches]

    def _shape(self, rows: int, length: int) -> tuple[int, ...]:
        return rows, self._model.kv_heads, length, self._model.head_size

    def bound(self, rows: range, past: int, tokens: int) -> Iterator[Bound]:
        """For a step of the sequences `rows`."""
        shape = self._shape(len(rows), self._capacity)
        for buffer in self._buffers:
            both = buffer.arguments(shape, rows.start * math.prod(shape[1:]))
            yield both, both

    def advance(self, tokens: int) -> None:
        self.length += tokens

    def cut(self, keep: int) -> None:
        self.length = keep


class CopiedCache(CacheInPlace):
    """For attention ops that write the past and the new tokens into a second buffer."""

    def __init__(self, session: Session, model: DecoderFolder, batch: int, capacity: int) -> None:
        super().__init__(session, model, batch, capacity)
        self._others = self._allocate(session)
        # How many tokens the other buffers hold. After a step, that is its past.
        self._other_length = 0

    def bound(self, rows: range, past: int, tokens: int) -> Iterator[Bound]:
        before, after = (self._shape(self._batch, length) for length in (past, past + tokens))
        for buffer, other in zip(self._buffers, self._others, strict=True):
            yield buffer.arguments(before), other.arguments(after)

    def advance(self, tokens: int) -> None:
        self._swap(self.length + tokens)

    def cut(self, keep: int) -> None:
        if keep == self.length:
            return
        if keep == self._other_length:
            self._swap(keep)
        else:
            for buffer in self._buffers:
                buffer.change(partial(self._shorten, keep))
            self.length = keep
        self._other_length = 0

    def _swap(self, length: int) -> None:
        self._buffers, self._others = self._others, self._buffers
        self.length, self._other_length, self.side = length, self.length, 1 - self.side

    def _shorten(self, keep: int, flat: Array) -> None:
        shape = self._shape(self._batch, self.length)
        kept = flat[: math.prod(shape)].reshape(shape)[:, :, :keep].flatten()
        flat[: kept.size] = kept
