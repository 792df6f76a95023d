"""A collective over its sizes: small-message latency, peak bus bandwidth, and the size of half."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from flopwatt.analysis.collectives.slow_ranks import slow_ranks
from flopwatt.analysis.grouping import grouped
from flopwatt.schema.collectives import Gap, HalfBasis, SweepAnswer
from flopwatt.schema.result import Ran, Result

# Up to this size, a transfer at 10 GB/s adds under half a microsecond to the fixed cost of a call.
SMALL_BYTES = 4096
# The bandwidth has levelled off if a size of at most half the largest has this share of the peak.
_LEVEL = 0.9

Labels = Callable[[Result], Sequence[str]]


class _Point(NamedTuple):
    size: int
    rate: float


def size_of(result: Result) -> int:
    return result.work.bytes or 0


def bus_rate(result: Result) -> float | None:
    return result.throughput.bus_bytes_per_s if result.ok and result.throughput else None


def sweeps(results: Iterable[Result]) -> list[list[Result]]:
    """The collectives among `results`, each sweep with its smallest size first."""
    found = grouped(
        (result for result in results if result.is_collective and result.is_bench),
        lambda r: (r.workload, r.precision, r.work.ranks, r.identity[1:]),
    )
    return [sorted(own, key=size_of) for own in found.values()]


def sweep_answer(sweep: Sequence[Result], labels: Labels) -> SweepAnswer:
    timed = [result for result in sweep if result.ok and result.latency_s]
    first = (timed or sweep)[0]
    # A library may choose its link by the size, and the peak depends on that of the largest.
    ran = (timed or sweep)[-1].ran or Ran()
    answer = SweepAnswer(
        workload=first.workload,
        precision=first.precision,
        ranks=first.work.ranks,
        nodes=first.nodes,
        target=first.target,
        options=first.options,
        library=ran.library,
        link=ran.link,
        sizes=tuple(map(size_of, timed)),
        failed_sizes=tuple(size_of(result) for result in sweep if result.failed),
        slow_ranks=slow_ranks(timed),
        caveats=tuple(dict.fromkeys(label for result in timed for label in labels(result))),
    )
    if not (timed and first.latency_s):
        return replace(answer, gaps=(Gap.NONE_OK,))
    if size_of(first) <= SMALL_BYTES:
        answer = replace(answer, latency_s=first.latency_s.median, latency_bytes=size_of(first))
    else:
        answer = _lacking(answer, Gap.NO_SMALL)
    if answer.ranks == 1:
        return _lacking(answer, Gap.ONE_RANK)
    if any(result.no_link for result in timed):
        return _lacking(answer, Gap.NO_LINK)
    points = [_Point(size_of(result), rate) for result in timed if (rate := bus_rate(result))]
    return _with_bandwidth(answer, points) if points else _lacking(answer, Gap.NO_RATE)


def _lacking(answer: SweepAnswer, gap: Gap) -> SweepAnswer:
    return replace(answer, gaps=(*answer.gaps, gap))


def _with_bandwidth(answer: SweepAnswer, points: Sequence[_Point]) -> SweepAnswer:
    peak, largest = max(points, key=lambda point: point.rate), points[-1].size
    rising = not any(2 * size <= largest and rate >= _LEVEL * peak.rate for size, rate in points)
    answer = replace(
        answer, peak_bus_bytes_per_s=peak.rate, peak_bytes=peak.size, peak_is_lower_bound=rising
    )
    if points[0].size == largest:
        return _lacking(answer, Gap.ONE_SIZE)
    answer = _lacking(answer, Gap.RISING) if rising else answer
    half = peak.rate / 2
    # The last crossing before the peak, so that no larger size on the way there has less than half.
    short = [n for n, point in enumerate(points) if point.rate < half and point.size < peak.size]
    if not short:
        answer = _lacking(answer, Gap.HALF_AT_SMALLEST)
        # Half of a higher peak could lie on either side of the smallest size.
        if rising:
            return answer
        return replace(answer, half_bytes=points[0].size, half_basis=HalfBasis.AT_MOST)
    below, above = points[short[-1]], points[short[-1] + 1]
    return replace(
        answer,
        half_bytes=_size_at(half, below, above),
        half_basis=HalfBasis.AT_LEAST if rising else HalfBasis.INTERPOLATED,
        half_between=(below.size, above.size),
    )


def _size_at(rate: float, below: _Point, above: _Point) -> float:
    """Where time is linear in size between the two, as with a fixed cost and a cost a byte."""
    # How far each one's time is from what `rate` would take. That too is linear in size.
    over, under = (size / own - size / rate for size, own in (below, above))
    return below.size + (above.size - below.size) * over / (over - under)
