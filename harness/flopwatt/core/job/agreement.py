"""Checks that the tasks of a job planned the same work, and notes how else they differ."""

from collections.abc import Iterator, Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.core.job.placement import JobPlacement, Task
from flopwatt.core.job.records import PlanSummary
from flopwatt.core.runner.planning import Plan
from flopwatt.schema.errors import UserError, abridged
from flopwatt.schema.result import Rank

_NODES_SHOWN = 4


def check_plans(own: PlanSummary, followers: Sequence[Task], *, resumed: bool) -> None:
    """A resumed run leaves out what its suite has gained since, and the followers do not."""
    for rank, (node, summary) in enumerate(followers, 1):
        odd = own.items - summary.items if resumed else own.items ^ summary.items
        if odd:
            case, _, backend, kind, _ = min(part.identity for part in odd)
            raise UserError(
                f"Rank {rank} on {node} and rank 0 planned different work, "
                f"such as {case} on {backend}:{kind}.",
                "Give every task the same command, files and devices.",
            )


def check_nodes(plan: Plan, placement: JobPlacement) -> None:
    """A resumed run must have each rank where it was."""
    groups = {item.identity: item.target.device for item in plan.items}
    for result in plan.run.results:
        if not (result.rounds and result.ranks and result.identity in groups):
            continue
        ranks = zip(result.ranks, placement.ranks(groups[result.identity]), strict=True)
        for number, (then, now) in enumerate(ranks):
            if (then.node, then.device_uuid) != (now.node, now.device_uuid):
                raise UserError(
                    f"The run began with rank {number} on {_at(then)}; it is now on {_at(now)}.",
                    "Resume it on the same nodes, as with --nodelist, or start a new run.",
                )


def _at(rank: Rank) -> str:
    return " ".join(filter(None, (rank.node, rank.device_uuid)))


def differences(own: PlanSummary, followers: Sequence[Task]) -> Iterator[str]:
    """A note for each way in which some nodes differ from rank 0's, which the run describes."""
    pairs = [
        (follower.node, text) for follower in followers for text in unlike(own, follower.summary)
    ]
    for text, found in grouped(pairs, lambda pair: pair[1]).items():
        nodes = abridged(list(dict.fromkeys(node for node, _ in found)), _NODES_SHOWN)
        yield f"On {nodes}, {text}. The run file describes only rank 0's node."


def unlike(own: PlanSummary, other: PlanSummary) -> list[str]:
    ours = own.software | {"the hardware": own.hardware}
    theirs = other.software | {"the hardware": other.hardware}
    return [
        f"{name} is {theirs[name]}, where rank 0 has {value}"
        for name, value in ours.items()
        if theirs.get(name, value) != value
    ]
