"""Refuses work for `--pairs` that would not cross the link between a job's two nodes."""

from contextlib import suppress

from flopwatt.commands.fleet_folder import nodes_of
from flopwatt.core.plan.records import ALL_RANKS, CaseSet
from flopwatt.features.fleet.planning import Fleet
from flopwatt.features.fleet.script import tasks_per_node
from flopwatt.output.units import count
from flopwatt.schema.errors import UserError


def check_ranks(fleet: Fleet, found: CaseSet | None, *, listed: bool) -> None:
    """`found` is None where only the nodes can load WHAT. `listed`: Slurm told of their GPUs."""
    ledger = fleet.ledger
    selection = ledger.work.selection
    sizes = {case.ranks for case in found.cases if case.ranks is not None} if found else None
    if sizes == set():
        raise UserError(
            f"{selection.what} has no case of several ranks, so it would not test a link.",
            "Leave out WHAT, or name a collective such as all_reduce or send_recv.",
        )
    given = set()
    for text in selection.params.get("ranks", ()):
        with suppress(ValueError):
            given.add(int(text))
    paired = {node for name in fleet.pending for node in nodes_of(name)}
    hosts = [host for name, host in fleet.hosts.items() if name in paired]
    if not listed and ledger.placement.gpus is None:
        return
    for tasks in sorted({tasks_per_node(ledger.placement, host) for host in hosts}):
        crossing = {ALL_RANKS, *range(tasks + 1, 2 * tasks + 1)}
        # A suite may also have cases within a node.
        unfit = given - crossing or (sizes if sizes and sizes.isdisjoint(crossing) else set())
        if unfit:
            ranks = min(unfit)
            problem = "would stay on one node" if ranks <= tasks else "do not fit in a pair"
            raise UserError(
                f"Cases with ranks={ranks} {problem}: each node has {count(tasks, 'rank')}.",
                f"Give `-p ranks={2 * tasks}`, or leave `ranks` at its default. "
                "--gpus sets how many each node has.",
            )
