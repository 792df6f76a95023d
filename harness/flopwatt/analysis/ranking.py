"""Which result of each case is best, by how much, and whether that is sure."""

import math
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.noise import Series, logs_of
from flopwatt.analysis.ratios import Ratio, ratio
from flopwatt.schema.metric import Metric
from flopwatt.schema.result import Identity, Param, Result, VsBest
from flopwatt.schema.run import Run

BASELINE = "fp32"
# A tie that is known this closely needs no more rounds.
_CLOSE_ENOUGH = 0.02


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
    # The interval's half-width as a fraction. A tied best has that of its closest tied rival.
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
    """`run` with each result's `vs_best` and intervals worked out afresh from the rounds."""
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

    It is worked out from the rounds, so a file needs no `vs_best`.
    """
    series = _series(run, metric)
    cases = grouped(series, lambda each: (each.result.case, each.method))
    return [
        CaseRanking(case=case, scope=scope, standings=_standings(rivals))
        for (case, scope), rivals in cases.items()
    ]


def _standings(rivals: Sequence[Series]) -> tuple[Standing, ...]:
    pairs = max(1, math.comb(len(rivals), 2))
    best = min(rivals, key=lambda each: each.stated)
    for each in rivals:
        if each is not best and ratio(each, best, pairs).ratio < 1:
            best = each
    others = [_standing(e, best, ratio(e, best, pairs)) for e in rivals if e is not best]
    others.sort(key=lambda standing: standing.ratio)
    tied = next((standing for standing in others if standing.verdict == Rank.TIED), None)
    verdict = Rank.TIED if tied else Rank.UNRANKED
    if others and all(standing.verdict == Rank.SLOWER for standing in others):
        verdict = Rank.FASTEST
    margin = tied.margin if tied else None
    return Standing(
        result=best.result, against=best.result, verdict=verdict, margin=margin
    ), *others


def _standing(each: Series, against: Series, found: Ratio) -> Standing:
    verdict, margin = Rank.UNRANKED, None
    if found.low is not None and found.high is not None:
        margin = math.sqrt(found.high / found.low) - 1
        verdict = Rank.SLOWER if found.low > 1 else Rank.FASTER if found.high < 1 else Rank.TIED
    return Standing(
        result=each.result,
        against=against.result,
        verdict=verdict,
        margin=margin,
        **found._asdict(),
    )


def relative(run: Run, parameter: str, value: Param) -> list[Standing]:
    """Each result's latency against the one that differs only in having `parameter=value`.

    The references are among them. A result with no such counterpart on its target is left out.
    """
    named = [each for each in _series(run, Metric.LATENCY) if parameter in each.result.params]
    standings = []
    for family in grouped(named, lambda each: _without(each.result, parameter)).values():
        base = next((e for e in family if _is(e.result.params[parameter], value)), None)
        if base is None:
            continue
        for each in family:
            standings.append(
                Standing(result=base.result, against=base.result, verdict=Rank.REFERENCE)
                if each is base
                else _standing(each, base, ratio(each, base, len(family) - 1))
            )
    return standings


def _without(result: Result, parameter: str) -> tuple[object, ...]:
    rest = sorted(entry for entry in result.params.items() if entry[0] != parameter)
    return result.workload, result.precision, *rest, *result.identity[1:]


def _is(found: Param, wanted: Param) -> bool:
    return found == wanted or str(found).lower() == str(wanted).lower()


def undecided(run: Run) -> list[Result]:
    """The results that need another round: both sides of each open tie, in the run's order.

    With `settings.relative_to`, ties against the reference count too.
    """
    standings = [standing for ranking in case_rankings(run) for standing in ranking.standings]
    if run.settings.relative_to:
        parameter, _, value = run.settings.relative_to.partition("=")
        standings += relative(run, parameter, value)
    wanted = {id(r) for s in standings if _is_open(s) for r in (s.result, s.against)}
    return [result for result in run.results if id(result) in wanted]


def _is_open(standing: Standing) -> bool:
    if standing.result is standing.against:
        return False
    if standing.margin is None:
        return True
    return standing.verdict == Rank.TIED and standing.margin > _CLOSE_ENOUGH


def _series(run: Run, metric: Metric) -> list[Series]:
    read = {Metric.LATENCY: _latency, Metric.ENERGY: _energies}[metric]
    return [
        each for result in run.results if result.ok and result.is_bench for each in read(result)
    ]


def _latency(result: Result) -> Iterator[Series]:
    if (latency := result.latency_s) and latency.median > 0:
        logs = logs_of([r.median_s for r in result.rounds])
        turns = {
            r.group: (math.log(r.turns_s) if r.turns_s else log, log)
            for r, log in zip(result.rounds, logs, strict=False)
            if r.group is not None
        }
        yield Series(result, latency.median, latency.low, latency.high, logs, turns)


def _energies(result: Result) -> Iterator[Series]:
    """One for each scope, from the nearest source that covers the device."""
    covering = (result.energy, *(e for e in result.other_energy if e.items_per_joule))
    read = (energy for energy in covering if energy and energy.joules_per_call)
    for scope, (energy, *_) in grouped(read, lambda energy: energy.scope).items():
        joules = [
            e.joules_per_call or 0.0
            for r in result.rounds
            for e in (r.energy, *r.other_energy)
            if e and e.source == energy.source
        ]
        stated = energy.joules_per_call or 0.0
        yield Series(result, stated, energy.low, energy.high, logs_of(joules), {}, scope)


def by_case(results: Iterable[Result]) -> list[list[Result]]:
    """The results in groups that did the same work, in order of first appearance."""
    return list(grouped(results, lambda result: (result.case, result.kind)).values())


def fastest(results: Iterable[Result]) -> Result | None:
    """Of one case's results, the one whose latency interval lies below all the others'.

    None where intervals touch, where one is missing (a single round has none), or where only one
    target was timed.
    """
    timed: list[tuple[float, float, Result]] = []
    for result in results:
        if not result.ok:
            continue
        latency = result.latency_s
        if latency is None or latency.low is None or latency.high is None:
            return None
        timed.append((latency.low, latency.high, result))
    if len({result.target for _, _, result in timed}) < 2:
        return None
    (_, high, best), *others = sorted(timed, key=lambda entry: entry[1])
    return best if all(high < low for low, _, _ in others) else None


def speedups(results: Sequence[Result]) -> dict[Identity, float]:
    """The fp32 latency divided by each result's, where `results` has the same case in fp32."""
    timed = [(r, r.latency_s.median) for r in results if r.ok and r.latency_s]
    base = {result.identity: seconds for result, seconds in timed if result.precision == BASELINE}
    return {
        result.identity: base[_twin(result)] / seconds
        for result, seconds in timed
        if result.precision != BASELINE and seconds > 0 and _twin(result) in base
    }


def _twin(result: Result) -> Identity:
    case = result.case.removesuffix(result.precision) + BASELINE
    return case, *result.identity[1:]
