"""Whether a meter prints a line for each of several devices, so that no line is the whole.

Such lines are never added up: a single meter that sends its readings in batches looks the same.
"""

import statistics
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

# A longer burst is a full buffer, which holds hundreds of lines.
_MOST_DEVICES = 64
# The silences that are tried as the end of a burst, from half a millisecond to two seconds.
_SILENCES_S = [2.0**power for power in range(-11, 2)]
# A busy machine joins or splits some bursts, so not every line need be in one of the usual size.
_REGULAR_SHARE = 0.7
# Two equal bursts may be chance, unless they are this far apart.
_CLEAR_SILENCE_S = 0.1
# Lines this much closer than their bursts were printed together. Others may be the uneven answers
# of one meter, which fall into a few equal bursts by chance, but not into many.
_TOGETHER, _MANY_BURSTS = 50, 7
# Only the first figures are searched for a cycle, since a benchmark's own load may repeat.
_FIRST_FIGURES = 48


def lines_per_reading(
    times: Sequence[float], watts: Sequence[float], *, suspected: bool = False
) -> int:
    """How many lines belong together, from when each came and its figure. 1 for a single meter.

    `suspected` also counts bursts that are still too few to rule out chance.
    """
    sizes = (_burst_size(times, silence_s, suspected) for silence_s in _SILENCES_S)
    return next((size for size in sizes if size > 1), 0) or _cycle(watts[:_FIRST_FIGURES])


def _burst_size(times: Sequence[float], silence_s: float, suspected: bool) -> int:
    gaps = [later - earlier for earlier, later in pairwise(times)]
    starts = [at for at, gap in enumerate(gaps, 1) if gap > silence_s]
    if not 0 < len(starts) < len(gaps):
        return 1
    between = statistics.median(gap for gap in gaps if gap > silence_s)
    within = statistics.median(gap for gap in gaps if gap <= silence_s)
    *sizes, last = (end - start for start, end in pairwise([0, *starts, len(times)]))
    ((size, count),) = Counter(sizes).most_common(1)
    # The last burst may still be arriving.
    unfinished = last if last <= size else 0
    few = 2 if between >= _CLEAR_SILENCE_S else 4
    needed = few if suspected or between > _TOGETHER * within else _MANY_BURSTS
    enough = count + (unfinished > 1) >= needed
    regular = size * count >= _REGULAR_SHARE * (len(times) - unfinished)
    return size if enough and regular and between > 2 * within and size <= _MOST_DEVICES else 1


def _cycle(watts: Sequence[float]) -> int:
    """Devices that take turns show as figures which jump from line to line, and then repeat."""

    def change(lag: int) -> float:
        return statistics.fmean(abs(a - b) for a, b in zip(watts, watts[lag:], strict=False))

    lags = range(2, len(watts) // 3 + 1)
    if not lags or (jump := change(1)) <= 0.1 * statistics.fmean(watts):
        return 1
    return next((lag for lag in lags if 4 * change(lag) < jump), 1)
