"""The one prompt and the one depth that all figures are for."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from flopwatt.features.advise.models import LENGTHS, length_of
from flopwatt.features.advise.tokens.records import TokenNeed
from flopwatt.features.advise.work import batch_allowed, batch_of, length_allowed, precision_allowed
from flopwatt.series.entries import ResultEntry


def choose_lengths(found: Sequence[ResultEntry], need: TokenNeed) -> dict[str, int]:
    """By phase: the length that the most versions and targets have, and of those the longest.

    A case's id as the workload chooses its own.
    """
    typed, chosen = need.workload.casefold(), {}
    for phase in LENGTHS:
        own = _usable(found, phase, need)
        own = [e for e in own if length_allowed(need, e.result)]
        own = [e for e in own if typed in _ids(e.result.case.casefold())] or own
        held = {
            (length_of(r) or 0, run.machine.hardware, r.target, r.workload, r.precision)
            for _, run, r in own
        }
        if counts := Counter(length for length, *_ in held):
            chosen[phase] = max(counts, key=lambda length: (counts[length], length))
    return chosen


def at_lengths(need: TokenNeed, lengths: dict[str, int]) -> TokenNeed:
    """As if the user had chosen them with -p."""
    chosen = {LENGTHS[phase]: (str(length),) for phase, length in lengths.items()}
    kept = {name: v for name, v in need.params.items() if name.strip().lower() not in chosen}
    return replace(need, params=kept | chosen)


def length_notes(
    found: Sequence[ResultEntry], need: TokenNeed, lengths: dict[str, int]
) -> Iterator[str]:
    for phase, length in lengths.items():
        name, usable = LENGTHS[phase], _usable(found, phase, need)
        if others := sorted({length_of(e.result) or 0 for e in usable} - {length}):
            yield (
                f"These figures are for {name}={length}. The runs also have {name}="
                f"{','.join(map(str, others))}: choose with `-p {name}={others[-1]}`."
            )


def _usable(found: Sequence[ResultEntry], phase: str, need: TokenNeed) -> list[ResultEntry]:
    return [
        entry
        for entry in found
        if (result := entry.result).phase == phase
        and result.ok
        and precision_allowed(need, result)
        and batch_allowed(need, batch_of(result))
    ]


def _ids(case: str) -> tuple[str, str]:
    return case, case.rpartition("/")[0]
