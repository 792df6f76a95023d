"""Which rank is at fault when a group fails. The others then only wait, or lose a connection."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.ranks.member import Pulse, State
from flopwatt.schema.errors import abridged
from flopwatt.schema.result import Rank, Status

_RANKS_SHOWN = 3
_VERDICTS = (Status.WRONG, Status.MISPLACED)


def failure(answers: Mapping[int, Outcome], ranks: Sequence[Rank]) -> Outcome:
    """The group's outcome. `answers` are by rank, in the order they came, and not all are `ok`."""
    failed = {number: each for number, each in answers.items() if each.status != Status.OK}
    # A dead rank's peers may report their lost connection before its death is seen.
    suspects = (
        [number for number, each in failed.items() if each.killed]
        or [number for number, each in failed.items() if each.status == Status.CRASHED]
        # A rank judges its own output, so the order of those verdicts means nothing.
        or sorted(number for number, each in failed.items() if each.status in _VERDICTS)
        or list(failed)
    )
    first = failed[suspects[0]]
    if failed_alike(answers, len(ranks)):
        refused = first.status == Status.UNSUPPORTED or len(ranks) == 1
        return first if refused else replace(first, reason=f"on every rank: {first.reason}")
    # The names come first, since a long reason is cut.
    who = _named(suspects[:1], ranks)
    if others := [number for number in suspects[1:] if failed[number].status == first.status]:
        everyone = len(others) + 1 == len(ranks)
        who += f", and {'every other rank' if everyone else _named(sorted(others), ranks)} too"
    return replace(first, reason=f"{who}: {first.reason}")


def failed_alike(answers: Mapping[int, Outcome], count: int) -> bool:
    return len(answers) == count and len({(o.status, o.reason) for o in answers.values()}) == 1


def stall(
    before: Mapping[int, Pulse], after: Mapping[int, Pulse], ranks: Sequence[Rank], timeout_s: float
) -> Outcome:
    """The outcome at the time-out, from two pulses of each rank that has not answered."""
    reason = f"no answer within {timeout_s:g} s: {_cause(before, after, ranks)}"
    return Outcome(status=Status.TIMEOUT, reason=f"{reason}; --timeout allows longer")


def _cause(before: Mapping[int, Pulse], after: Mapping[int, Pulse], ranks: Sequence[Rank]) -> str:
    for state, how in ((State.STOPPED, "been stopped by a signal"), (State.ENDED, "ended")):
        if halted := [number for number, pulse in after.items() if pulse.state == state]:
            return f"{_named(halted, ranks)} had {how}"
    progress = {n: pulse.progress for n, pulse in after.items() if pulse.progress is not None}
    if any(before[number].progress not in (None, now) for number, now in progress.items()):
        return "the ranks were still at work"
    # A rank that waits for the others lets go of the interpreter's lock, and so responds.
    silent = [n for n, pulse in after.items() if pulse.state == before[n].state == State.SILENT]
    if 0 < len(silent) < len(ranks):
        return f"{_named(silent, ranks)} hung and did not respond"
    behind = [number for number, now in progress.items() if now == min(progress.values())]
    if len(progress) == len(after) and len(behind) < len(after):
        return f"{_named(behind, ranks)} stalled while the others waited"
    if len(after) < len(ranks) or len(ranks) == 1:
        return f"{_named(list(after), ranks)} did not finish"
    if silent:
        return "no rank responded, so no single one can be blamed"
    return "no rank was behind the others, so none can be blamed"


def _named(numbers: Sequence[int], ranks: Sequence[Rank]) -> str:
    def name(number: int) -> str:
        rank = ranks[number]
        return f"rank {number} ({rank.device}{f' on {rank.node}' if rank.node else ''})"

    return abridged([name(number) for number in numbers], _RANKS_SHOWN)
