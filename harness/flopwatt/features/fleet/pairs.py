"""What `--pairs` adds to a fleet: the pairs in its ledger, and what they say of each node."""

from collections.abc import Iterable, Mapping
from statistics import mode

from flopwatt.analysis.grouping import grouped
from flopwatt.commands.fleet_folder import (
    ACTIVE,
    FleetLedger,
    NodeState,
    NodeStatus,
    name_of,
    nodes_of,
)
from flopwatt.features.fleet.endings import unavailable
from flopwatt.features.fleet.schedule import Outcome, Pair, further_pairs, round_robin
from flopwatt.features.fleet.slurm import SlurmNode
from flopwatt.output.units import abridged, count
from flopwatt.schema.errors import UserError
from flopwatt.schema.hosts import natural_order

# With two, a node between two slow ones would look slow itself far more often.
PARTNERS = 3
# Enough for the largest cluster at the default.
MAX_PAIRS = 100_000


def add_pairs(ledger: FleetLedger, hosts: Mapping[str, SlurmNode]) -> list[str]:
    """Add pairs for the nodes that lack partners, and return their names."""
    partners, before = _partners(ledger), len(ledger.pairs)
    usable = [hosts[name] for name in ledger.nodes if not unavailable(hosts.get(name))]

    def add(pairs: Iterable[Pair]) -> None:
        for pair in pairs:
            ledger.pairs[name_of(sorted(pair, key=natural_order))] = NodeStatus()

    paired = {node for name in ledger.pairs for node in nodes_of(name)}
    for alike in grouped(usable, lambda host: host.make_up).values():
        names = [host.name for host in alike]
        if paired.isdisjoint(names):
            add(pair for pairs in round_robin(names, partners) for pair in pairs)
        add(further_pairs(names, partners, _outcomes(ledger)))
    return list(ledger.pairs)[before:]


def plan_pairs(ledger: FleetLedger, hosts: Mapping[str, SlurmNode]) -> None:
    """Add the pairs that a fleet starts or resumes with, and mark the nodes that are left out."""
    nodes = len(ledger.nodes)
    if (jobs := nodes * min(_partners(ledger), nodes - 1) // 2) > MAX_PAIRS:
        raise UserError(
            f"That needs {jobs:,} jobs, and a fleet may have {MAX_PAIRS:,}.", "Lower --partners."
        )
    add_pairs(ledger, hosts)
    sum_up_nodes(ledger, hosts)
    if not ledger.pairs:
        reasons = [f"{name} is {node.words}" for name, node in ledger.nodes.items()]
        raise UserError(
            f"No two nodes can be paired: {'; '.join(reasons[:3])}.",
            "Name at least two nodes that are up, with the same partition, GPUs and CPU count.",
        )


def sum_up_nodes(ledger: FleetLedger, hosts: Mapping[str, SlurmNode]) -> None:
    """Set each node's status from those of its pairs."""
    met: dict[str, dict[str, NodeStatus]] = {name: {} for name in ledger.nodes}
    for name, status in ledger.pairs.items():
        first, second = nodes_of(name)
        met[first][second] = met[second][first] = status
    for name, pairs in met.items():
        ledger.nodes[name] = _status(name, pairs, hosts, _partners(ledger))


def _status(
    name: str, pairs: Mapping[str, NodeStatus], hosts: Mapping[str, SlurmNode], wanted: int
) -> NodeStatus:
    """`pairs` has the status of the node's job with each partner."""
    passed = [other for other, pair in pairs.items() if pair.state is NodeState.DONE]
    failed = [other for other in pairs if other not in passed]
    if (why := unavailable(hosts.get(name))) and len(passed) < wanted and (failed or not passed):
        return why
    states = {pair.state for pair in pairs.values()}
    if states & ACTIVE:
        return NodeStatus()
    if NodeState.CANCELLED in states:
        return NodeStatus(NodeState.CANCELLED, f"interrupted after {count(len(passed), 'partner')}")
    if passed:
        but = f"; not with {_listed(failed)}" if failed else ""
        return NodeStatus(NodeState.DONE, f"with {_listed(passed)}{but}")
    # A pair that ended because the partner went down says nothing of this node.
    if not (own := [other for other in failed if not unavailable(hosts.get(other))]):
        like = hosts[name].make_up
        return NodeStatus(NodeState.NO_PARTNER, f"no node like it ({like}) is available")
    return NodeStatus(
        mode(pairs[other].state for other in own), f"with every partner: {_listed(own)}"
    )


def _listed(names: Iterable[str]) -> str:
    return abridged(sorted(names, key=natural_order), 6)


def _partners(ledger: FleetLedger) -> int:
    return ledger.work.partners or PARTNERS


def _outcomes(ledger: FleetLedger) -> dict[Pair, Outcome]:
    outcomes = {NodeState.DONE: Outcome.PASSED, **dict.fromkeys(ACTIVE, Outcome.PENDING)}
    return {
        (first, second): outcomes.get(status.state, Outcome.FAILED)
        for name, status in ledger.pairs.items()
        for first, second in [nodes_of(name)]
    }
