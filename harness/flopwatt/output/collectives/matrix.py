"""The pairs of a node's devices as a matrix, and what it shows in words."""

from collections.abc import Iterator, Mapping, Sequence

from flopwatt.analysis.collectives.pairs import SLOW_RATIO, pair_matrix
from flopwatt.analysis.grouping import grouped
from flopwatt.output import units
from flopwatt.output.benchmarks import footnotes
from flopwatt.output.caveats import caveats
from flopwatt.output.collectives.words import rate_text, size_text, time_text
from flopwatt.output.document import Document, Group, Notes, Row, Table
from flopwatt.output.labels import marked, outcome, target_label
from flopwatt.output.standings import times
from flopwatt.schema.collectives import Pair, PairMatrix
from flopwatt.schema.result import Result

SLOW_SIGN = "*"
# More would not fit in 80 characters.
_MOST_COLUMNS = 8
_MOST_NAMED = 4


def figure_of(pair: Pair, matrix: PairMatrix) -> float | None:
    return pair.latency_s if matrix.by_latency else pair.bus_bytes_per_s


def unit_of(matrix: PairMatrix) -> units.Unit:
    figures = filter(None, (figure_of(pair, matrix) for pair in matrix.pairs))
    return units.common_unit(figures, units.SECONDS if matrix.by_latency else units.BYTE_RATE)


def matrix_name(matrix: PairMatrix) -> str:
    backend = target_label(matrix.backend, matrix.options)
    return f"send_recv/{matrix.precision} of {size_text(matrix.bytes)} on {backend}"


def matrix_title(matrix: PairMatrix) -> str:
    figure = "latency" if matrix.by_latency else "busbw"
    return f"{matrix_name(matrix)}: {figure} in {unit_of(matrix).name}"


def both_ways(matrix: PairMatrix) -> dict[tuple[str, ...], Pair]:
    """Each of a pair's devices sends to the other at once, so one figure serves both."""
    return {way: pair for pair in matrix.pairs for way in (pair.devices, pair.devices[::-1])}


def pair_name(pair: Pair) -> str:
    return " and ".join(pair.devices)


def matrix_tables(results: Sequence[Result], marks: Mapping[str, str]) -> Document:
    matrix = pair_matrix(results, caveats)
    unit, pairs = unit_of(matrix), both_ways(matrix)

    def cell(one: str, other: str) -> str:
        if not (pair := pairs.get((one, other))):
            return "-"
        figure = figure_of(pair, matrix)
        return SLOW_SIGN * pair.slow + unit.number(figure) if figure else pair.status

    def table(columns: Sequence[str]) -> Table:
        rows = [Row(one, [cell(one, other) for other in columns]) for one in matrix.devices]
        return Table("case", "device", columns, [Group(matrix_title(matrix), rows)], is_grid=True)

    starts = range(0, len(matrix.devices), _MOST_COLUMNS)
    libraries = dict.fromkeys(r.ran.library for r in results if r.ran and r.ran.library)
    slow = [f"{SLOW_SIGN}: slow."] if any(pair.slow for pair in matrix.pairs) else []
    facts = [*(f"{each}." for each in (*libraries, *matrix.caveats)), *link_lines(matrix), *slow]
    failed = grouped((r for r in results if not r.ok), lambda r: outcome(r).rstrip("."))
    warned = grouped(results, lambda result: "".join(footnotes(result, marks)))
    return [
        *(table(matrix.devices[start : start + _MOST_COLUMNS]) for start in starts),
        Notes(
            [
                " ".join([*facts, *_energy(results)]),
                *(f"{_slots(own)}: {mark}" for mark, own in warned.items() if mark),
                *(f"{_slots(own)}: {why}." for why, own in failed.items()),
            ]
        ),
    ]


def _slots(results: Sequence[Result]) -> str:
    return units.abridged([result.device for result in results], _MOST_NAMED)


def _energy(results: Sequence[Result]) -> Iterator[str]:
    read = (r.energy for r in results if r.ok and r.energy and r.energy.joules_per_call)
    for scope, own in grouped(read, lambda energy: energy.scope).items():
        joules = sorted(energy.joules_per_call or 0.0 for energy in own)
        span = dict.fromkeys(units.column([joules[0], joules[-1]], units.JOULES))
        yield f"Energy of a pair ({scope}): {' to '.join(span)} a call."


def link_lines(matrix: PairMatrix) -> Iterator[str]:
    """Which pairs have which link. The commonest kind is only counted."""
    kinds = grouped((p for p in matrix.pairs if figure_of(p, matrix)), lambda pair: pair.link)
    ordered = sorted(kinds.items(), key=lambda kind: len(kind[1]))
    for link, own in ordered[:-1]:
        names = ("+".join(d.rpartition(":")[2] for d in pair.devices) for pair in own)
        yield f"Over {link or 'an unknown link'}: {', '.join(names)}."
    for link, own in ordered[-1:]:
        which = f"the other {len(own):,}" if len(ordered) > 1 else "every pair"
        yield f"Over {link or 'an unknown link'}: {which}."


def matrix_answer(matrix: PairMatrix) -> str:
    sentences = [f"{device} failed with every partner." for device in matrix.failed_devices]
    lost = (p for p in matrix.pairs if not figure_of(p, matrix))
    if others := [p for p in lost if set(matrix.failed_devices).isdisjoint(p.devices)]:
        sentences.append(f"No figure for {units.abridged(list(map(pair_name, others)), 2)}.")
    if not (slowest := matrix.slowest):
        return " ".join(sentences)
    for slow in matrix.slow_devices:
        odd = f", and it alone is on {' and '.join(slow.own_links)}" if slow.own_links else ""
        sentences.append(f"{slow.device} is {times(slow.ratio)} slower with every partner{odd}.")
    named = {slow.device for slow in matrix.slow_devices}
    apart = [pair for pair in matrix.pairs if pair.slow and named.isdisjoint(pair.devices)]
    apart.sort(key=lambda pair: -(pair.ratio or 0))
    if apart:
        listed = [f"{pair_name(pair)} ({times(pair.ratio or 1)})" for pair in apart]
        slower = units.abridged(listed, _MOST_NAMED)
        sentences.append(f"Slower than others on the same kind of link: {slower}.")
        if any(pair.link is None for pair in apart):
            sentences.append("The links are unknown, so their routes may differ by design.")
    elif not named:
        judged = any(pair.ratio for pair in matrix.pairs)
        sentences.append(
            f"No pair is clearly {SLOW_RATIO - 1:.0%} slower than others on its kind of link."
            if judged
            else "No two pairs have the same kind of link."
        )
    if not named:
        figure = (time_text if matrix.by_latency else rate_text)(figure_of(slowest, matrix))
        over = f" over {slowest.link}" if slowest.link else ""
        sentences.append(f"The slowest pair is {pair_name(slowest)}, at {figure}{over}.")
    if (named or apart) and not matrix.sure:
        sentences.append("One round may be noise: run again with `--rounds 3`.")
    return marked(" ".join(sentences), matrix.caveats)
