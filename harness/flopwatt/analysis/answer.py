"""Gathers a run's rankings, roofs and health into its summary."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import asdict, replace

from flopwatt.analysis.collectives.answers import collective_answers
from flopwatt.analysis.fidelity import is_hint, shortfalls
from flopwatt.analysis.health import machine_health
from flopwatt.analysis.payoff import payoffs
from flopwatt.analysis.ranking import Rank, Standing, case_rankings_from
from flopwatt.analysis.ratios import Ratios, ratios_in
from flopwatt.analysis.roofline import roofs_of
from flopwatt.analysis.scaling import scalings
from flopwatt.analysis.threads import thread_answers
from flopwatt.analysis.tokens import language_answers, token_case, token_figures
from flopwatt.analysis.undecided import count_undecided
from flopwatt.analysis.versions import VersionRanking, by_model, is_variant, rankings_from
from flopwatt.schema.cautions import disturbances
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.metric import Metric
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run
from flopwatt.schema.summary import Candidate, CaseAnswer, Choice, Entrant, ModelAnswer, Summary
from flopwatt.schema.tokens import TokenFigures

# Gives the labels that must stand beside a result's figures.
Caveats = Callable[[Result], Sequence[str]]


def summary_of(run: Run, caveats: Caveats) -> Summary:
    by_latency, by_energy = ratios_in(run), ratios_in(run, Metric.ENERGY)

    def answers(ratios: Ratios) -> tuple[CaseAnswer, ...]:
        return tuple(
            CaseAnswer(
                case=ranking.case,
                cache=ranking.best.cache,
                label=ranking.best.label,
                scope=ranking.scope,
                sure=ranking.sure,
                best=_entrant(ranking.standings[0], caveats),
                rivals=tuple(_entrant(each, caveats) for each in ranking.standings[1:]),
            )
            for ranking in case_rankings_from(ratios)
        )

    limits = run.settings.fidelity_limits
    models = model_answers(run.results, by_latency, by_energy, limits, caveats)

    def labels(result: Result) -> tuple[str, ...]:
        return _labels(result, caveats)

    collectives = collective_answers(run.results, labels)
    return Summary(
        fastest=answers(by_latency),
        most_efficient=answers(by_energy),
        models=models,
        language_models=language_answers(models),
        threads=thread_answers(by_latency, labels),
        pays=payoffs(run.results, by_latency, labels),
        scaling=scalings(run, labels),
        collectives=collectives.sweeps,
        pairs=collectives.matrices,
        undecided=count_undecided(run),
        roofs=roofs_of(run),
        machine=machine_health(run),
    )


def model_answers(
    results: Iterable[Result],
    by_latency: Ratios,
    by_energy: Ratios,
    limits: FidelityLimits | None,
    caveats: Caveats,
    where: Callable[[Result], str | None] = lambda _: None,
    tokens: Callable[[Result], TokenFigures | None] = token_figures,
) -> tuple[ModelAnswer, ...]:
    """An answer for each model and shape among `results`, whose `ok` ones the ratios compare."""
    fastest = {ranking.model: ranking for ranking in rankings_from(by_latency, limits)}
    efficient = rankings_from(by_energy, limits)
    seconds = {id(each.result): each.stated for each in by_latency.series}
    joules = {(id(each.result), each.method): each.stated for each in by_energy.series}

    def candidate(standing: Standing, scope: str | None = None) -> Candidate:
        result = standing.result
        return Candidate(
            **asdict(_entrant(standing, caveats)),
            precision=result.precision,
            variant=result.workload if is_variant(result) else None,
            where=where(result),
            latency_s=seconds.get(id(result)),
            joules_per_call=joules.get((id(result), scope)),
            fidelity=result.fidelity,
            fidelity_reason=result.fidelity_reason,
            tokens=tokens(result),
            kept=result.kept,
            shortfalls=shortfalls(result, limits),
        )

    def choice(ranking: VersionRanking) -> Choice:
        best, *rivals = (candidate(each, ranking.scope) for each in ranking.standings)
        full = ranking.full_precision
        return Choice(
            scope=ranking.scope,
            sure=best.verdict == Rank.FASTEST,
            best=best,
            rivals=tuple(rivals),
            full_precision=candidate(full, ranking.scope) if full else None,
        )

    answers = []
    for model, own in by_model(results).items():
        answer = ModelAnswer(
            original=model[0],
            cache=own[0].cache,
            label=own[0].label,
            revision=own[0].revision,
            cases=tuple(dict.fromkeys(result.case for result in own)),
            tokens=next(filter(None, map(token_case, own)), None),
            limits=limits,
            made_up=is_hint(result.fidelity for result in own if result.ok),
        )
        if ranking := fastest.get(model):
            unbeaten = set(map(id, ranking.unbeaten))
            answer = replace(
                answer,
                fastest=choice(ranking) if ranking.standings else None,
                most_efficient=tuple(
                    choice(each) for each in efficient if each.model == model and each.standings
                ),
                excluded=tuple(
                    candidate(Standing(result=r, against=r, verdict=Rank.UNRANKED))
                    for r in ranking.excluded
                ),
                unbeaten=tuple(candidate(s) for s in ranking.standings if id(s.result) in unbeaten),
            )
        answers.append(answer)
    return tuple(answers)


def _entrant(standing: Standing, caveats: Caveats) -> Entrant:
    result = standing.result
    return Entrant(
        case=result.case,
        target=result.target,
        options=result.options,
        verdict=standing.verdict.value,
        ratio=standing.ratio,
        low=standing.low,
        high=standing.high,
        margin=standing.margin,
        caveats=_labels(result, caveats),
    )


def _labels(result: Result, caveats: Caveats) -> tuple[str, ...]:
    return (*caveats(result), *disturbances(result.warnings))
