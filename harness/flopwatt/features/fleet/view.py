"""What became of each node of a fleet."""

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
    wanted_files,
)
from flopwatt.output.document import Document, Group, Heading, Notes, Row, Table, Tone
from flopwatt.output.units import count


@dataclass(frozen=True, kw_only=True)
class NodeData:
    node: str
    state: str
    detail: str | None
    job: int | None
    # Empty unless the node has its whole result.
    runs: list[str]
    log: str | None


@dataclass(frozen=True, kw_only=True)
class FleetData:
    folder: str
    # Whether every node has a result, even one with failures.
    complete: bool
    nodes: list[NodeData]


def fleet_data(folder: Path, ledger: FleetLedger) -> FleetData:
    def data(name: str, node: NodeStatus) -> NodeData:
        files = wanted_files(folder, name, ledger.work) if node.state in WITH_RESULT else []
        log = log_file(folder, name)
        return NodeData(
            node=name,
            state=node.state.value,
            detail=node.detail or None,
            job=node.job,
            runs=list(map(str, files)),
            log=str(log) if log.exists() else None,
        )

    nodes = [data(name, node) for name, node in ledger.nodes.items()]
    return FleetData(folder=str(folder), complete=all(node.runs for node in nodes), nodes=nodes)


def fleet_document(folder: Path, ledger: FleetLedger) -> Document:
    """The final table. Nodes with problems come last, where they stay on the screen."""
    groups = [
        Group(state, rows)
        for state in NodeState
        if (
            rows := [
                Row(name, notes=[node.detail] if node.detail else [], tone=tone(state))
                for name, node in ledger.nodes.items()
                if node.state is state
            ]
        )
    ]
    return [
        Heading(f"{ledger.work.selection.what} in {folder}"),
        Table("state", "node", [], groups),
        Notes([tally(ledger.nodes)]),
    ]


def tally(nodes: Mapping[str, NodeStatus]) -> str:
    counts = Counter(node.state for node in nodes.values())
    parts = (f"{counts[state]:,} {state}" for state in NodeState if counts[state])
    return f"{count(len(nodes), 'node')}: {', '.join(parts)}."


def tone(state: NodeState) -> Tone:
    return "" if state in ACTIVE else "good" if state is NodeState.DONE else "bad"
