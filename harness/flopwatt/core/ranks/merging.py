"""One outcome from those of all the ranks, when each has passed."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.power.groups import MeteredRank, with_total_energy
from flopwatt.schema.result import Memory, Ran, Rank, Round

N = TypeVar("N", int, float)


def merged(outcomes: Sequence[Outcome], ranks: Sequence[Rank], slot: str) -> Outcome:
    """The group is as slow, as large and as far off as its worst rank. `slot` is the group's."""
    rounds = [outcome.round for outcome in outcomes if outcome.round]
    # The energy for each call is read over the window that gave the rate.
    slowest = min(outcomes, key=lambda each: (each.round and each.round.calls_per_s) or 0.0)
    whole = slowest.round and _round(rounds, slowest.round)
    if whole and any(each.energy for each in rounds):
        metered = [
            MeteredRank(rank.node or "", own, outcome.energy_origin)
            for rank, own, outcome in zip(ranks, rounds, outcomes, strict=True)
        ]
        whole = with_total_energy(whole, metered)
    return replace(
        slowest,
        ran=_ran([outcome.ran for outcome in outcomes if outcome.ran], slot),
        relative_error=_largest(outcome.relative_error for outcome in outcomes),
        round=whole,
        warnings=tuple(dict.fromkeys(each for outcome in outcomes for each in outcome.warnings)),
        modules=tuple(dict.fromkeys(each for outcome in outcomes for each in outcome.modules)),
    )


def _ran(each: Sequence[Ran], slot: str) -> Ran | None:
    """Every rank has been checked against its own device."""
    if not each:
        return None
    links = list(dict.fromkeys(ran.link or "" for ran in each))
    link = ", ".join(links) if all(links) else None
    return replace(each[0], device=slot, link=link, emulated=any(ran.emulated for ran in each))


def _round(rounds: Sequence[Round], by_rate: Round) -> Round:
    bursts = [each.burst_calls_per_s for each in rounds if each.burst_calls_per_s]
    memories = [each.memory for each in rounds if each.memory]
    memory = Memory(
        host_bytes=_largest(each.host_bytes for each in memories),
        device_bytes=_largest(each.device_bytes for each in memories),
    )
    return replace(
        max(rounds, key=lambda each: each.median_s),
        # The clocks of other nodes may differ.
        started=rounds[0].started,
        rank_medians_s=tuple(each.median_s for each in rounds),
        prepare_s=_largest(each.prepare_s for each in rounds),
        first_call_s=_largest(each.first_call_s for each in rounds),
        calls_per_s=by_rate.calls_per_s,
        throughput_method=by_rate.throughput_method,
        burst_calls_per_s=min(bursts, default=None),
        memory=memory if memories else None,
    )


def _largest(values: Iterable[N | None]) -> N | None:
    return max((value for value in values if value is not None), default=None)
