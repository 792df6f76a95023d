"""The files in a fleet's folder: each job's runs and log, and the ledger.

The ledger records what `fleet` was asked to do and the state of each job. A job is named by its
nodes: `n1`, or `n1,n2` for a pair.
"""

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import msgspec
from msgspec import Struct

from flopwatt.schema.bounded import MB, TOO_DEEP, SizeLimit, read_bounded
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import read_run, write_atomically
from flopwatt.schema.hosts import MAX_NAME
from flopwatt.schema.result import Result, Status, over_limit
from flopwatt.schema.run import NODE_TAG, Run, Selection


class FleetWork(Struct, frozen=True, kw_only=True):
    """What every node measures. Runs are comparable only if this is the same for all."""

    selection: Selection = Selection()
    rounds: int | None = None
    threads: int | None = None
    timeout_s: float | None = None
    tags: dict[str, str] = {}
    energy: bool = True
    # Whether --meter was given. Its command is not stored, since it may hold a password.
    metered: bool = False
    soak_s: float | None = None
    # A fraction.
    max_drop: float | None = None
    # The jobs' working directory, from which relative paths start.
    directory: str = "."
    # Whether each job is on two nodes, and how many others each node is then to meet.
    pairs: bool = False
    partners: int | None = None


class JobSettings(Struct, frozen=True, kw_only=True):
    """Where and how Slurm is to run the work."""

    partition: str | None = None
    # Slurm's host list, as it was typed.
    nodes: str | None = None
    account: str | None = None
    # Null means all of the node's GPUs.
    gpus: int | None = None
    # As it was typed.
    time: str | None = None
    python: str | None = None


# Not *.json, so that commands which read a folder's runs ignore it.
LEDGER = "fleet.ledger"
_RESTORE = "Restore it, or start again in another folder."
# The largest fleet has 65,536 nodes, and this leaves 4 kB for the name and state of each.
_LEDGER_LIMIT = SizeLimit("a fleet's ledger", 256 * MB, _RESTORE)


class NodeState(StrEnum):
    UNSUBMITTED = "not submitted"
    QUEUED = "queued"
    RUNNING = "running"
    # The job has ended, and a shared file system may show its files late.
    COLLECTING = "waiting for its files"
    DONE = "done"
    FAILED_CASES = "done with failures"
    DOWN = "down"
    DRAINED = "drained"
    NO_PARTNER = "without a partner"
    REFUSED = "refused by Slurm"
    FAILED = "failed"
    KILLED = "killed"
    TIMED_OUT = "timed out"
    NEVER_STARTED = "never started"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"


ACTIVE = frozenset(
    {NodeState.UNSUBMITTED, NodeState.QUEUED, NodeState.RUNNING, NodeState.COLLECTING}
)
WITH_RESULT = frozenset({NodeState.DONE, NodeState.FAILED_CASES})


class NodeStatus(Struct, frozen=True, omit_defaults=True):
    state: NodeState = NodeState.UNSUBMITTED
    detail: str = ""
    job: int | None = None

    @property
    def words(self) -> str:
        return f"{self.state}: {self.detail}" if self.detail else str(self.state)


class FleetLedger(Struct, kw_only=True):
    # A random name that all its jobs share. Slurm reuses ids, so an id alone cannot identify a job.
    job_name: str
    work: FleetWork
    placement: JobSettings
    # With --pairs, what became of each node over all its pairs. It is set when `fleet` ends, or
    # at the start for a node that is left out.
    nodes: dict[str, NodeStatus]
    pairs: dict[str, NodeStatus] = {}

    @property
    def jobs(self) -> dict[str, NodeStatus]:
        return self.pairs if self.work.pairs else self.nodes


def name_of(nodes: Iterable[str]) -> str:
    """A job's name, which is also Slurm's host list for it. No node's name has a comma."""
    return ",".join(nodes)


def nodes_of(name: str) -> list[str]:
    return name.split(",")


def read_ledger(folder: Path) -> FleetLedger | None:
    path = folder / LEDGER
    try:
        return msgspec.json.decode(read_bounded(path, _LEDGER_LIMIT, str(path)), type=FleetLedger)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", _RESTORE) from None
    except RecursionError:
        raise UserError(f"{path} {TOO_DEEP}.", _RESTORE) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UserError(f"{path} is damaged: {error}.", _RESTORE) from None


def write_ledger(folder: Path, ledger: FleetLedger) -> None:
    write_atomically(folder / LEDGER, msgspec.json.format(msgspec.json.encode(ledger)) + b"\n")


def nodes_without_result(folder: Path) -> dict[str, str]:
    """The nodes that have no result, each with its state in words. Empty without a ledger.

    A node that was paired has one if any of its pairs has.
    """
    ledger = read_ledger(folder)
    if ledger is None:
        return {}
    absent = _jobs_without_result(folder, ledger)
    if not ledger.work.pairs:
        return absent
    words = {name: node.words for name, node in ledger.nodes.items()}
    for name, why in absent.items():
        for node in nodes_of(name):
            if (status := ledger.nodes.get(node)) and status.state in ACTIVE | WITH_RESULT:
                words[node] = f"{why} (the pair {name})"
    served = {node for name in ledger.pairs if name not in absent for node in nodes_of(name)}
    return {node: why for node, why in words.items() if node not in served}


