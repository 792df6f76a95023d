"""The last lines of a run of collectives: each sweep's three figures, and what is slow."""

from collections.abc import Iterator, Sequence

from flopwatt.analysis.collectives.answers import without_faster_pairs
from flopwatt.analysis.collectives.next_sizes import interpolation_span, sizes_to_run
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
from flopwatt.output.document import (
    Document,
    Facts,
    Group,
    Heading,
    Notes,
    Row,
    Table,
    shared_notes,
)
from flopwatt.output.standings import times
from flopwatt.schema.collectives import Gap, HalfBasis, PairMatrix, SweepAnswer

COLUMNS = ("small message", "peak busbw", "half of it at")
_SIGNS = {HalfBasis.INTERPOLATED: "~", HalfBasis.AT_MOST: "≤", HalfBasis.AT_LEAST: "≥"}
_GAPS = {
    Gap.ONE_RANK: "One rank has no bus bandwidth, since no data crosses a link: use `-p ranks=2`.",
    Gap.NO_LINK: "Ranks with no link only copy in memory, so they have no peak to report.",
    Gap.NO_RATE: "No bus bandwidth is known where no throughput was measured.",
    Gap.NO_SMALL: f"A small message is one of at most {size_text(SMALL_BYTES)}.",
    Gap.ONE_SIZE: "≥: one size shows neither the peak nor the size that reaches half of it.",
    Gap.RISING: "≥: only a lower bound, since the bandwidth was not seen to level off.",
}
# Sizes up to 4 times apart, before they were rounded down, need no word.
_NEAR = 5
_MOST_NAMED = 3
_FAILED = "failed at"


def collectives_document(
    answers: Sequence[SweepAnswer], matrices: Sequence[PairMatrix], *, complete: bool
) -> Document:
    if not answers:
        return []
    shown = without_faster_pairs(answers)
    groups = [_group(name, own) for name, own in grouped(shown, lambda s: where(s[0])).items()]
    listed = [answer for answer, _ in shown]
    return [
        Heading("Collectives"),
        Table("target", "collective", COLUMNS if groups else (), groups),
        # The sizes that an incomplete run lacks may be those that it has yet to measure.
        Notes([*remarks(listed), *(advice(listed) if complete else ())], "quiet"),
        Notes(list(slow_rank_lines(answers)), "warning"),
        Facts([(matrix_name(matrix), matrix_answer(matrix)) for matrix in matrices]),
    ]


def where(answer: SweepAnswer) -> str:
    group = group_text(answer.target, answer.options, answer.ranks, answer.nodes)
    return f"{group}, {answer.precision}"


def figures(answer: SweepAnswer, *, with_sizes: bool = True) -> list[str]:
    """One for each of `COLUMNS`."""

    def at(size: int) -> str:
        return f" at {size_text(size)}" if with_sizes else ""

    small = peak = half = "-"
    if answer.latency_s and answer.latency_bytes:
        small = time_text(answer.latency_s) + at(answer.latency_bytes)
    if answer.peak_bus_bytes_per_s and answer.peak_bytes:
        peak = rate_text(answer.peak_bus_bytes_per_s) + at(answer.peak_bytes)
    if answer.half_bytes and answer.half_basis:
        half = _SIGNS[answer.half_basis] + size_text(answer.half_bytes)
    return [small, "≥" * answer.peak_is_lower_bound + peak, half]


def notes(answer: SweepAnswer, stands_for: int) -> list[str]:
    return [*link_notes(answer.library, answer.link), *own_notes(answer, stands_for)]


def own_notes(answer: SweepAnswer, stands_for: int) -> list[str]:
    failed = f"{_FAILED} {_sizes(answer.failed_sizes)}" if answer.failed_sizes else ""
    pairs = f"the slowest of {stands_for:,} pairs" if stands_for > 1 else ""
    return [*answer.caveats, *filter(None, (failed, pairs))]


def _sizes(sizes: Sequence[int]) -> str:
    return units.abridged(list(map(size_text, sizes)), _MOST_NAMED)


def _group(heading: str, own: Sequence[tuple[SweepAnswer, int]]) -> Group:
    said = [notes(*each) for each in own]
    timed = (each for each, (answer, _) in zip(said, own, strict=True) if answer.sizes)
    # In a heading, one collective's failure would read as that of them all.
    shared = [note for note in shared_notes(timed) if not note.startswith(_FAILED)]
    rows = [
        Row(answer.workload, figures(answer), [note for note in each if note not in shared])
        if answer.sizes
        else Row(answer.workload, (), each, "bad")
        for (answer, _), each in zip(own, said, strict=True)
    ]
    return Group(heading, rows, shared)


def remarks(answers: Sequence[SweepAnswer]) -> Iterator[str]:
    """What the signs and the missing figures mean."""
    if spans := list(filter(None, map(interpolation_span, answers))):
        far = f", up to {max(spans):,.0f}× apart" if max(spans) > _NEAR else ""
        yield f"~: interpolated between two measured sizes{far}."
    gaps = {gap for answer in answers for gap in answer.gaps}
    yield from (text for gap, text in _GAPS.items() if gap in gaps)
    if early := [answer for answer in answers if Gap.HALF_AT_SMALLEST in answer.gaps]:
        start = "≤: the" if any(answer.half_basis for answer in early) else "The"
        yield f"{start} smallest size already had half of the peak."


def advice(answers: Sequence[SweepAnswer]) -> Iterator[str]:
    if sizes := sizes_to_run(answers):
        yield f"To settle that, run with `-p bytes={','.join(map(_typed, sizes))}`."


def _typed(size: int) -> str:
    """As a user would give it, before it was rounded down to whole elements for each rank."""
    power = 1 << (size - 1).bit_length()
    return size_text(power).replace(" ", "") if size > 0.97 * power > 2**9 else str(size)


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
