"""The last lines of a run of collectives: each sweep's three figures, and what is slow."""

import math
from collections.abc import Iterator, Sequence

from flopwatt.analysis.collectives.answers import without_faster_pairs
from flopwatt.analysis.collectives.sweeps import SMALL_BYTES
from flopwatt.analysis.grouping import grouped
from flopwatt.output import units
from flopwatt.output.collectives.matrix import matrix_answer, matrix_name
from flopwatt.output.collectives.words import (
    group_text,
    link_notes,
    rank_name,
    rate_text,
    size_text,
    time_text,
)
from flopwatt.output.document import Document, Facts, Group, Heading, Notes, Row, Table
from flopwatt.output.standings import times
from flopwatt.schema.collectives import Gap, HalfBasis, PairMatrix, SweepAnswer

COLUMNS = ("small message", "peak busbw", "half of it at")
_SIGNS = {HalfBasis.INTERPOLATED: "~", HalfBasis.AT_MOST: "≤", HalfBasis.AT_LEAST: "≥"}
# The size to suggest. Most links are near their peak there.
_LARGE_BYTES = 2**28
# How many times apart the sizes of an interpolation may be before that is said, and before a size
# between them is suggested. Both allow for sizes that were rounded down.
_NEAR, _FAR = 5, 20
_MOST_NAMED = 3


def collectives_document(
    answers: Sequence[SweepAnswer], matrices: Sequence[PairMatrix]
) -> Document:
    if not answers:
        return []
    shown = without_faster_pairs(answers)
    groups = [_group(name, own) for name, own in grouped(shown, lambda s: where(s[0])).items()]
    return [
        Heading("Collectives"),
        Table("target", "collective", COLUMNS if groups else (), groups),
        Notes(list(remarks([answer for answer, _ in shown])), "quiet"),
        Notes(list(slow_rank_lines(answers)), "warning"),
        Facts([(matrix_name(matrix), matrix_answer(matrix)) for matrix in matrices]),
    ]


def where(answer: SweepAnswer) -> str:
    group = group_text(answer.target, answer.options, answer.ranks, answer.nodes)
    return f"{group}, {answer.precision}"


def figures(answer: SweepAnswer) -> list[str]:
    """One for each of `COLUMNS`."""
    small = peak = half = "-"
    if answer.latency_s and answer.latency_bytes:
        small = f"{time_text(answer.latency_s)} at {size_text(answer.latency_bytes)}"
    if answer.peak_bus_bytes_per_s and answer.peak_bytes:
        peak = f"{rate_text(answer.peak_bus_bytes_per_s)} at {size_text(answer.peak_bytes)}"
    if answer.half_bytes and answer.half_basis:
        half = _SIGNS[answer.half_basis] + size_text(answer.half_bytes)
    return [small, "≥" * answer.peak_is_lower_bound + peak, half]


def notes(answer: SweepAnswer, stands_for: int) -> list[str]:
    failed = f"failed at {_sizes(answer.failed_sizes)}" if answer.failed_sizes else ""
    pairs = f"the slowest of {stands_for:,} pairs" if stands_for > 1 else ""
    link = link_notes(answer.library, answer.link)
    return [*link, *answer.caveats, *filter(None, (failed, pairs))]


def _sizes(sizes: Sequence[int]) -> str:
    return units.abridged(list(map(size_text, sizes)), _MOST_NAMED)


def _group(heading: str, own: Sequence[tuple[SweepAnswer, int]]) -> Group:
    said = [notes(*each) for each in own]
    first, *others = [n for n, (answer, _) in zip(said, own, strict=True) if answer.sizes] or [[]]
    shared = [note for note in first if all(note in each for each in others)]
    rows = [
        Row(answer.workload, figures(answer), [note for note in each if note not in shared])
        if answer.sizes
        else Row(answer.workload, (), each, "bad")
        for (answer, _), each in zip(own, said, strict=True)
    ]
    return Group(heading, rows, shared)


