"""How much a result's rounds may vary, going by its own and by those of results like it.

Three rounds say little about their own spread, but a run has many results. Every variance here is
of logarithms.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.pooling import MOST_DEGREES, UNLIKE, surprise
from flopwatt.analysis.series import Series
from flopwatt.analysis.stats import LEAST_VARIANCE, mean_and_variance, t_quantile
from flopwatt.schema.accelerator import is_host
from flopwatt.schema.result import Result

# Processes may run in a fast or a slow mode, and a few rounds that land in one look calm. So calm
# is believed only with this many degrees of freedom.
_DEGREES_FOR_CALM = 6
# One result's few rounds often show this many times the true variance.
_BY_CHANCE = 2
# A target or case that is noisier by this many normal deviates, which chance passes once in 200
# times, is judged by its own pool even while it stays in the common one.
_SUSPECT = 2.58
# There, a result counts for at most this many times the usual variance, so that a single wild one
# widens the others only a little.
_WILDEST = 16


class Noise(NamedTuple):
    variance: float
    # Its degrees of freedom. Results that share a measurement each count their part of it.
    degrees: float

    def reach(self, rounds: int, misses: float) -> float:
        """Half the interval of a mean of `rounds`, which misses with that chance."""
        degrees = max(1, min(int(self.degrees + 1e-9), MOST_DEGREES))
        return -t_quantile(misses / 2, degrees) * math.sqrt(self.variance / rounds)


def noise_of(logs: Sequence[float]) -> Noise:
    return Noise(mean_and_variance(logs)[1], len(logs) - 1)


def with_own(expected: Noise, own: Noise) -> Noise:
    """The larger of the two. What `own` has far in excess is known from its own rounds alone."""
    if own.variance <= expected.variance:
        return own if _is_calmer(own, expected) else expected
    explained = Noise(min(own.variance, _BY_CHANCE * expected.variance), expected.degrees)
    excess = Noise(own.variance - explained.variance, own.degrees)
    return Noise(own.variance, max(own.degrees, together(explained, excess).degrees))


def together(a: Noise, b: Noise) -> Noise:
    """The noise of a sum or a difference, with Satterthwaite's degrees of freedom."""
    total = a.variance + b.variance
    degrees = total**2 / (a.variance**2 / a.degrees + b.variance**2 / b.degrees)
    # The two may come from the same pool, which must not count twice.
    return Noise(total, min(degrees, max(a.degrees, b.degrees)))


def between_rounds(series: Sequence[Series]) -> dict[int, Noise]:
    """The noise to expect of each series, by its place. A single round has none."""
    own = {n: noise_of(each.logs) for n, each in enumerate(series) if len(each.logs) > 1}

    def independent(places: Sequence[int]) -> float:
        """Rounds that took turns together rise and fall together, and so count once."""
        later = {group for n in places for group in list(series[n].turns)[1:]}
        apart = (own[n].degrees - max(0, len(series[n].turns) - 1) for n in places)
        return len(later) + sum(apart)

    return _expected(series, own, independent)


def within_turns(series: Sequence[Series]) -> dict[int, Noise]:
    """The same, without the noise that falls alike on all the results that take turns together."""
    # Each round is set against the mean of the result's earlier ones. Among results with the same
    # groups so far, those steps differ by noise alone, however many rounds each goes on to have.
    steps: dict[int, list[tuple[int, float]]] = defaultdict(list)
    histories: dict[tuple[int, int], int] = {}
    for n, each in enumerate(series):
        history, total = -1, 0.0
        for earlier, (group, (log, _)) in enumerate(each.turns.items()):
            history = histories.setdefault((history, group), len(histories))
            if earlier:
                step = (log - total / earlier) * math.sqrt(earlier / (earlier + 1))
                steps[history].append((n, step))
            total += log
    parts: dict[int, list[Noise]] = defaultdict(list)
    for alike in steps.values():
        if len(alike) > 1:
            mean, share = sum(step for _, step in alike) / len(alike), 1 - 1 / len(alike)
            for n, step in alike:
                parts[n].append(Noise((step - mean) ** 2 / share, share))
    return _expected(series, {n: _pool(found) for n, found in parts.items()})


def _expected(
    series: Sequence[Series],
    own: Mapping[int, Noise],
    most_degrees: Callable[[Sequence[int]], float] = lambda _: math.inf,
) -> dict[int, Noise]:
    """The pool of each one's hardware, unless its target or its case is unlike that."""

    def limited(pool: Noise, places: Sequence[int]) -> Noise:
        return Noise(pool.variance, min(pool.degrees, most_degrees(places)))

    expected: dict[int, Noise] = {}
    for places in grouped(own, lambda n: _hardware(series[n].result, series[n].method)).values():
        targets = grouped(places, lambda n: series[n].result.identity[1:]).values()
        cases = grouped(places, lambda n: series[n].result.work_done).values()
        noisy = {n for groups in (targets, cases) for n in _noisier(own, groups)}
        noisy.update(_noisier(own, ([n] for n in places if n not in noisy)))
        alike = [n for n in places if n not in noisy] or places
        usual = _pool([own[n] for n in alike])
        unusual: dict[int, Noise] = {}
        for members in (group for group in (*targets, *cases) if len(group) > 1):
            left = noisy.issuperset(members)
            most = math.inf if left else _WILDEST * usual.variance
            capped = [Noise(min(own[n].variance, most), own[n].degrees) for n in members]
            pool = limited(_pool(capped), members)
            if left or surprise(pool, usual) > _SUSPECT or _is_calmer(pool, usual):
                unusual |= {n: max(pool, unusual.get(n, pool)) for n in members}
        expected |= dict.fromkeys(places, limited(usual, alike)) | unusual
    return expected


def _hardware(result: Result, method: str | None) -> tuple[str | None, str | None]:
    """All CPU targets share the host's noise, and each accelerator has its own."""
    return None if is_host(result.device) else result.device, method


def _noisier(own: Mapping[int, Noise], groups: Iterable[list[int]]) -> list[int]:
    """The members of the groups that stand out, each against all that are calmer than it."""
    ordered = sorted((_pool([own[n] for n in members]), members) for members in groups)
    calmer = list(accumulate((pool for pool, _ in ordered[:-1]), lambda *two: _pool(two)))
    found = []
    for (pool, members), rest in zip(reversed(ordered), reversed(calmer), strict=False):
        if rest.degrees < _DEGREES_FOR_CALM or surprise(pool, rest) < UNLIKE:
            break
        found += members
    return found


def _pool(noises: Sequence[Noise]) -> Noise:
    squares = degrees = 0.0
    for noise in noises:
        squares += noise.variance * noise.degrees
        degrees += noise.degrees
    return Noise(max(squares / degrees, LEAST_VARIANCE), degrees)


def _is_calmer(own: Noise, pool: Noise) -> bool:
    return own.degrees >= _DEGREES_FOR_CALM and surprise(own, pool) < -UNLIKE
