"""Which results need another round before the run has its answer."""

from collections.abc import Hashable, Iterator, Sequence

from flopwatt.analysis.payoff import payoff_standings
from flopwatt.analysis.ranking import Rank, Standing, case_rankings_from, relative_from
from flopwatt.analysis.ratios import Ratios, ratios_in
from flopwatt.analysis.versions import VersionRanking, model_of, rankings_from, weighed_models
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run

# A tie that is known this closely needs no more rounds.
_CLOSE_ENOUGH = 0.02


def undecided(run: Run) -> list[Result]:
    """Both sides of each open tie, in the run's order.

    A model's fastest version joins them. Its latency stands beside theirs in the answer, and must
    come from the same spell of the machine.
    """
    ratios = ratios_in(run)
    rankings = list(rankings_from(ratios, run.settings.fidelity_limits))
    ties = filter(_is_open, _asked(run, ratios, rankings))
    wanted = {id(result) for tie in ties for result in (tie.result, tie.against)}
    models = {model_of(result) for result in run.results if id(result) in wanted} - {None}
    wanted |= {id(s.result) for r in rankings if r.model in models for s in r.standings[:1]}
    return [result for result in run.results if id(result) in wanted]


def count_undecided(run: Run) -> int:
    """How many cases are open. The versions of a model count as one."""
    questions: set[Hashable] = {model_of(r) or r.work_done for r in undecided(run)}
    return len(questions)


def _asked(run: Run, ratios: Ratios, rankings: Sequence[VersionRanking]) -> Iterator[Standing]:
    """The standings that the answer rests on. Among versions, no precision's own winner does."""
    weighed, limits = weighed_models(run), run.settings.fidelity_limits
    for case in case_rankings_from(ratios):
        if model_of(case.best) not in weighed:
            yield from case.standings
    for ranking in rankings:
        if ranking.model in weighed:
            yield from ranking.standings
            if not limits:
                yield from ranking.among_faithful
    yield from payoff_standings(run.results, ratios)
    if run.settings.relative_to:
        parameter, _, value = run.settings.relative_to.partition("=")
        yield from relative_from(run, ratios, parameter, value)


def _is_open(standing: Standing) -> bool:
    if standing.result is standing.against:
        return False
    # Each further round would start a process for each rank, and could take no turns.
    if standing.result.ranks or standing.against.ranks:
        return False
    if standing.margin is None:
        return True
    return standing.verdict == Rank.TIED and standing.margin > _CLOSE_ENOUGH
