"""Ranks the versions of a user's model together: every precision, conversion and variant."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from flopwatt.analysis.fidelity import as_faithful, shortfalls
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.ranking import Rank, Standing, among_pairs, standing_of, standings_among
from flopwatt.analysis.ratios import Ratios, ratios_in
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.metric import Metric
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run

# The original's id and fingerprint, and the state of the caches.
ModelKey = tuple[str, str | None, str | None]


class VersionRanking(Struct, frozen=True, kw_only=True):
    """The `ok` results of one model and shape, by latency or by energy."""

    model: ModelKey
    # By energy: what the sensors cover. A model has one ranking for each scope.
    scope: str | None = None
    # Those within the limits, the best first. Empty if none is.
    standings: tuple[Standing, ...]
    # The best full-precision result against the best of those, unless that is one itself.
    full_precision: Standing | None = None
    excluded: tuple[Result, ...] = ()
    # Each result within the limits, against the best of those that are as faithful as it.
    among_faithful: tuple[Standing, ...] = ()

    @property
    def unbeaten(self) -> list[Result]:
        """Those that nothing as faithful is surely better than, the best first.

        One round gives no interval, and is taken at its word.
        """
        return [
            each.result
            for each in self.among_faithful
            if each.result is each.against or each.verdict == Rank.TIED
        ]


def model_of(result: Result) -> ModelKey | None:
    """Equal for the versions of one model. None for any other result."""
    if result.original is None or not result.is_bench:
        return None
    return result.original, result.original_fingerprint, result.cache


def by_model(results: Iterable[Result]) -> dict[ModelKey, list[Result]]:
    """The versions of each model, in order of first appearance."""
    return {model: own for model, own in grouped(results, model_of).items() if model}


def is_full_precision(result: Result) -> bool:
    return result.case == result.original


def is_variant(result: Result) -> bool:
    """Whether the user made it, and gave it with its original."""
    own = (f"{result.workload}(", f"{result.workload}/")
    return result.original is not None and not result.original.startswith(own)


def is_weighed(result: Result) -> bool:
    """Whether it is another version than the original, or a language model with its own figures."""
    return not is_full_precision(result) or result.phase is not None


def weighed_models(run: Run) -> dict[ModelKey, list[Result]]:
    """The models that get a table of versions, as all do under a limit on fidelity."""
    return {
        model: own
        for model, own in by_model(run.results).items()
        if run.settings.fidelity_limits or any(map(is_weighed, own))
    }


def version_rankings(run: Run, metric: Metric = Metric.LATENCY) -> list[VersionRanking]:
    """A ranking for each model that has an `ok` result with this figure, under the run's limits."""
    return rankings_from(ratios_in(run, metric), run.settings.fidelity_limits)


def rankings_from(ratios: Ratios, limits: FidelityLimits | None) -> list[VersionRanking]:
    series = ratios.series
    groups = grouped(range(len(series)), lambda n: (model_of(series[n].result), series[n].method))
    return [
        _ranking(ratios, places, model, limits) for (model, _), places in groups.items() if model
    ]


def _ranking(
    ratios: Ratios, places: Sequence[int], model: ModelKey, limits: FidelityLimits | None
) -> VersionRanking:
    results = {n: ratios.series[n].result for n in places}
    place_of = {id(result): n for n, result in results.items()}
    within = [n for n in places if not shortfalls(results[n], limits)]
    standings = standings_among(ratios, within) if within else ()

    def among_faithful(result: Result) -> Standing:
        rivals = [n for n in within if as_faithful(results[n], result)]
        return next(s for s in standings_among(ratios, rivals) if s.result is result)

    def full_precision(best: Result) -> Standing | None:
        full = [n for n in places if is_full_precision(results[n])]
        if not full or is_full_precision(best):
            return None
        base = standings_among(ratios, full)[0].result
        return next((s for s in standings if s.result is base), None) or standing_of(
            ratios, place_of[id(base)], place_of[id(best)], among_pairs(len(places) - 1)
        )

    return VersionRanking(
        model=model,
        scope=ratios.series[places[0]].method,
        standings=standings,
        full_precision=full_precision(standings[0].result) if standings else None,
        excluded=tuple(results[n] for n in places if n not in within),
        among_faithful=tuple(among_faithful(each.result) for each in standings),
    )
