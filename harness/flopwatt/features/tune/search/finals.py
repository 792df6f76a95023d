"""What the final rounds show. Each is a trial of every finalist, in turns and in new processes."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from flopwatt.analysis.noise import Noise, noise_of, with_own
from flopwatt.analysis.stats import LEAST_VARIANCE, ratio_of
from flopwatt.features.tune.search.goal import Goal
from flopwatt.schema.tune import Figures, Gain, Setting

Round = Mapping[Setting, Figures]

# The fewest rounds that give an interval.
LEAST_ROUNDS = 2
_MISSES = 0.05
# Two rounds may agree by chance, so they are taken to differ by at least this. More need less.
_LEAST_NOISE = 0.01


class Finals:
    def __init__(self, rounds: Sequence[Round], goal: Goal) -> None:
        self._rounds = rounds
        self._scores = _read(rounds, goal.score)
        taken = {s: sum(s in each for each in rounds) for each in rounds for s in each}
        self.finalists = [s for s, count in taken.items() if count >= LEAST_ROUNDS]
        self._met = {s: sum(s in each for each in self._scores) / taken[s] for s in taken}
        self._means, self._noise = _fit(self._scores)
        # Of those that met the limits in most rounds. A round that missed counts as nothing done.
        self.scores = {
            s: self._means[s] + math.log(self._met[s]) for s in self.finalists if self._met[s] > 0.5
        }

    def figures(self) -> dict[Setting, Figures]:
        """Geometric means, allowing for the machine's speed in rounds that a finalist missed."""
        found: dict[Setting, dict[str, float]] = {s: {} for s in self.finalists}
        for name in Figures.__struct_fields__:
            logs = _read(self._rounds, _logarithm_of(name))
            for s, mean in _fit(logs)[0].items():
                if s in found and (name != "served_per_s" or self._met[s] > 0.5):
                    found[s][name] = math.exp(mean)
        return {s: Figures(**fields) for s, fields in found.items()}

    def lead(self, a: Setting, b: Setting, misses: float) -> tuple[float, float]:
        """By how much `a` scores above `b`, and half the interval that misses with that chance."""
        differences = [each[a] - each[b] for each in self._scores if a in each and b in each]
        lead = self._means[a] - self._means[b]
        if len(differences) < LEAST_ROUNDS:
            return lead, math.inf
        degrees = self._noise.degrees
        pooled = Noise(2 * max(self._noise.variance, _LEAST_NOISE**2 / degrees), degrees)
        return lead, with_own(pooled, noise_of(differences)).reach(len(differences), misses)

    def gain(self, best: Setting, defaults: Setting) -> Gain:
        lead, half = self.lead(best, defaults, self._misses_of_each)
        if math.isinf(half):
            return Gain(ratio=ratio_of(lead))
        return Gain(ratio=ratio_of(lead), low=ratio_of(lead - half), high=ratio_of(lead + half))

    def is_behind(self, setting: Setting, best: Setting) -> bool:
        lead, half = self.lead(best, setting, self._misses_of_each)
        return lead > half

    @property
    def _misses_of_each(self) -> float:
        """Any finalist might have come first, so the intervals must hold for all at once."""
        return _MISSES / max(1, len(self._met) - 1)


def _logarithm_of(name: str) -> Callable[[Figures], float | None]:
    return lambda figures: math.log(value) if (value := getattr(figures, name)) else None


def _read(
    rounds: Sequence[Round], read: Callable[[Figures], float | None]
) -> list[dict[Setting, float]]:
    return [{s: v for s, f in each.items() if (v := read(f)) is not None} for each in rounds]


def _fit(rounds: Sequence[Mapping[Setting, float]]) -> tuple[dict[Setting, float], Noise]:
    """Least squares of a mean for each setting plus a level for each round, and what is left."""
    rounds = [each for each in rounds if each]
    settings = list(dict.fromkeys(s for each in rounds for s in each))
    if not settings:
        return {}, Noise(LEAST_VARIANCE, 1)
    table = np.array([[each.get(s, np.nan) for s in settings] for each in rounds])
    present = ~np.isnan(table)
    within = np.nan_to_num(table - np.nanmean(table, axis=1, keepdims=True))
    weights = np.diag(present.sum(axis=0)) - present.T @ (present / present.sum(axis=1)[:, None])
    means, _, rank, _ = np.linalg.lstsq(weights, within.sum(axis=0), rcond=1e-9)
    levels = np.nanmean(table - means, axis=1, keepdims=True)
    degrees = max(1, int(present.sum() - len(rounds) - rank))
    variance = float(np.nansum((table - means - levels) ** 2)) / degrees
    found = dict(zip(settings, (means + levels.mean()).tolist(), strict=True))
    return found, Noise(max(variance, LEAST_VARIANCE), degrees)
