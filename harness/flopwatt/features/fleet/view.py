"""What became of each node of a fleet, and of each pair."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from flopwatt.commands.fleet_folder import (
    ACTIVE,
    WITH_RESULT,
    FleetLedger,
    NodeState,
    NodeStatus,
    log_file,
    nodes_of,
    wanted_files,
)
from flopwatt.output.document import Document, Group, Heading, Notes, Row, Table, Tone
from flopwatt.output.units import count
from flopwatt.schema.hosts import natural_order


@dataclass(frozen=True, kw_only=True)
class NodeData:
    node: str
    state: str
    detail: str | None
    # Null with --pairs, as the log is, since the jobs are then the pairs'.
    job: int | None
    # Empty unless the node has its whole result. With --pairs, the runs of its pairs.
    runs: list[str]
    log: str | None


@dataclass(frozen=True, kw_only=True)
class PairData:
    nodes: list[str]
    state: str
    detail: str | None
    job: int | None
    runs: list[str]
    log: str | None


@dataclass(frozen=True, kw_only=True)
class FleetData:
    folder: str
    # Whether every node and pair has a result, even one with failures.
    complete: bool
    nodes: list[NodeData]
    pairs: list[PairData]


def fleet_data(folder: Path, ledger: FleetLedger) -> FleetData:
    runs = {
        name: list(map(str, wanted_files(folder, name, ledger.work)))
        for name, job in ledger.jobs.items()
        if job.state in WITH_RESULT
    }
    runs_of: dict[str, list[str]] = {name: [] for name in ledger.nodes}
    for name, files in runs.items():
        for node in nodes_of(name):
            runs_of[node] += files
    logs = {name: str(log) for name in ledger.jobs if (log := log_file(folder, name)).exists()}
    nodes = [
        NodeData(
            node=name,
            state=node.state.value,
            detail=node.detail or None,
            job=node.job,
            runs=runs_of[name],
            log=logs.get(name),
        )
        for name, node in ledger.nodes.items()
    ]
    pairs = [
        PairData(
            nodes=nodes_of(name),
            state=pair.state.value,
            detail=pair.detail or None,
            job=pair.job,
            runs=runs.get(name, []),
            log=logs.get(name),
        )
        for name, pair in ledger.pairs.items()
    ]
    complete = all(runs_of.values()) and len(runs) == len(ledger.jobs)
    return FleetData(folder=str(folder), complete=complete, nodes=nodes, pairs=pairs)


def fleet_document(folder: Path, ledger: FleetLedger) -> Document:
    """The final tables. Problems come last, where they stay on the screen."""
    # A node's row accounts for these pairs.
    plain = {NodeState.DONE, NodeState.CANCELLED}
    troubled = {
        name: pair
        for name in sorted(ledger.pairs, key=natural_order)
        if (pair := ledger.pairs[name]).state not in plain
    }
    of_pairs = [tally(ledger.pairs, "pair")] if ledger.work.pairs else []
    document: Document = [
        Heading(f"{ledger.work.selection.what} in {folder}"),
        _table(ledger.nodes, "node"),
    ]
    if troubled:
        document = [*document, Heading("Pairs that are not done"), _table(troubled, "pair")]
    return [*document, Notes([*of_pairs, tally(ledger.nodes, "node")])]


def _table(statuses: Mapping[str, NodeStatus], noun: str) -> Table:
    groups = [
        Group(state, rows)
        for state in NodeState
        if (
            rows := [
                Row(name, notes=[each.detail] if each.detail else [], tone=tone(state))
                for name, each in statuses.items()
                if each.state is state
            ]
        )
    ]
    return Table("state", noun, [], groups)


def job_noun(ledger: FleetLedger) -> str:
    return "pair" if ledger.work.pairs else "node"


def tally(statuses: Mapping[str, NodeStatus], noun: str) -> str:
    counts = Counter(each.state for each in statuses.values())
    parts = (f"{counts[state]:,} {state}" for state in NodeState if counts[state])
    return f"{count(len(statuses), noun)}: {', '.join(parts)}."


def tone(state: NodeState) -> Tone:
    return "" if state in ACTIVE else "good" if state is NodeState.DONE else "bad"
