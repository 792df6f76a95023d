"""Works out the nodes and their jobs from a request. Nothing here submits or writes."""

import difflib
import os
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from flopwatt.commands.fleet_folder import (
    ACTIVE,
    LEDGER,
    FleetLedger,
    FleetWork,
    JobSettings,
    NodeState,
    NodeStatus,
    log_file,
    name_of,
    nodes_of,
    read_ledger,
    read_node_files,
    wanted_files,
)
from flopwatt.features.fleet.endings import cannot_start, with_result
from flopwatt.features.fleet.pairs import plan_pairs
from flopwatt.features.fleet.script import job_script, sbatch_options, time_limit_s
from flopwatt.features.fleet.slurm import NoAnswerError, Slurm, SlurmError, SlurmNode
from flopwatt.output.units import abridged
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.files import probe_folder
from flopwatt.schema.hosts import check_name, expand, natural_order
from flopwatt.schema.run import NODE_TAG

# Refusals that would apply to every node.
_GENERAL = re.compile(r"account|qos|time limit|permission|reservation is invalid", re.IGNORECASE)


@dataclass(frozen=True)
class Fleet:
    # Absolute.
    folder: Path
    ledger: FleetLedger
    hosts: dict[str, SlurmNode]
    meter: str | None = field(default=None, repr=False)

    @property
    def pending(self) -> list[str]:
        return [name for name, job in self.ledger.jobs.items() if job.state in ACTIVE]

    def job(self, name: str, files: Sequence[Path] = ()) -> tuple[list[str], str]:
        """sbatch's options, and the script for `files`: by default, those that the job lacks."""
        ledger, folder, first = self.ledger, self.folder, nodes_of(name)[0]
        files = (
            files
            or read_node_files(folder, name, ledger.work).missing
            or wanted_files(folder, name, ledger.work)
        )
        host = self.hosts.get(first, SlurmNode(first, ""))
        options = sbatch_options(ledger, folder, name, host)
        return options, job_script(ledger, folder, name, host, files)


def assumed_hosts(ledger: FleetLedger) -> list[SlurmNode]:
    """The nodes in a dry run, when there is no Slurm to list them."""
    names = ledger.nodes or _placeholders(ledger.work)
    return [SlurmNode(name, ledger.placement.partition or "") for name in names]


def _placeholders(work: FleetWork) -> list[str]:
    return ["NODE1", "NODE2"] if work.pairs else ["NODE"]


def new_ledger(folder: Path, work: FleetWork, placement: JobSettings) -> FleetLedger:
    """A ledger with the nodes of --nodes. `place` adds the nodes of a partition later."""
    if placement.partition is None and placement.nodes is None:
        raise UserError(
            "No nodes are named.", "Give --partition P or --nodes LIST; `sinfo` lists both."
        )
    refuse_taken(folder)
    names = [] if placement.nodes is None else expand(placement.nodes)
    return FleetLedger(
        job_name=f"flopwatt-{secrets.token_hex(6)}",
        work=work,
        placement=placement,
        nodes=dict.fromkeys(names, NodeStatus()),
    )


def refuse_taken(folder: Path) -> None:
    if os.path.lexists(folder / LEDGER):
        raise UserError(
            f"{folder} already holds a fleet.", "Finish it with --resume, or choose another -o."
        )


def resumed_ledger(folder: Path, work: FleetWork, placement: JobSettings) -> FleetLedger:
    """The ledger to resume, in which omitted options keep their earlier values.

    Whether a job has a result is decided from its files, not from its stored state.
    """
    ledger = read_ledger(folder)
    if ledger is None:
        raise UserError(
            f"{folder} holds no fleet to resume.", "Check -o, or leave out --resume to start one."
        )
    blank, before = FleetWork(), ledger.work
    if placement.nodes is not None and set(expand(placement.nodes)) == set(ledger.nodes):
        placement = replace(placement, nodes=None)
    _check_names(folder, ledger)
    found = {name: read_node_files(folder, name, before) for name in ledger.jobs}
    free = ["account", "time"]
    # A slip in these fails every job, and then there is no run to stay comparable with.
    busy = any(job.state in {*ACTIVE, NodeState.UNKNOWN} for job in ledger.jobs.values())
    if not busy and not any(each.complete for each in found.values()):
        free += ["gpus", "python"]
    changed = [
        *_changes(work.selection, before.selection, replace(blank.selection, what="")),
        *_changes(work, before, blank, free=("selection", "directory", "partners")),
        *_changes(placement, ledger.placement, JobSettings(), free=free),
    ]
    if changed:
        raise UserError(
            f"The fleet in {folder} began with other settings: {'; '.join(changed)}.",
            "Leave those options out, or start a fleet in another folder. "
            "Only --account, --time, --wait, --partners and publishing may change.",
        )
    moved = {name: value for name in free if (value := getattr(placement, name)) is not None}
    ledger.placement = replace(ledger.placement, **moved)
    if work.partners is not None:
        ledger.work = replace(before, partners=work.partners)
    jobs = ledger.jobs
    for name, each in found.items():
        jobs[name] = NodeStatus() if each.missing else with_result(each, jobs[name].job)
    return ledger


