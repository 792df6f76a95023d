"""Tells whether a call changes data that it reads, so that later calls do other work."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np

from flopwatt.backends.calls.operands import Operand, operands_of, sample_of, sampled
from flopwatt.backends.calls.outputs import is_jax, is_torch
from flopwatt.graph.data import Array
from flopwatt.schema.errors import UserError

# Sums in another order change an output by less than this share of what the first call changed.
_ROUNDING = 0.01


class ArgumentWatch:
    """Make it just before the first call."""

    def __init__(self, call: object) -> None:
        self._call, self._before = call, operands_of(call)

    def changed(self, again: Callable[[], object], reset: Callable[[], object] | None) -> bool:
        """Ask just after the first call. `again` makes another, and waits for it.

        Only if something has changed are more calls made, to tell an input from an output.
        """
        before, after = self._before, operands_of(self._call)
        routes = [r for r in before if r in after and _differ(before[r].sample, after[r].sample)]
        if reset is None:
            _refuse_donated([before[route].value for route in before if route not in after])
        elif routes:
            reset()
            now = operands_of(self._call)
            routes = [r for r in routes if r in now and not _differ(after[r].sample, now[r].sample)]
        if not routes:
            return False
        try:
            again()
        except Exception as error:
            error.add_note(" (on the second call, after the first had changed the data it holds)")
            raise
        later = operands_of(self._call)
        buffers = []
        for route in routes:
            old, new = before[route], after[route]
            if route not in later or _moved(old.sample, new.sample, later[route].sample):
                return True
            if _writable(new.value) and _reordered(old.sample, new.sample):
                return True
            if old.value is new.value and _writable(new.value):
                buffers.append((old, new))
            elif old.sample.size and _differ(old.sample.ravel()[1:], old.sample.ravel()[:-1]):
                # It cannot be tried, but it held data, where a place for outputs would be blank.
                return True
        return _reads(buffers, again)


def _reordered(old: Array, new: Array) -> bool:
    """Whether these are a permutation's indices. A call may never end if a trial repeats one."""
    if new.dtype.kind not in "iu" or not old.size == new.size > 1:
        return False
    distinct = np.unique(old).size == np.unique(new).size == new.size
    # Samples of a long permutation differ, but cover much the same range.
    return distinct and bool(np.mean((new.min() <= old) & (old <= new.max())) > 0.9)


def _reads(buffers: Sequence[tuple[Operand, Operand]], again: Callable[[], object]) -> bool:
    """A call that only writes to a buffer leaves the same there, whatever it held.

    The trial values are the buffer's own least and greatest, so that an index stays in range.
    """
    for extreme in (np.argmin, np.argmax) if buffers else ():
        with ExitStack() as restoring:
            try:
                for _, new in buffers:
                    restoring.enter_context(_kept(new.value))
                for old, new in buffers:
                    _fill(new.value, _unequal(old.sample, new.sample), int(extreme(new.sample)))
                again()
            except Exception:
                return True
            if any(_moved(old.sample, new.sample, sample_of(new.value)) for old, new in buffers):
                return True
    return False


def _unequal(first: Array, second: Array) -> Array:
    unequal: Array = (first != second) & ((first == first) | (second == second))
    return unequal


def _differ(first: Array, second: Array) -> bool:
    alike = (first.shape, first.dtype) == (second.shape, second.dtype)
    return not alike or bool(_unequal(first, second).any())


def _moved(old: Array, new: Array, later: Array) -> bool:
    """Whether `later` differs from `new` by more than rounding."""
    if not _differ(new, later):
        return False
    if not old.shape == new.shape == later.shape or new.dtype.kind in "biuSUMm" or new.dtype.names:
        return True
    with np.errstate(all="ignore"):
        old, new, later = (np.nan_to_num(a.astype(np.complex128)) for a in (old, new, later))
        scale = np.fmin(np.linalg.norm(new - old), np.linalg.norm(new))
        return not np.linalg.norm(later - new) <= _ROUNDING * scale


def _writable(value: object) -> bool:
    return is_torch(value) or (isinstance(value, np.ndarray) and value.flags.writeable)


def _writing(value: object) -> Any:
    """PyTorch allows a write to any tensor in this mode."""
    return sys.modules["torch"].inference_mode() if is_torch(value) else nullcontext()


@contextmanager
def _kept(value: Any) -> Iterator[None]:
    data = value.data if is_torch(value) else value
    copy = data.to("cpu", copy=True) if is_torch(value) else data.copy()
    try:
        yield
    finally:
        with _writing(value):
            data[...] = copy.to(data.device) if is_torch(value) else copy


def _fill(value: Any, where: Array, source: int) -> None:
    """Copy one element of the sample to others."""
    with _writing(value):
        view = (value.data if is_torch(value) else value)[sampled(value.shape)]
        mask = (
            sys.modules["torch"].as_tensor(where, device=view.device) if is_torch(view) else where
        )
        view[mask] = view.reshape(-1)[source].item()


def _refuse_donated(lost: Sequence[Any]) -> None:
    if any(is_jax(value) and value.is_deleted() for value in lost):
        raise UserError(
            "The call donates its argument to JAX, so it cannot be made twice.",
            "Keep the array in a list or dict, and put a new one there with Timed(..., reset=...).",
        )
