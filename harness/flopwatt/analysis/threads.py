"""How many threads pay, for each case and target of a sweep."""

from collections.abc import Callable, Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.ranking import Rank, among_pairs, standing_of, standings_among
from flopwatt.analysis.ratios import Ratios
from flopwatt.schema.result import Result
from flopwatt.schema.summary import ThreadAnswer, ThreadStep

Labels = Callable[[Result], Sequence[str]]


def thread_answers(ratios: Ratios, labels: Labels) -> tuple[ThreadAnswer, ...]:
    """`labels` gives what must stand beside a result's figures."""
    results = [each.result for each in ratios.series]
    counts = {n: count for n, result in enumerate(results) if (count := result.swept_threads)}

    def sweep(n: int) -> object:
        result = results[n]
        return result.work_done, result.target, frozenset(result.unswept_options.items())

    sweeps = [{n: counts[n] for n in own} for own in grouped(counts, sweep).values()]
    return tuple(_answer(ratios, own, labels) for own in sweeps if len(own) > 1)


def _answer(ratios: Ratios, counts: dict[int, int], labels: Labels) -> ThreadAnswer:
    """`counts` is by the place of each series."""
    places = sorted(counts, key=counts.__getitem__)
    best, *others = standings_among(ratios, places)
    enough = {id(each.result) for each in (best, *others) if each.verdict == Rank.TIED}
    enough.add(id(best.result))
    chosen = next(n for n in places if id(ratios.series[n].result) in enough)
    # Against the best, a verdict must be the one that made the choice.
    known = {id(s.result): s for s in others if ratios.series[chosen].result is best.result}

    def step(n: int) -> ThreadStep:
        found = known.get(id(ratios.series[n].result))
        found = found or standing_of(ratios, n, chosen, among_pairs(len(places) - 1))
        figures = {name: getattr(found, name) for name in ("ratio", "low", "high", "margin")}
        return ThreadStep(threads=counts[n], verdict=found.verdict.value, **figures)

    result = ratios.series[chosen].result
    return ThreadAnswer(
        case=result.case,
        cache=result.cache,
        label=result.label,
        target=result.target,
        options=result.unswept_options,
        threads=counts[chosen],
        others=tuple(step(n) for n in places if n != chosen),
        caveats=tuple(dict.fromkeys(m for n in places for m in labels(ratios.series[n].result))),
    )
