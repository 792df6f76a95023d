"""Results that differ only in one parameter, and which of them has a given value."""

from collections.abc import Iterator, Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.schema.result import Param, Result
from flopwatt.schema.run import Run

# Names the case whose id leaves the parameter out.
DEFAULT = "default"


def families(
    run: Run, results: Sequence[Result], parameter: str, value: Param
) -> Iterator[tuple[int, list[int]]]:
    """For each family among `results`: the place of the one with `value`, and those of all."""
    named = grouped((r for r in run.results if parameter in r.params), lambda r: r.workload)
    omitted = {
        workload: _is_default(run, parameter, value, {r.params[parameter] for r in showing})
        for workload, showing in named.items()
    }

    def has_value(result: Result) -> bool:
        if parameter in result.params:
            return _same(result.params[parameter], value)
        return omitted[result.workload]

    places = (n for n, result in enumerate(results) if result.workload in named)
    for family in grouped(places, lambda n: _without(results[n], parameter)).values():
        if found := [n for n in family if has_value(results[n])]:
            yield found[0], family


def _is_default(run: Run, parameter: str, value: Param, shown: set[Param]) -> bool:
    """Whether `value` is that of the cases whose ids leave the parameter out."""
    if any(_same(each, value) for each in shown):
        return False
    if all(isinstance(each, bool) for each in shown):
        return value == DEFAULT or _same(True, value) or _same(False, value)
    selection = run.settings.selection
    swept = selection.params.get(parameter, ()) if selection else ()
    unseen = {each for each in swept if not any(_same(seen, each) for seen in shown)}
    return value == DEFAULT or (len(unseen) == 1 and _same(unseen.pop(), value))


def _without(result: Result, parameter: str) -> tuple[object, ...]:
    rest = frozenset(entry for entry in result.params.items() if entry[0] != parameter)
    return result.workload, result.precision, rest, *result.identity[1:]


def _same(found: Param, wanted: Param) -> bool:
    """`wanted` may be text from the command line."""
    if isinstance(found, str):
        return found == str(wanted)
    if isinstance(found, bool):
        return str(found).lower() == str(wanted).lower()
    try:
        return found == float(wanted)
    except ValueError:
        return False