@dataclass(frozen=True)
class PlannedPair:
    nodes: tuple[str, ...]
    # Why it has no complete run, in words. None if it has one, even one whose cases failed.
    lacking: str | None


def planned_pairs(folder: Path) -> list[PlannedPair]:
    """Empty unless `fleet --pairs` wrote the folder."""
    ledger = read_ledger(folder)
    if ledger is None or not ledger.work.pairs:
        return []
    absent = _jobs_without_result(folder, ledger)
    return [PlannedPair(tuple(nodes_of(name)), absent.get(name)) for name in ledger.pairs]


def _jobs_without_result(folder: Path, ledger: FleetLedger) -> dict[str, str]:
    absent = {}
    for name, job in ledger.jobs.items():
        if job.state in WITH_RESULT:
            files = wanted_files(folder, name, ledger.work)
            if gone := [path.name for path in files if not os.path.exists(path)]:  # noqa: PTH110
                absent[name] = f"{gone[0]} is gone"
        # Jobs continue when `fleet` is killed, so the files may be newer than the ledger.
        elif read_node_files(folder, name, ledger.work).missing:
            absent[name] = job.words
    return absent


def run_file(folder: Path, name: str) -> Path:
    return folder / f"{_stem(name)}.json"


def soak_file(folder: Path, name: str) -> Path:
    return folder / f"{_stem(name)}.soak.json"


def log_file(folder: Path, name: str) -> Path:
    return folder / f"{_stem(name)}.log"


def _stem(name: str) -> str:
    """A pair's name can be too long for a file. No name has a `~`, so none equals a short form."""
    if len(name) <= MAX_NAME:
        return name
    return f"{name[: MAX_NAME - 17]}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def wanted_files(folder: Path, name: str, work: FleetWork) -> list[Path]:
    soak = [] if work.soak_s is None else [soak_file(folder, name)]
    return [run_file(folder, name), *soak]


def _run_of(path: Path, name: str) -> Run | None:
    """The run in the file, if it is valid and from that job's nodes."""
    try:
        run = read_run(path)
    except UserError:
        return None
    seen = {run.tags.get(NODE_TAG)}.union(*map(_nodes_in, run.results))
    return run if seen <= set(nodes_of(name)) else None


def _nodes_in(result: Result) -> set[str]:
    return {rank.node for rank in result.ranks if rank.node}


@dataclass(frozen=True)
class NodeFiles:
    # The files that hold a complete run, and the others.
    complete: list[Path]
    missing: list[Path]
    results: int
    # In words: what failed in the complete runs, and each wrong output in the unfinished ones.
    faults: list[str]


def read_node_files(folder: Path, name: str, work: FleetWork) -> NodeFiles:
    complete, missing, faults = [], [], []
    results = 0
    for path in wanted_files(folder, name, work):
        # Wrong outputs can be intermittent, so they count even if a later attempt passes.
        for attempt in itertools.takewhile(os.path.lexists, _attempts(path)):
            faults += _wrong_outputs(_run_of(attempt, name), attempt)
        run = _run_of(path, name)
        if run is None or not run.complete:
            missing.append(path)
            faults += _wrong_outputs(run, path)
        else:
            complete.append(path)
            results += len(run.results)
            faults += _faults(run, path, work)
    return NodeFiles(complete, missing, results, faults)


def _faults(run: Run, path: Path, work: FleetWork) -> list[str]:
    faults = [
        f"{result.case} on {result.target}: {why}"
        for result in run.results
        if (why := (result.reason or result.status) if result.failed else over_limit(result))
    ]
    if faults:
        return faults
    measured = [result for result in run.results if result.ok]
    if not measured:
        return [f"nothing in {path.name} was measured"]
    if work.pairs and all(len(_nodes_in(result)) < 2 for result in measured):
        return [f"nothing in {path.name} was measured on both nodes"]
    return []


def _wrong_outputs(run: Run | None, path: Path) -> list[str]:
    """The wrong outputs of an unfinished run.

    Its other failures are ignored, since whatever ended the job may have caused them.
    """
    return [
        f"{path.name} has a wrong output: {result.case} on {result.target}"
        for result in (run.results if run else ())
        if result.status == Status.WRONG
    ]


def _attempts(path: Path) -> Iterator[Path]:
    return (path.with_name(f"{path.name}.attempt{number}") for number in itertools.count(1))


def set_aside(path: Path) -> None:
    """Rename a file to make room for another attempt.

    Commands that read runs ignore the new name.
    """
    if os.path.lexists(path):
        path.rename(next(itertools.filterfalse(os.path.lexists, _attempts(path))))
