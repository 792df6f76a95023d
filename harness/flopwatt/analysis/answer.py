"""Gathers a run's rankings, roofs and health into its summary."""

from collections.abc import Callable, Sequence

from flopwatt.analysis.health import machine_health
from flopwatt.analysis.ranking import Standing, case_rankings, undecided
from flopwatt.analysis.roofline import roofs_of
from flopwatt.schema.cautions import disturbances
from flopwatt.schema.metric import Metric
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run
from flopwatt.schema.summary import CaseAnswer, Entrant, Summary


def summary_of(run: Run, caveats: Callable[[Result], Sequence[str]]) -> Summary:
    """`caveats` gives the labels that must stand beside a result's figures."""

    def entrant(standing: Standing) -> Entrant:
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
            caveats=(*caveats(result), *disturbances(result.warnings)),
        )

    def answers(metric: Metric) -> tuple[CaseAnswer, ...]:
        return tuple(
            CaseAnswer(
                case=ranking.case,
                cache=ranking.best.cache,
                label=ranking.best.label,
                scope=ranking.scope,
                sure=ranking.sure,
                best=entrant(ranking.standings[0]),
                rivals=tuple(map(entrant, ranking.standings[1:])),
            )
            for ranking in case_rankings(run, metric)
        )

    return Summary(
        fastest=answers(Metric.LATENCY),
        most_efficient=answers(Metric.ENERGY),
        undecided=len({result.work_done for result in undecided(run)}),
        roofs=roofs_of(run),
        machine=machine_health(run),
    )
