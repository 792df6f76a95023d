"""The energy of several devices that do a case together."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.schema.power import Energy, Scope
from flopwatt.schema.result import Round


class MeteredRank(NamedTuple):
    """A rank that read the sensors of its own node."""

    node: str
    round: Round
    # The `Source.origin` of the source nearest to its device, if there is one.
    origin: str | None


def total(parts: Sequence[Energy]) -> Energy:
    """The sum of sources that do not overlap. Null unless each has a figure, of the same scope."""
    first = parts[0]
    if len(parts) == 1:
        return first
    named = Energy(
        source=f"sum of {len(parts)} {first.sensor}" if first.sensor else None,
        sensor=first.sensor,
        scope=first.scope,
    )
    joules = [part.joules_per_call for part in parts if part.joules_per_call is not None]
    if len(joules) < len(parts):
        reasons = [part.reason for part in parts if part.joules_per_call is None]
        some = f"{len(reasons)} of {len(parts)} sources gave no figure: " if joules else ""
        return replace(named, reason=f"{some}{reasons[0]}")
    if any(part.scope != first.scope for part in parts):
        return replace(named, reason="the ranks' sensors cover different things")
    idle = [part.idle_watts for part in parts if part.idle_watts is not None]
    return replace(
        named,
        joules_per_call=sum(joules),
        watts=sum(part.watts or 0.0 for part in parts),
        idle_watts=sum(idle) if len(idle) == len(parts) else None,
        method=first.method,
    )


def with_total_energy(merged: Round, ranks: Sequence[MeteredRank]) -> Round:
    """A source that covers several ranks of a node counts once."""
    nodes = grouped(ranks, lambda rank: rank.node).values()
    nearest = [energy for own in nodes for energy in _nearest(own)]
    beside = [{e.source: e for rank in own for e in rank.round.other_energy} for own in nodes]
    summed = total(nearest)
    others = (
        # Under its own name, which tells it from the sum of the nearest sources.
        replace(total([each[name] for each in beside]), source=name)
        for name in beside[0]
        if all(name in each for each in beside) and all(e.source != name for e in nearest)
    )
    # One rank's trace would pass for that of the sum.
    trace = merged.trace if len(nearest) == 1 else None
    return replace(merged, energy=summed, other_energy=tuple(others), trace=trace)


def _nearest(ranks: Sequence[MeteredRank]) -> list[Energy]:
    """One node's sources. That of the whole system already includes the others."""
    unread = Energy(reason="a rank was not metered")
    distinct = list({rank.origin: rank.round.energy or unread for rank in ranks}.values())
    return [energy for energy in distinct if energy.scope == Scope.SYSTEM][:1] or distinct
