"""Ops that only stream through memory. NumPy has no threads for them, so they get a pool."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from operator import itemgetter
from timeit import timeit

import numpy as np

from flopwatt.graph.data import Array
from flopwatt.graph.program import Step

# Waking a thread takes about as long as copying this many elements.
_MIN_SHARE = 2**19
# Below this a copy may stay in the caches, where memcpy is fast everywhere.
_TUNED_BYTES = 2**25
# A block of the result is still in the core's own cache when its second operand is added.
_BLOCK = 2**16


@cache
def _pool(helpers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(helpers)


def _shared(work: Callable[..., object], out: Array, threads: int) -> Step:
    """A step that calls `work(out, *operands)` on equal slices, one for each thread."""
    count = max(1, min(threads, out.size // _MIN_SHARE))
    first, *others = (
        slice(*ends) for ends in pairwise(np.linspace(0, out.size, count + 1, dtype=int))
    )

    def step(*operands: Array) -> Array:
        arrays = [array.reshape(-1) for array in (out, *operands)]
        started = [_pool(threads - 1).submit(work, *(a[part] for a in arrays)) for part in others]
        work(*(array[first] for array in arrays))
        for each in started:
            each.result()
        return out

    return step


def copy(out: Array, threads: int) -> Step:
    """By memcpy, or by a vector loop where a trial shows that to be faster, as on AMD EPYC."""
    if out.nbytes < _TUNED_BYTES:
        return _shared(np.copyto, out, threads)
    out.fill(1)
    half = out.size // 2
    source, target = out.reshape(-1)[:half], out.reshape(-1)[-half:]
    trials = {way: partial(_shared(way, target, threads), source) for way in (np.copyto, _by_words)}
    times = [(timeit(trial, number=1), way) for _ in range(3) for way, trial in trials.items()]
    return _shared(min(times, key=itemgetter(0))[1], out, threads)


def _by_words(out: Array, x: Array) -> None:
    word = f"u{out.itemsize}"
    np.bitwise_or(x.view(word), 0, out=out.view(word))


def add_scaled(out: Array, threads: int, scale: float) -> Step:
    def work(result: Array, a: Array, b: Array) -> None:
        for start in range(0, result.size, _BLOCK):
            part = slice(start, start + _BLOCK)
            block = np.multiply(b[part], scale, out=result[part])
            np.add(block, a[part], out=block)

    return _shared(work, out, threads)
