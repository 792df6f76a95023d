"""A source's mean power over a window, or the reason why its readings give none."""

import statistics
from collections.abc import Sequence
from itertools import pairwise

from flopwatt.schema.power import Reading, Scope, Source

# A reading, and the time at which it was taken.
Sample = tuple[float, Reading]
_Point = tuple[float, float]

# How many updates a window needs. On an H200, a line fitted to 15 counter updates is within 1% in
# 95% of windows; with 10 it is within 1.5%.
_COUNTER_PERIODS = 15
_POWER_PERIODS = 4
_SHORTEST_WINDOW_S = 0.5
# A window ends when a call does, so it may be a little shorter than was asked for.
_WINDOW_SLACK = 0.95
# A poller on a busy machine is late by up to this much.
_LATE_S = 0.15
# More than any real hardware draws. Only a wrong unit or a counter that jumps exceeds these.
_MOST_WATTS: dict[str, float] = {Scope.DEVICE: 3e3, Scope.PACKAGE: 5e3, Scope.SYSTEM: 2e5}
_LEAST_WATTS = 1e-3
# A counter step this many times the usual size is an error. An H200's vary by up to a factor of 2.
_JUMP = 10
# A counter has stalled and lost energy if a step is this many periods late and has under this share
# of the energy expected.
_STALL_PERIODS, _STALL_SHARE = 2.5, 0.5


def window_needed(source: Source) -> tuple[float, float]:
    """How many seconds of load `source` needs to settle, and then how many to give a figure."""
    period_s = source.period_s
    # A card's power limit takes some tenths of a second to settle its clock.
    ramp_s = source.lag_s + max(2 * period_s, min(5 * period_s, 0.5), 0.1)
    periods = _COUNTER_PERIODS if source.counter else _POWER_PERIODS
    return ramp_s, max(_SHORTEST_WINDOW_S, periods * period_s, 2 * source.lag_s)


def too_short(source: Source, window_s: float) -> str | None:
    """Why a window of this length after the ramp gives no figure, or None if it is long enough."""
    ramp_s, needed_s = window_needed(source)
    if window_s >= _WINDOW_SLACK * needed_s:
        return None
    return f"the load was too short for {source.sensor}, which needs {ramp_s + needed_s:.3g} s"


def watts_over(
    source: Source, samples: Sequence[Sample], start_s: float, end_s: float, *, idle: bool = False
) -> float | str:
    """Mean watts between two times, or the reason for no figure. `samples` are in time order.

    With `idle` the draw is steady, so any window will do that holds three steps of a counter or
    one reading of power.
    """
    window_s = end_s - start_s
    if (window_s <= 0 or not idle) and (reason := too_short(source, window_s)):
        return reason
    points = [
        (time_s, value)
        for time_s, reading in samples
        if start_s <= time_s <= end_s
        and (value := reading.joules if source.counter else reading.watts) is not None
    ]
    if not points:
        return f"{source.sensor} gave no readings"
    silence_s = max(window_s / 4, 2.5 * source.period_s, _LATE_S)
    times = [start_s, *(time_s for time_s, _ in points), end_s]
    if max(later - earlier for earlier, later in pairwise(times)) > silence_s:
        return f"there is a gap in the readings of {source.sensor}"
    if source.counter:
        watts = _slope(source, points, silence_s, fewest=3 if idle else 5)
    else:
        watts = _integral(source, points, start_s, end_s, fewest=1 if idle else 3)
    if isinstance(watts, str) or _LEAST_WATTS <= watts <= _most_watts(source):
        return watts
    return f"{source.sensor} read an implausible {watts:.3g} W"


def _steps(points: Sequence[_Point], period_s: float) -> list[_Point]:
    """Each new value of a counter, timed at the middle of the interval in which it changed."""
    return [
        (time_s - min(time_s - before_s, period_s) / 2, joules)
        for (before_s, before), (time_s, joules) in pairwise(points)
        if joules != before and time_s > before_s
    ]


def _most_watts(source: Source) -> float:
    return _MOST_WATTS.get(source.scope, _MOST_WATTS[Scope.SYSTEM])


def _slope(source: Source, points: Sequence[_Point], silence_s: float, fewest: int) -> float | str:
    counter = f"the energy counter of {source.sensor}"
    if any(later < earlier for (_, earlier), (_, later) in pairwise(points)):
        return f"{counter} ran backward"
    steps = _steps(points, source.period_s)
    times = [points[0][0], *(time_s for time_s, _ in steps), points[-1][0]]
    if not steps or max(later - earlier for earlier, later in pairwise(times)) > silence_s:
        return f"{counter} was frozen"
    if len(steps) < fewest:
        return f"{counter} took too few steps"
    rises = [(joules - before, t - t0) for (t0, before), (t, joules) in pairwise(steps)]
    usual = statistics.median(joules / took_s for joules, took_s in rises)
    usual_s = statistics.median(took_s for _, took_s in rises)
    if any(joules > _JUMP * usual * max(took_s, usual_s) for joules, took_s in rises):
        return f"{counter} jumped"
    stall_s = _STALL_PERIODS * max(source.period_s, usual_s)
    if any(took_s > stall_s and joules < _STALL_SHARE * usual * took_s for joules, took_s in rises):
        return f"{counter} was frozen"
    return statistics.linear_regression(*zip(*steps, strict=True)).slope


def _integral(
    source: Source, points: Sequence[_Point], start_s: float, end_s: float, fewest: int
) -> float | str:
    if len(points) < fewest:
        return f"{source.sensor} gave too few readings"
    for _, watts in points:
        if not 0 <= watts <= _most_watts(source):
            return f"{source.sensor} read an implausible {watts:.3g} W"
    held = [(start_s, points[0][1]), *points, (end_s, points[-1][1])]
    joules = sum((t1 - t0) * (w0 + w1) / 2 for (t0, w0), (t1, w1) in pairwise(held))
    return joules / (end_s - start_s)
