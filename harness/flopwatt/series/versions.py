"""What to ship, for models whose versions were measured in several runs or on several machines."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from statistics import median
from typing import NamedTuple

from flopwatt.analysis.across import Ranker, Rival
from flopwatt.analysis.answer import Caveats, model_answers
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.series import Series, energy_by_scope, latency_of
from flopwatt.analysis.tokens import median_figures
from flopwatt.analysis.versions import is_full_precision, is_weighed, model_of
from flopwatt.schema.cautions import disturbances
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.metric import Metric
from flopwatt.schema.result import Result
from flopwatt.schema.summary import ModelAnswer
from flopwatt.series.current import Current
from flopwatt.series.entries import ResultEntry
from flopwatt.series.fidelity import recorded_limits
from flopwatt.series.namesakes import told_apart

_READ = {Metric.LATENCY: latency_of, Metric.ENERGY: energy_by_scope}


class Contender(NamedTuple):
    state: Current
    # Its target, with whatever tells it from the same target elsewhere.
    where: str


def weighed(states: Iterable[Current], limits: FidelityLimits | None) -> list[list[Current]]:
    """The versions of each model where fidelity bears on the choice."""
    return [
        own
        for model, own in grouped(states, lambda state: model_of(state.latest.result)).items()
        if model and (_limits(own, limits) or any(is_weighed(s.latest.result) for s in own))
    ]


def newest_files(states: Iterable[Current]) -> list[Current]:
    """Without the results of a version that was replaced, such as a variant's earlier file."""

    def key(state: Current) -> tuple[object, ...]:
        target, _, result = state.latest
        return target, state.machine, result.case, result.kind, model_of(result)

    groups = grouped(states, key).values()
    return [max(own, key=lambda state: state.latest.started) for own in groups]


def model_labels(models: Sequence[Sequence[Current]]) -> list[str | None]:
    """For each model: the user's label, and what tells it from other models of its name."""
    examples = [max((s.latest for s in own), key=_telling) for own in models]
    labels: list[str | None] = [None] * len(models)
    names = [(entry.result.original, entry.result.cache) for entry in examples]
    for alike in grouped(range(len(models)), names.__getitem__).values():
        for n, words in zip(alike, told_apart([examples[n] for n in alike]), strict=True):
            labels[n] = ", ".join(filter(None, (examples[n].result.label, words))) or None
    return labels


def _telling(entry: ResultEntry) -> tuple[bool, datetime]:
    return is_full_precision(entry.result), entry.started


def _limits(states: Iterable[Current], given: FidelityLimits | None) -> FidelityLimits | None:
    return given or recorded_limits(state.latest for state in states)


class VersionJudge:
    """Results of one run get that run's answer. `limits` replace those that the runs were given."""

    def __init__(self, limits: FidelityLimits | None, caveats: Caveats) -> None:
        self._limits, self._caveats = limits, caveats
        self._rankers = {metric: Ranker(metric) for metric in _READ}

    def answer(self, versions: Sequence[Contender]) -> ModelAnswer:
        """For the versions of one model."""
        # In the order of their runs' own results, so that the words are those of `show`.
        states = sorted((each.state for each in versions), key=_place)
        by_result = {id(each.state.latest.result): each for each in versions}
        by_latency, by_energy = (
            ranker.ratios([rival for state in states for rival in _rivals(state, metric)])
            for metric, ranker in self._rankers.items()
        )

        def caveats(result: Result) -> list[str]:
            """With those of the earlier repeats. `model_answers` adds the result's own warnings."""
            repeats = [entry.result for entry in by_result[id(result)].state.repeats]
            marks = [mark for each in repeats for mark in self._caveats(each)]
            marks += disturbances(warning for each in repeats for warning in each.warnings)
            own = disturbances(result.warnings)
            return [mark for mark in dict.fromkeys(marks) if mark not in own]

        (found,) = model_answers(
            [state.latest.result for state in states],
            by_latency,
            by_energy,
            _limits(states, self._limits),
            caveats,
            lambda result: by_result[id(result)].where,
            lambda result: median_figures([e.result for e in by_result[id(result)].state.repeats]),
        )
        return found


def _place(state: Current) -> tuple[datetime, str, int]:
    _, run, result = state.latest
    index = next(n for n, each in enumerate(run.results) if each is result)
    return state.latest.started, run.id, index


def _rivals(state: Current, metric: Metric) -> Iterator[Rival]:
    """One for each scope. Repeats give their median, and the widest of their bounds."""
    read = [(entry, series) for entry in state.repeats for series in _READ[metric](entry.result)]
    for method, own in grouped(read, lambda pair: pair[1].method).items():
        if own[-1][0] is not state.latest:
            continue
        bounds = [(series.low, series.high) for _, series in own if series.low and series.high]
        bounded = len(bounds) == len(own)
        merged = Series(
            state.latest.result,
            median(series.stated for _, series in own),
            min(low for low, _ in bounds) if bounded else None,
            max(high for _, high in bounds) if bounded else None,
            [],
            method,
        )
        yield Rival(merged, [(entry.run, entry.result) for entry, _ in own])
