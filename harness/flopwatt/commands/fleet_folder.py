"""The files in a fleet's folder: each node's runs and log, and the ledger.

The ledger records what `fleet` was asked to do and the state of each node.
"""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import msgspec
from msgspec import Struct

from flopwatt.schema.bounded import MB, TOO_DEEP, SizeLimit, read_bounded
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import read_run, write_atomically
from flopwatt.schema.result import Status, over_limit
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
    nodes: dict[str, NodeStatus]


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
    """The nodes that have no result, each with its state in words. Empty without a ledger."""
    ledger = read_ledger(folder)
    if ledger is None:
        return {}
    absent = {}
    for name, node in ledger.nodes.items():
        if node.state in WITH_RESULT:
            files = wanted_files(folder, name, ledger.work)
            if gone := [path.name for path in files if not os.path.exists(path)]:  # noqa: PTH110
                absent[name] = f"{gone[0]} is gone"
        # Jobs continue when `fleet` is killed, so the files may be newer than the ledger.
        elif read_node_files(folder, name, ledger.work).missing:
            absent[name] = node.words
    return absent


def run_file(folder: Path, node: str) -> Path:
    return folder / f"{node}.json"


def soak_file(folder: Path, node: str) -> Path:
    return folder / f"{node}.soak.json"


def log_file(folder: Path, node: str) -> Path:
    return folder / f"{node}.log"


def wanted_files(folder: Path, node: str, work: FleetWork) -> list[Path]:
    soak = [] if work.soak_s is None else [soak_file(folder, node)]
    return [run_file(folder, node), *soak]


def _run_of(path: Path, node: str) -> Run | None:
    """The run in the file, if it is valid and from that node."""
    try:
        run = read_run(path)
    except UserError:
        return None
    return run if run.tags.get(NODE_TAG) == node else None


@dataclass(frozen=True)
class NodeFiles:
    # The files that hold a complete run, and the others.
    complete: list[Path]
    missing: list[Path]
    results: int
    # In words: what failed in the complete runs, and each wrong output in the unfinished ones.
    faults: list[str]


def read_node_files(folder: Path, node: str, work: FleetWork) -> NodeFiles:
    complete, missing, faults = [], [], []
    results = 0
    for path in wanted_files(folder, node, work):
        # Wrong outputs can be intermittent, so they count even if a later attempt passes.
        for attempt in itertools.takewhile(os.path.lexists, _attempts(path)):
            faults += _wrong_outputs(_run_of(attempt, node), attempt)
        run = _run_of(path, node)
        if run is None or not run.complete:
            missing.append(path)
            faults += _wrong_outputs(run, path)
        else:
            complete.append(path)
            results += len(run.results)
            faults += _faults(run, path)
    return NodeFiles(complete, missing, results, faults)


def _faults(run: Run, path: Path) -> list[str]:
    faults = [
        f"{result.case} on {result.target}: {why}"
        for result in run.results
        if (why := (result.reason or result.status) if result.failed else over_limit(result))
    ]
    if not faults and not any(result.ok for result in run.results):
        return [f"nothing in {path.name} was measured"]
    return faults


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
