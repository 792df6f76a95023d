"""Which target is fastest, and how much faster each precision is than fp32."""

from collections.abc import Iterable, Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.schema.result import Identity, Result

BASELINE = "fp32"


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
