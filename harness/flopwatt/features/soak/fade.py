"""How a soak's rate held up: its burst, where it settled, and when and why it dropped."""

import statistics
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from flopwatt.features.soak.cause import Drop, cause_of, clock_fall, limited_at
from flopwatt.features.soak.trace import RateCurve, usable
from flopwatt.schema.soak import Fade, SoakTrace

SHORTEST_S = 2.0
FEWEST_POINTS = 8
_BLOCKS = 20
# A smaller drop is still reported, but with no start time or cause.
_LEAST_DROP = 0.02
# A burst must exceed the settled rate by this many standard deviations of the noise.
_SIGMAS = 4
# A process is often fast for a moment by chance. A burst shorter than `_BRIEF_SHARE` of the soak
# counts only if a sensor confirms it, or if the rate after it is very steady.
_BRIEF_SHARE, _BRIEF_SIGMAS, _STEADY = 0.1, 8, 0.025
# Warming up takes at most this share of a soak.
_WARM_UP_SHARE = 0.1
# Converts a median absolute deviation to a normal distribution's standard deviation.
_MAD = 1.4826


class _Burst(NamedTuple):
    rate: float
    # The noise in calls a second, for windows as long as the burst.
    noise: float


def fade_of(trace: SoakTrace) -> Fade:
    """The burst is the rate at the start. The trace's highest rate would reflect only chance."""
    peak = max((t for t in trace.temperature_c if t is not None), default=None)
    if len(trace.time_s) < FEWEST_POINTS or trace.time_s[-1] < SHORTEST_S:
        needs = f"{SHORTEST_S:g} s and {FEWEST_POINTS} stretches of calls"
        return Fade(peak_temperature_c=peak, reason=f"the soak was too short: it needs {needs}")
    if not usable(trace) or not all(trace.calls):
        return Fade(peak_temperature_c=peak, reason="the trace has stretches that measure nothing")
    curve = RateCurve(trace)
    width_s = curve.end_s / _BLOCKS
    blocks = [curve.rate(n * width_s, (n + 1) * width_s) for n in range(_BLOCKS)]
    noise = _noise(curve.windows(0.0, width_s))
    # The last moments show whether a fall has lasted, or the rate has recovered.
    final = curve.rate(curve.end_s - width_s / 4, curve.end_s)
    from_s = curve.edges[curve.point_at(_settled_block(blocks, noise, final) * width_s)]
    settled = curve.rate(from_s, curve.end_s)
    first = _warmed_up(curve, settled)
    # Of the openings that stand out from the noise, take the fastest after allowing for noise.
    found = max(
        _bursts(curve, first, settled, from_s), key=lambda b: b.rate - 3 * b.noise, default=None
    )
    burst = found.rate if found else curve.rate(curve.edges[first], curve.end_s / 2)
    fade = Fade(
        burst_calls_per_s=burst,
        settled_calls_per_s=settled,
        drop=1 - settled / burst,
        settled_from_s=from_s,
        settled_watts=curve.mean(trace.watts, from_s, curve.end_s),
        settled_clock_hz=curve.mean(trace.clock_hz, from_s, curve.end_s),
        peak_temperature_c=peak,
        still_falling=_still_falling(blocks, noise, final),
    )
    if found is None:
        return replace(fade, reason="no drop stands out from the noise")
    began_s = _began(curve, first, found, settled)
    cause, reason = cause_of(curve, Drop(burst, settled, began_s, from_s))
    return replace(fade, drop_began_s=began_s, cause=cause, reason=reason)


def _noise(rates: Sequence[float]) -> float:
    """Uses the differences between neighbours, so that a fall or a slope is not taken as noise."""
    steps = [after - before for before, after in pairwise(rates)]
    if not steps:
        return 0.0
    slope = statistics.median(steps)
    return _MAD * statistics.median(abs(step - slope) for step in steps) / 1.4142


def _settled_block(blocks: Sequence[float], noise: float, final: float) -> int:
    """The first settled block: halfway, or later if the rate then fell to a new low."""
    for start in range(_BLOCKS - 2, _BLOCKS // 2, -1):
        low = sorted(blocks[:start])[start // 4]
        # An ending of four blocks or more may have one outlier.
        after = sorted(blocks[start:])[-1 if _BLOCKS - start < 4 else -2]
        if low - after > max(0.01 * low, _SIGMAS * noise) and final < (low + after) / 2:
            return start
    return _BLOCKS // 2


def _still_falling(blocks: Sequence[float], noise: float, final: float) -> bool:
    """Whether the rate fell through the last three tenths, or suddenly at the very end."""
    tenths = [statistics.fmean(blocks[n : n + 2]) for n in range(_BLOCKS - 6, _BLOCKS, 2)]
    steady = all(a - b > max(0.004 * a, 2 * noise) for a, b in pairwise(tenths))
    low = min(blocks[_BLOCKS // 2 : -2])
    sudden = min(low, blocks[-2]) - max(blocks[-1], final) > max(0.03 * low, 6 * noise)
    return (steady and max(blocks[-2:]) < low) or sudden


def _warmed_up(curve: RateCurve, settled: float) -> int:
    """The first point that is not slower than what comes after it."""
    rates, last = curve.rates, curve.point_at(_WARM_UP_SHARE * curve.end_s)
    return next((n for n in range(last) if rates[n] >= 0.95 * max(settled, rates[n + 1])), last)


def _bursts(curve: RateCurve, first: int, settled: float, from_s: float) -> Iterator[_Burst]:
    """The openings whose rate was never regained. Each one tried is 1.5 times as long."""
    start_s, length_s = curve.edges[first], 0.0
    for end_s in curve.edges[first + 1 :]:
        if end_s > from_s:
            return
        if end_s - start_s <= 1.5 * length_s:
            continue
        length_s = end_s - start_s
        rate, width_s = curve.rate(start_s, end_s), min(length_s, curve.end_s / _BLOCKS)
        if settled > rate * (1 - _LEAST_DROP):
            continue
        later = curve.windows(end_s, width_s)
        # The first windows are as short as the opening. Later ones may be longer, and smoother.
        noise = max(_noise(later[:16]), _noise(later))
        ending = sorted(curve.windows(from_s, width_s)) or [settled]
        gap = rate - settled
        if gap <= _SIGMAS * noise:
            continue
        recorded = limited_at(curve, end_s) or clock_fall(curve, end_s, from_s)
        if recorded:
            stands_out = True
        elif length_s < _BRIEF_SHARE * curve.end_s:
            swing = max(noise, statistics.pstdev(ending))
            stands_out = (
                swing < _STEADY * settled
                and gap > _BRIEF_SIGMAS * swing
                and curve.point_at(end_s) - first >= 2
                and ending[-1] < rate - gap / 2
            )
        else:
            stands_out = ending[-1] < rate - gap / 4
        if stands_out:
            yield _Burst(rate, noise)


def _began(curve: RateCurve, first: int, burst: _Burst, settled: float) -> float:
    """The time that best separates high rates from low ones. A passing dip is ignored."""
    gap = burst.rate - settled
    line = burst.rate - min(max(_LEAST_DROP * burst.rate, 2 * burst.noise), gap / 2)
    # Capped, or one deep dip would outweigh the long time above the line that follows it.
    reach = burst.rate - line
    above = [
        max(-reach, min(curve.rates[n] - line, reach)) * curve.span(n)
        for n in range(first, len(curve.rates))
    ]
    sums = list(accumulate(above))
    return curve.edges[first + 1 + sums.index(max(sums))]
