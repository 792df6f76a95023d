"""Which cases differ in one numeric parameter only."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flopwatt.analysis.entries import Family, ResultEntry
from flopwatt.schema.result import Param


class Sweep(NamedTuple):
    family: Family
    # Several where they are equal and grow together, as a square matrix's sides do.
    swept: tuple[str, ...]
    fixed: tuple[tuple[str, Param], ...]


def sweeps(found: Sequence[ResultEntry]) -> dict[Sweep, list[tuple[float, ResultEntry]]]:
    """Each sweep's points in rising order. A case counts as it was last defined."""
    by_time = sorted(found, key=lambda entry: entry.run.started.timestamp())
    current = {entry.work[:2]: entry.work for entry in by_time}
    points: dict[Sweep, list[tuple[float, ResultEntry]]] = defaultdict(list)
    for entry in found:
        if current[entry.work[:2]] != entry.work:
            continue
        params = entry.result.params
        for names, value in _axes(params):
            fixed = tuple(sorted(pair for pair in params.items() if pair[0] not in names))
            points[Sweep(entry.family, names, fixed)].append((value, entry))
    return {
        sweep: sorted(group, key=lambda point: point[0])
        for sweep, group in points.items()
        # Some target must have two points.
        if len({(x, e.target) for x, e in group}) > len({e.target for _, e in group})
    }


def _axes(params: dict[str, Param]) -> Iterator[tuple[tuple[str, ...], float]]:
    numbers = {name: v for name, v in params.items() if not isinstance(v, bool | str)}
    for value in dict.fromkeys(numbers.values()):
        names = tuple(name for name, other in numbers.items() if other == value)
        for axis in dict.fromkeys([*((name,) for name in names), names]):
            yield axis, value
