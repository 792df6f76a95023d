"""The sizes that would settle what a run's sweeps leave open."""

import math
from collections.abc import Sequence

from flopwatt.schema.collectives import Gap, HalfBasis, SweepAnswer

_KIB, _MIB = 2**10, 2**20
# Most links are near their peak at this size.
_LARGE_BYTES = 256 * _MIB
# Sizes up to 16 times apart, before they were rounded down, need none between them.
_FAR = 20


def interpolation_span(answer: SweepAnswer) -> float | None:
    """How many times apart the measured sizes around the size of half are."""
    if answer.half_basis != HalfBasis.INTERPOLATED or not answer.half_between:
        return None
    below, above = answer.half_between
    return above / below


def sizes_to_run(answers: Sequence[SweepAnswer]) -> list[int]:
    """With those already measured, since an answer rests on one run. Empty if none would help."""
    unsettled = [(answer, wanted) for answer in answers if (wanted := _wanted(answer))]
    measured = max((answer.sizes for answer, _ in unsettled), key=len, default=())
    return _joined(measured, {size for _, wanted in unsettled for size in wanted})


def _wanted(answer: SweepAnswer) -> set[int]:
    wanted: set[int] = set()
    if answer.half_bytes and (interpolation_span(answer) or 0) > _FAR:
        wanted.add(2 ** round(math.log2(answer.half_bytes)))
    if Gap.NO_SMALL in answer.gaps:
        wanted.add(_KIB)
    if Gap.ONE_SIZE in answer.gaps:
        wanted |= {_KIB, 64 * _KIB, _MIB, 16 * _MIB, _LARGE_BYTES // 2, _LARGE_BYTES}
    if Gap.RISING in answer.gaps:
        # Two that are a factor of two apart can show that the bandwidth is level.
        largest = max(4 * answer.sizes[-1], _LARGE_BYTES)
        wanted |= {largest // 2, largest}
    if Gap.HALF_AT_SMALLEST in answer.gaps:
        wanted.add(max(_KIB, answer.sizes[0] // 64))
    # What failed above all the sizes that worked would probably fail again, and so would more.
    above = (size for size in answer.failed_sizes if size > max(answer.sizes, default=0))
    limit = min(above, default=math.inf)
    return {size for size in wanted if size < limit and _is_new(size, answer.sizes)}


def _is_new(size: int, known: Sequence[int]) -> bool:
    """Sizes are rounded down to whole elements for each rank, so near ones count as one."""
    return not any(3 / 4 < size / own < 4 / 3 for own in known)


def _joined(measured: Sequence[int], wanted: set[int]) -> list[int]:
    kept = list(measured)
    for size in sorted(wanted, reverse=True):
        if _is_new(size, kept):
            kept.append(size)
    return sorted(kept)
