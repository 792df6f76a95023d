"""One figure of one result, round by round, in the form that ratios and intervals need."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.schema.power import Energy
from flopwatt.schema.result import Result

# Under load, a stalled turn or round moves a mean many times over, and the median not at all.
# Ratios must stay those of the latency, and on a steady machine the two are nearer than this.
_FARTHEST_MEAN = math.log(1.25)


class Series(NamedTuple):
    result: Result
    # The figure as the result states it, and its 95% bounds.
    stated: float
    low: float | None
    high: float | None
    # The logarithm of each round's figure.
    logs: list[float]
    # Series that differ in this are never pooled or ranked together: a scope, or a way of timing.
    method: str | None = None
    # For the rounds that took turns, by group: the logarithms of `turns_s` and of the median.
    turns: Mapping[int, tuple[float, float]] = {}


def latency_of(result: Result) -> Iterator[Series]:
    if (latency := result.latency_s) and latency.median > 0:
        logs = _logs(r.median_s for r in result.rounds)
        turns = {
            r.group: (near_median(math.log(s), log) if (s := r.turns_s or 0) > 0 else log, log)
            for r, log in zip(result.rounds, logs, strict=False)
            if r.group is not None
        }
        yield Series(result, latency.median, latency.low, latency.high, logs, turns=turns)


def near_median(mean: float, median: float) -> float:
    """`mean`, or the nearest to it that the median bears out. Both are logarithms."""
    return max(median - _FARTHEST_MEAN, min(mean, median + _FARTHEST_MEAN))


def throughput_of(result: Result) -> Iterator[Series]:
    if (rate := result.throughput) and rate.calls_per_s:
        logs = _logs(r.calls_per_s for r in result.rounds)
        yield Series(result, rate.calls_per_s, rate.calls_per_s_low, rate.calls_per_s_high, logs)


def device_time_of(result: Result) -> Iterator[Series]:
    if busy := result.device_time_s:
        logs = _logs(
            r.device_time_s
            for r in result.rounds
            if r.device_time_s is not None and r.device_time_method == busy.method
        )
        yield Series(result, busy.median, busy.low, busy.high, logs, busy.method)


def energy_of(result: Result, energy: Energy | None) -> Iterator[Series]:
    """For one of the result's sources."""
    if energy and energy.joules_per_call:
        logs = _logs(
            read.joules_per_call
            for r in result.rounds
            for read in (r.energy, *r.other_energy)
            if read and read.source == energy.source
        )
        yield Series(result, energy.joules_per_call, energy.low, energy.high, logs, energy.scope)


def covering_energies(result: Result) -> tuple[Energy | None, ...]:
    """The nearest first. A source that leaves out the device does not count."""
    return result.energy, *(energy for energy in result.other_energy if energy.items_per_joule)


def energy_by_scope(result: Result) -> Iterator[Series]:
    """For each scope, from the nearest source."""
    series = (each for energy in covering_energies(result) for each in energy_of(result, energy))
    return (nearest for nearest, *_ in grouped(series, lambda each: each.method).values())


def _logs(values: Iterable[float | None]) -> list[float]:
    """Empty unless every value has a logarithm."""
    logs = []
    for value in values:
        if value is None or not 0 < value < math.inf:
            return []
        logs.append(math.log(value))
    return logs
