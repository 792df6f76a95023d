"""The rank that is clearly slower than its peers."""

from collections.abc import Sequence
from statistics import median

from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.schema.collectives import SlowRank
from flopwatt.schema.result import Result

# Ranks wait for each other, so healthy ones have medians much closer than this.
_CLEARLY = 1.25


def slow_rank(result: Result) -> SlowRank | None:
    """The one that is that much slower than every other, in every round."""
    # The root of a broadcast waits for nobody, so it is no peer of the others.
    first = int(result.is_collective and result.workload == "broadcast")
    times = [rank.latency_s or 0.0 for rank in result.ranks]
    if not result.ok or len(times) < first + 2 or not all(times):
        return None
    # On a busy machine, one of two ranks is often that far behind for a round.
    if len(times) == first + 2 and len(result.rounds) < 2:
        return None
    slowest = max(range(first, len(times)), key=times.__getitem__)

    def lead(own: Sequence[float]) -> float:
        rest = max(time for rank, time in enumerate(own) if rank >= first and rank != slowest)
        return own[slowest] / rest if rest > 0 else 1.0

    rounds = (r.rank_medians_s for r in result.rounds if len(r.rank_medians_s) == len(times))
    if lead(times) < _CLEARLY or any(lead(own) < _CLEARLY for own in rounds):
        return None
    rank = result.ranks[slowest]
    return SlowRank(rank=slowest, node=rank.node, device=rank.device, ratio=lead(times))


def slow_ranks(results: Sequence[Result]) -> tuple[SlowRank, ...]:
    """Over the sizes of a sweep. Among several, one round of one size may be chance."""
    found = ((slow, len(r.rounds)) for r in results if (slow := slow_rank(r)))
    return tuple(
        replace(own[0][0], ratio=median(slow.ratio for slow, _ in own), sizes=len(own))
        for own in grouped(found, lambda each: each[0].rank).values()
        if len(results) == 1 or sum(rounds for _, rounds in own) > 1
    )