def _check_names(folder: Path, ledger: FleetLedger) -> None:
    """They become the names of files."""
    for name in ledger.nodes:
        check_name(name)
    for name in ledger.pairs:
        if len(nodes := nodes_of(name)) != 2 or len(ledger.nodes.keys() & nodes) != 2:
            raise UserError(
                f"{folder / LEDGER} is damaged: {name[:80]!r} is not a pair of its nodes.",
                "Restore it, or start again in another folder.",
            )


def _changes(
    given: object, before: object, blank: object, free: Sequence[str] = ()
) -> Sequence[str]:
    fields: tuple[str, ...] = getattr(given, "__struct_fields__", ())
    return [
        f"{name.removesuffix('_s').replace('_', ' ')} was {getattr(before, name)!r}"
        for name in fields
        if name not in free
        and getattr(given, name) not in (getattr(blank, name), getattr(before, name))
    ]


def check(folder: Path, ledger: FleetLedger) -> None:
    """Refuse settings that could not work on any node."""
    work, placement = ledger.work, ledger.placement
    if NODE_TAG in work.tags:
        raise UserError(
            f"The tag {NODE_TAG!r} is taken: it holds each node's name.", "Choose another key."
        )
    if work.partners is not None and not work.pairs:
        raise UserError("--partners applies only to pairs.", "Add --pairs, or leave it out.")
    if work.pairs and work.soak_s is not None:
        raise UserError(
            "A soak is of one node's cards, and cannot be run on pairs.",
            "Leave out --soak, and soak the nodes in a fleet without --pairs.",
        )
    for flag in ("partition", "account", "python"):
        if (value := getattr(placement, flag)) is not None and not value.strip():
            raise UserError(f"--{flag} has no value.", "Give it one, or leave it out.")
    if placement.gpus is not None and placement.gpus < 0:
        raise UserError("--gpus cannot be negative.", "Leave it out to use all of each node's.")
    if placement.time is not None and time_limit_s(placement.time) <= (work.soak_s or 0):
        raise UserError(
            f"--time {placement.time} would end each job before its soak does.",
            "Allow for the soak and for the run before it.",
        )
    if "\\" in str(folder):
        raise UserError(
            f"Slurm cannot write a log under {folder}: it drops backslashes.", "Choose another -o."
        )
    Fleet(folder, ledger, {}).job(name_of(_placeholders(work)))
    try:
        probe_folder(folder)
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder}: {error.strerror}.",
            "Give -o a folder that you can write to, on a file system that the nodes share.",
        ) from None


def place(
    folder: Path, ledger: FleetLedger, listed: Sequence[SlurmNode], *, resumed: bool
) -> dict[str, SlurmNode]:
    """Each node's entry in the partition that its jobs go to. The ledger gains those jobs."""
    partition = ledger.placement.partition
    known = {host.name for host in listed}
    if partition is not None:
        if not any(host.partition == partition for host in listed):
            raise unknown("partition", partition, (host.partition for host in listed))
        listed = [host for host in listed if host.partition == partition]
    hosts: dict[str, SlurmNode] = {}
    for host in sorted(listed, key=lambda host: (not host.partition_up, not host.in_default)):
        hosts.setdefault(host.name, host)
    if not resumed:
        if absent := [name for name in ledger.nodes if name not in hosts]:
            raise _absent(absent, known, partition)
        names = list(ledger.nodes) or sorted(map(check_name, hosts), key=natural_order)
        ledger.nodes = dict.fromkeys(names, NodeStatus())
    if ledger.work.pairs:
        plan_pairs(ledger, hosts)
    if not resumed:
        _refuse_clashes(folder, ledger)
    return {name: hosts[name] for name in ledger.nodes if name in hosts}


def _absent(names: Sequence[str], known: set[str], partition: str | None) -> UserError:
    listing = abridged(names, 5)
    if set(names) <= known:
        return UserError(
            f"The partition {partition} does not have {listing}.",
            "Leave out --partition, or see `sinfo -N` for each node's.",
        )
    near = difflib.get_close_matches(names[0], known - set(names), n=1)
    hint = f"Did you mean {near[0]!r}? " if near and len(names) == 1 else ""
    where = "Slurm" if partition is None else f"The partition {partition}"
    return UserError(f"{where} has no node {listing}.", f"{hint}`sinfo -N` lists the nodes.")


def _refuse_clashes(folder: Path, ledger: FleetLedger) -> None:
    for name in ledger.jobs:
        for path in [*wanted_files(folder, name, ledger.work), log_file(folder, name)]:
            if os.path.lexists(path):
                raise UserError(f"{path} already exists.", "Move it, or choose another -o.")


def list_hosts(slurm: Slurm) -> list[SlurmNode]:
    try:
        return slurm.hosts()
    except SlurmError as error:
        raise UserError(
            f"Cannot ask Slurm for its nodes: {error}.",
            "Run this on a login node, where `sinfo` works. --dry-run needs no Slurm.",
        ) from None


def try_one_job(fleet: Fleet, slurm: Slurm) -> None:
    """Have Slurm test one job, so that a wrong account gives one error, not one for each node."""
    usable = (name for name in fleet.pending if not cannot_start(name, fleet.hosts))
    if (name := next(usable, None)) is None:
        return
    try:
        slurm.test_submit(*fleet.job(name))
    except SlurmError as error:
        if _GENERAL.search(str(error)) and not isinstance(error, NoAnswerError):
            raise UserError(
                f"Slurm refuses the job for {name}: {error}.",
                "Check --account, --time and --partition; --dry-run prints the job.",
            ) from None
