"""Which result of each case is best, by how much, and whether that is sure."""

import math
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.analysis.families import families
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.intervals import with_pooled_intervals
from flopwatt.analysis.ratios import Ratios, ratios_in
from flopwatt.analysis.series import Series
from flopwatt.analysis.stats import ratio_of
from flopwatt.schema.metric import Metric
from flopwatt.schema.result import Param, Result, VsBest
from flopwatt.schema.run import Run

BASELINE = "fp32"


class Rank(StrEnum):
    # The best of its case, and every rival is surely slower. By energy, the most efficient.
    FASTEST = "fastest"
    SLOWER = "slower"
    # Not told apart from the best; or the best itself, while a rival is tied with it.
    TIED = "tied"
    # It has no rival, or a single round.
    UNRANKED = "unranked"
    # Only from `relative`: surely faster than the reference, and the reference itself.
    FASTER = "faster"
    REFERENCE = "reference"


class Standing(Struct, frozen=True, kw_only=True):
    """A result against another: the best of its case, or the reference."""

    result: Result
    against: Result
    verdict: Rank
    # Above 1 is worse. Against itself, a result has 1 and no interval.
    ratio: float = 1.0
    low: float | None = None
    high: float | None = None
    # How far its farther bound is, as a fraction. A tied best has that of its closest tied rival.
    margin: float | None = None
    # How many rounds the ratio rests on, and whether the two took turns in them.
    rounds: int = 0
    in_turns: bool = False


class CaseRanking(Struct, frozen=True, kw_only=True):
    case: str
    # The best first, then by ratio.
    standings: tuple[Standing, ...]
    # By energy: what the sensors cover. A case has one ranking for each scope.
    scope: str | None = None

    @property
    def best(self) -> Result:
        return self.standings[0].result

    @property
    def sure(self) -> bool:
        """Whether the best has rivals, and all are surely worse."""
        return self.standings[0].verdict == Rank.FASTEST

    @property
    def runner_up(self) -> Standing | None:
        return self.standings[1] if len(self.standings) > 1 else None


def ranked(run: Run) -> Run:
    """`run` with each result's intervals and `vs_best` worked out afresh from the rounds."""
    run = replace(run, results=with_pooled_intervals(run.results))
    found = {
        id(standing.result): _vs_best(standing)
        for ranking in case_rankings(run)
        if ranking.runner_up
        for standing in ranking.standings
    }
    return replace(run, results=tuple(replace(r, vs_best=found.get(id(r))) for r in run.results))


def _vs_best(standing: Standing) -> VsBest:
    if standing.result is standing.against and standing.verdict != Rank.UNRANKED:
        return VsBest(ratio=1.0, low=1.0, high=1.0)
    return VsBest(ratio=standing.ratio, low=standing.low, high=standing.high)


def case_rankings(run: Run, metric: Metric = Metric.LATENCY) -> list[CaseRanking]:
    """A ranking for each case that has an `ok` bench result with this figure, in the run's order.

    Warm and cold caches have one each. The metric is latency or energy. All comes from the rounds,
    so a file needs no `vs_best`.
    """
    return case_rankings_from(ratios_in(run, metric))


def case_rankings_from(ratios: Ratios) -> list[CaseRanking]:
    series = ratios.series
    return [
        CaseRanking(
            case=series[rivals[0]].result.case,
            scope=series[rivals[0]].method,
            standings=standings_among(ratios, rivals),
        )
        for rivals in rivals_among(series)
    ]


def rivals_among(series: Sequence[Series]) -> Iterable[list[int]]:
    """The places of the series, in the groups that are ranked together."""
    places = range(len(series))
    return grouped(places, lambda n: (contest_of(series[n].result), series[n].method)).values()


def contest_of(result: Result) -> object:
    """Equal for results that may be ranked together."""
    if result.is_collective and result.no_link:
        # It measures no exchange, so there is nothing to be fastest at.
        return id(result)
    # A collective measures the links between its devices, so other devices are other work.
    return result.work_done, result.wiring, result.device if result.is_collective else None


