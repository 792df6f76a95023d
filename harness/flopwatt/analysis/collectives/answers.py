"""All that some results say of their collectives."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from flopwatt.analysis.collectives.pairs import matrices, pair_matrix
from flopwatt.analysis.collectives.sweeps import Labels, sweep_answer, sweeps
from flopwatt.analysis.grouping import grouped
from flopwatt.schema.collectives import PairMatrix, SweepAnswer
from flopwatt.schema.result import Result


class CollectiveAnswers(NamedTuple):
    sweeps: tuple[SweepAnswer, ...]
    matrices: tuple[PairMatrix, ...]


def collective_answers(results: Sequence[Result], labels: Labels) -> CollectiveAnswers:
    """`labels` gives what must stand beside a result's figures."""
    paired = matrices(results)
    in_matrix = {id(result) for own in paired for result in own}
    return CollectiveAnswers(
        tuple(
            replace(sweep_answer(own, labels), in_matrix=any(id(r) in in_matrix for r in own))
            for own in sweeps(results)
            if any(result.ok or result.failed for result in own)
        ),
        tuple(pair_matrix(own, labels) for own in paired),
    )


def without_faster_pairs(answers: Sequence[SweepAnswer]) -> list[tuple[SweepAnswer, int]]:
    """Of a matrix, only the slowest pair on each kind of link. Each has how many it stands for."""

    def alike(answer: SweepAnswer) -> object:
        if not answer.in_matrix:
            return id(answer)
        kind = answer.target.rpartition(":")[0]
        return kind, answer.precision, answer.link, *answer.options.items()

    def speed(answer: SweepAnswer) -> tuple[int, float]:
        # A pair that lacks a size has a lower peak for that reason alone.
        return -len(answer.sizes), answer.peak_bus_bytes_per_s or 0.0

    # With one size, the matrix says all that there is to say.
    swept = (answer for answer in answers if len(answer.sizes) > 1 or not answer.in_matrix)
    return [(min(own, key=speed), len(own)) for own in grouped(swept, alike).values()]
