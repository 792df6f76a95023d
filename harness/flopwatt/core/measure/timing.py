"""The timing loop, and the rule for when warm-up ends."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from flopwatt.backends.base import Prepared

# Nanoseconds from a fixed point.
Clock = Callable[[], int]
NANO = 1e-9


@dataclass(frozen=True)
class Timer:
    """A clock and a way to sleep, which tests replace."""

    clock: Clock = time.perf_counter_ns
    sleep: Callable[[float], None] = time.sleep


# More rounds sharpen a result; a longer round hardly does. An accelerator's calls vary less.
CPU_SAMPLE_S = 0.5
ACCELERATOR_SAMPLE_S = 0.25
# A turn is shorter than most changes of a shared machine's speed.
SLICE_S = 0.02
# How long each of several rivals on the CPU is timed in a round, at least.
RIVAL_SAMPLE_S = 0.25
# The turns of all workers take so long, unless each would then get less than that.
_LEAST_TURNS_S, _MOST_TURNS_S = 0.8, 2.0
# The fewest calls whose median shrugs off two disturbed ones.
MIN_CALLS = 5
# Bounds the memory that the samples of a very short call take.
MAX_CALLS = 500_000
# A batch of the ranks' calls is at most this many times those that its length was judged from.
_GROWTH = 10
# Warm-up compares blocks of calls: long enough for a stable median, short enough to stop soon.
BLOCK_S = 0.04
# A block that beats the best before it by more than this shows that times are still falling.
STILL_FALLING = 0.97
# Blocks in a row that must show no fall.
SETTLED_BLOCKS = 2
WARM_UP_LIMIT_S = 2.0


@dataclass(frozen=True)
class Samples:
    """Calls made one after another."""

    nanoseconds: list[int]
    # With any resets between them.
    elapsed_s: float


def turns_seconds(takers: int, wanted_s: float = 0.0) -> float:
    """How long the turns of that many workers last in all."""
    return max(min(wanted_s, _MOST_TURNS_S), _LEAST_TURNS_S, takers * RIVAL_SAMPLE_S)


@contextmanager
def collector_paused() -> Iterator[None]:
    """A collection in the middle of a call would be charged to the hardware."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def call_once(call: Prepared) -> Any:
    """The handle of one finished call."""
    if call.reset is not None:
        call.reset()
    handle = call.run()
    if call.wait is not None:
        call.wait(handle)
    return handle


def sample(
    call: Prepared, seconds: float, min_calls: int = 1, clock: Clock = time.perf_counter_ns
) -> Samples:
    """Time each call until it has finished, for `seconds` and at least `min_calls`."""
    if call.largest is None:
        return _by_own_clock(call, seconds, min_calls, clock)
    # A rank that stopped by its own clock would leave the others waiting. So they make batches of
    # a size that follows only from times that they have agreed on.
    times: list[int] = []
    elapsed_s, calls = agreed(call, 0.0), min_calls
    while calls > 0:
        batch = _by_own_clock(call, 0.0, calls, clock)
        times += batch.nanoseconds
        elapsed_s += agreed(call, batch.elapsed_s)
        wanted = math.ceil((seconds - elapsed_s) * len(times) / max(elapsed_s, NANO))
        calls = min(wanted, _GROWTH * len(times), MAX_CALLS - len(times))
    return Samples(times, elapsed_s)


def agreed(call: Prepared, value: float) -> float:
    """The largest value of any process that makes the call. It waits for them all."""
    return value if call.largest is None else call.largest(value)


def _by_own_clock(call: Prepared, seconds: float, min_calls: int, clock: Clock) -> Samples:
    run, wait, reset = call.run, call.wait, call.reset
    times: list[int] = []
    record = times.append
    with collector_paused():
        began = end = clock()
        deadline = began + int(seconds / NANO)
        # Separate loops, so that no branch stands between the clock readings.
        if reset is not None:
            finish = run if wait is None else lambda: wait(run())
            for count in range(1, MAX_CALLS + 1):
                reset()
                start = clock()
                finish()
                end = clock()
                record(end - start)
                if end >= deadline and count >= min_calls:
                    break
        elif wait is None:
            for count in range(1, MAX_CALLS + 1):
                start = clock()
                run()
                end = clock()
                record(end - start)
                if end >= deadline and count >= min_calls:
                    break
        else:
            for count in range(1, MAX_CALLS + 1):
                start = clock()
                wait(run())
                end = clock()
                record(end - start)
                if end >= deadline and count >= min_calls:
                    break
    return Samples(times, (end - began) * NANO)


@dataclass(frozen=True)
class Warmed:
    # False if times were still falling at the time limit.
    settled: bool
    # The median of the fastest block.
    call_s: float


def warm_up(call: Prepared, clock: Clock = time.perf_counter_ns) -> bool:
    """Call until times stop falling. False if they were still falling at the time limit."""
    return warmed_up(call, clock).settled


def warmed_up(
    call: Prepared, clock: Clock, block_s: float = BLOCK_S, long_call_s: float = math.inf
) -> Warmed:
    """A call longer than `long_call_s` has settled after one block that shows no fall."""
    best, level_blocks, spent_s, fell = math.inf, 0, 0.0, False
    needed = SETTLED_BLOCKS
    while level_blocks < needed and spent_s < WARM_UP_LIMIT_S:
        block = sample(call, block_s, clock=clock)
        spent_s += block.elapsed_s
        median, first = agreed(call, statistics.median(block.nanoseconds)), best == math.inf
        fell = not first and median < best * STILL_FALLING
        level_blocks = 0 if first or fell else level_blocks + 1
        best = min(best, median)
        needed = 1 if best * NANO > long_call_s else SETTLED_BLOCKS
    return Warmed(not fell, best * NANO)
