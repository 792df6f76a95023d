"""Ratios taken in alternation, and how each goal is reported."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from flopwatt.analysis.stats import median_with_bounds

T = TypeVar("T")


def in_turns(
    ours: Callable[[], T], theirs: Callable[[], T], pairs: int, rest_s: float = 0
) -> Iterator[tuple[T, T]]:
    """Ours and theirs of each pair, taken in the order AB, BA."""
    for pair in range(pairs):
        figures = {}
        for side in (ours, theirs) if pair % 2 else (theirs, ours):
            time.sleep(rest_s)
            figures[side] = side()
        yield figures[ours], figures[theirs]


class Ratio(NamedTuple):
    median: float
    low: float
    high: float
    pairs: int

    @property
    def note(self) -> str:
        return f"{self.low:.3f} to {self.high:.3f}, {self.pairs} pairs"


def ratio(
    ours: Callable[[], float], theirs: Callable[[], float], pairs: int, rest_s: float = 0
) -> Ratio:
    """Ours / theirs, with its 95% interval."""
    ratios = [a / b for a, b in in_turns(ours, theirs, pairs, rest_s)]
    return Ratio(*median_with_bounds(ratios), pairs)


def by_hand(
    call: Callable[[], object], seconds: float, least: int = 1, *, warm_up: bool = True
) -> float:
    """The median seconds of a blocking call, with none of flopwatt's code."""
    if warm_up:
        call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def report(name: str, value: float, limit: float, note: str = "", *, least: bool = False) -> bool:
    """Print one goal. `limit` is the most allowed, or the least."""
    met = value >= limit if least else value <= limit
    _print("met" if met else "MISSED", name, value, limit, note, least)
    return met


def report_ratio(
    name: str, found: Ratio, limit: float, note: str = "", *, least: bool = False
) -> bool:
    """Missed where the whole interval lies beyond the limit; `unsure` if only the median does."""
    best, sign = (found.high, -1) if least else (found.low, 1)
    missed = sign * (best - limit) > 0
    word = "MISSED" if missed else "unsure" if sign * (found.median - limit) > 0 else "met"
    _print(word, name, found.median, limit, found.note + note, least)
    return not missed


def _print(word: str, name: str, value: float, limit: float, note: str, least: bool) -> None:
    goal = f"{'>=' if least else '<='} {limit:g}"
    print(f"{word:<6} {name:<52} {value:>9.4g}  {goal:<9} {note}", flush=True)


def report_no_slower(name: str, ratios: Sequence[float]) -> bool:
    """Missed only where the whole interval of the ratio of times lies above 1."""
    median, low, high = median_with_bounds(ratios)
    note = f"median {median:.3f}, {low:.3f} to {high:.3f}, {len(ratios)} pairs"
    return report(f"{name}, lower bound", low, 1, note)
