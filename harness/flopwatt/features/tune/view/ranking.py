"""A run's trials in order of merit, and those that no other beats on everything."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from flopwatt.features.tune.search.goal import Goal
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run
from flopwatt.schema.tune import Figures, Objective, Setting, Trial, Tuning


class Measured(NamedTuple):
    """A setting that has figures."""

    result: Result
    trial: Trial
    figures: Figures

    @property
    def setting(self) -> Setting:
        return self.trial.setting


def ranked(run: Run, tuning: Tuning) -> list[Measured]:
    """The best, the other finalists, then the rough trials. Those that cannot win end each part."""
    # A later release may have other objectives.
    known = tuning.objective in set(Objective)
    goal = Goal(Objective(tuning.objective), tuning.target_p99_s) if known else None

    def place(each: Measured) -> tuple[bool, bool, bool, float, float]:
        score = goal.score(each.figures) if goal else None
        return (
            each.setting != run.best,
            not each.trial.finalist,
            not can_win(each, tuning),
            math.inf if score is None else -score,
            each.figures.latency_s,
        )

    timed = (r for r in run.results if r.ok)
    return sorted(
        (Measured(r, r.tune, r.tune.figures) for r in timed if r.tune and r.tune.figures), key=place
    )


def misses_p99(each: Measured, tuning: Tuning) -> bool:
    return tuning.target_p99_s is not None and each.figures.served_per_s is None


def can_win(each: Measured, tuning: Tuning) -> bool:
    return not (each.trial.excluded or each.result.missed or misses_p99(each, tuning))


def rate(figures: Figures, tuning: Tuning) -> float | None:
    """The throughput that counts: within the limit on p99, if there is one."""
    return figures.items_per_s if tuning.target_p99_s is None else figures.served_per_s


def costs(each: Measured, tuning: Tuning) -> tuple[float, float, float]:
    """Its latency, throughput and energy, each so that less is better."""
    figures = each.figures
    return (figures.latency_s, -(rate(figures, tuning) or 0), figures.joules_per_item or math.inf)


def unbeaten(tried: Sequence[Measured], tuning: Tuning) -> list[Measured]:
    """Those that could win and that no other betters without being worse in something.

    They come in order of latency.
    """
    rivals = sorted((e for e in tried if can_win(e, tuning)), key=lambda e: costs(e, tuning))
    kept: list[Measured] = []
    for each in rivals:
        own = costs(each, tuning)
        others = (costs(other, tuning) for other in kept)
        if not any(all(a <= b for a, b in zip(other, own, strict=True)) for other in others):
            kept.append(each)
    return kept