def standings_among(ratios: Ratios, rivals: Sequence[int]) -> tuple[Standing, ...]:
    """Of the series at these places, the best first."""
    best = _best(ratios, rivals)
    others = _stepwise(ratios, rivals, best, among_pairs)
    # Pairs that share different rounds can beat each other in a circle. Then none is the winner.
    others = [replace(s, verdict=Rank.TIED) if s.verdict == Rank.FASTER else s for s in others]
    others.sort(key=lambda standing: standing.ratio)
    tied = next((standing for standing in others if standing.verdict == Rank.TIED), None)
    verdict = Rank.TIED if tied else Rank.UNRANKED
    if others and all(standing.verdict == Rank.SLOWER for standing in others):
        verdict = Rank.FASTEST
    result, margin = ratios.series[best].result, tied.margin if tied else None
    return Standing(result=result, against=result, verdict=verdict, margin=margin), *others


def among_pairs(rivals: int) -> float:
    """How many comparisons the best and so many rivals amount to.

    The best is chosen from the same data, so every pair counts. Pairs overlap, and so count for
    less than one each. At this weight, no interval is narrower than Tukey's at 95%.
    """
    return 0.35 + 0.65 * math.comb(rivals + 1, 2)


def _best(ratios: Ratios, rivals: Sequence[int]) -> int:
    """By ratios, since medians that cover different rounds also differ by the machine's drift."""
    best, *challengers = sorted(rivals, key=lambda n: ratios.series[n].stated)
    for n in challengers:
        if ratios.estimate(n, best) < 1:
            best = n
    return best


def _stepwise(
    ratios: Ratios, places: Sequence[int], against: int, comparisons: Callable[[int], float]
) -> list[Standing]:
    """The standings of all but `against`. `comparisons` says how many so many rivals make.

    As in Holm's method, only the rivals that are still open share the risk of a wrong verdict.
    """
    remaining = [n for n in places if n != against]
    found: dict[int, Standing] = {}
    while remaining:
        found |= {
            n: standing_of(ratios, n, against, comparisons(len(remaining))) for n in remaining
        }
        still = [n for n in remaining if found[n].verdict in (Rank.TIED, Rank.UNRANKED)]
        remaining = still if len(still) < len(remaining) else []
    return list(found.values())


def standing_of(ratios: Ratios, n: int, against: int, comparisons: float) -> Standing:
    found = ratios.of(n, against, comparisons)
    verdict, margin = Rank.UNRANKED, None
    if found.low is not None and found.high is not None:
        low, centre, high = map(math.log, (found.low, found.ratio, found.high))
        margin = ratio_of(max(centre - low, high - centre)) - 1
        verdict = Rank.SLOWER if found.low > 1 else Rank.FASTER if found.high < 1 else Rank.TIED
    return Standing(
        result=ratios.series[n].result,
        against=ratios.series[against].result,
        verdict=verdict,
        margin=margin,
        **found._asdict(),
    )


def relative(run: Run, parameter: str, value: Param) -> list[Standing]:
    """Each result's latency against the one that differs only in having `parameter=value`.

    The references are among them. A result with no such counterpart on its target is left out.
    """
    return relative_from(run, ratios_in(run), parameter, value)


def relative_from(run: Run, ratios: Ratios, parameter: str, value: Param) -> list[Standing]:
    results = [each.result for each in ratios.series]
    standings = []
    for base, family in families(run, results, parameter, value):
        reference = Standing(result=results[base], against=results[base], verdict=Rank.REFERENCE)
        standings += [reference, *_stepwise(ratios, family, base, lambda count: count)]
    return standings


def by_case(results: Iterable[Result]) -> list[list[Result]]:
    """The results in groups that did the same work, in order of first appearance."""
    return list(grouped(results, lambda result: result.work_done).values())