def remarks(answers: Sequence[SweepAnswer]) -> Iterator[str]:
    """What the signs and the missing figures mean, and the sizes that would settle them."""
    lacking = {gap: [answer for answer in answers if gap in answer.gaps] for gap in Gap}
    wanted: set[int] = set()
    if spans := dict(_interpolations(answers)):
        widest = max(spans.values())
        far = f", up to {widest:,.0f}× apart" if widest > _NEAR else ""
        yield f"~: interpolated between two measured sizes{far}."
        wanted |= {2 ** round(math.log2(half)) for half, span in spans.items() if span > _FAR}
    if lacking[Gap.ONE_RANK]:
        yield "One rank has no bus bandwidth, since no data crosses a link: use `-p ranks=2`."
    if lacking[Gap.NO_RATE]:
        yield "No bus bandwidth is known where no throughput was measured."
    if lacking[Gap.NO_SMALL]:
        yield f"A small message is one of at most {size_text(SMALL_BYTES)}."
        wanted.add(2**10)
    if lacking[Gap.ONE_SIZE]:
        yield "≥: one size shows neither the peak nor the size that reaches half of it."
        wanted |= {2**10, 2**16, 2**20, 2**24, _LARGE_BYTES // 2, _LARGE_BYTES}
    if rising := lacking[Gap.RISING]:
        yield "≥: only a lower bound, since the bandwidth still rose at the largest size."
        wanted |= {size for answer in rising for size in _larger(answer.sizes[-1])}
    if early := lacking[Gap.HALF_AT_SMALLEST]:
        start = "≤: the" if any(answer.half_basis for answer in early) else "The"
        yield f"{start} smallest size already had half of the peak."
        wanted |= {max(2**10, min(answer.sizes[0] for answer in early) // 64)}
    # A run's answer rests on that run alone, so the next needs these sizes too.
    measured = max((answer.sizes for answer in answers), key=len, default=())
    if len(sizes := _joined(measured, wanted)) > len(measured):
        yield f"To settle that, run with `-p bytes={','.join(map(_typed, sizes))}`."


def _interpolations(answers: Sequence[SweepAnswer]) -> Iterator[tuple[float, float]]:
    """Each size of half, and how many times apart the measured ones around it are."""
    for answer in answers:
        if (
            answer.half_basis == HalfBasis.INTERPOLATED
            and answer.half_bytes
            and answer.half_between
        ):
            below, above = answer.half_between
            yield answer.half_bytes, above / below


def _typed(size: int) -> str:
    """As a user would give it, before it was rounded down to whole elements for each rank."""
    power = 1 << (size - 1).bit_length()
    return size_text(power).replace(" ", "") if size > 0.97 * power > 2**9 else str(size)


def _larger(size: int) -> tuple[int, int]:
    """Two that are a factor of two apart, and so can show that the bandwidth is level."""
    largest = max(4 * size, _LARGE_BYTES)
    return largest // 2, largest


def _joined(measured: Sequence[int], wanted: set[int]) -> list[int]:
    """Sizes are rounded down to whole elements for each rank, so near ones count as one."""
    kept = list(measured)
    for size in sorted(wanted, reverse=True):
        if not any(3 / 4 < size / own < 4 / 3 for own in kept):
            kept.append(size)
    return sorted(kept)


def slow_rank_lines(answers: Sequence[SweepAnswer]) -> Iterator[str]:
    found = ((answer, slow) for answer in answers for slow in answer.slow_ranks)
    for (group, rank), own in grouped(found, lambda f: (where(f[0]), rank_name(f[1]))).items():
        ratios = sorted(slow.ratio for _, slow in own)
        span = " to ".join(dict.fromkeys(map(times, (ratios[0], ratios[-1]))))
        cases = [
            f"{a.workload} ({slow.sizes:,} of {units.count(len(a.sizes), 'size')})"
            for a, slow in own
        ]
        yield (
            f"On {group}, {rank} was {span} slower than its peers in "
            f"{units.abridged(cases, _MOST_NAMED)}."
        )
