"""The record, in a fleet's folder, of what was asked for and of each node's state."""

import os
from enum import StrEnum
from pathlib import Path

import msgspec
from msgspec import Struct

from flopwatt.features.fleet.request import Placement, Work
from flopwatt.features.fleet.results import harvest, wanted_files
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import write_atomically

# Not *.json, so that readers of runs pass over it.
LEDGER = "fleet.ledger"


class State(StrEnum):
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


ACTIVE = frozenset({State.UNSUBMITTED, State.QUEUED, State.RUNNING, State.COLLECTING})
WITH_RESULT = frozenset({State.DONE, State.FAILED_CASES})


class Node(Struct, frozen=True, omit_defaults=True):
    state: State = State.UNSUBMITTED
    detail: str = ""
    job: int | None = None

    @property
    def words(self) -> str:
        return f"{self.state}: {self.detail}" if self.detail else str(self.state)


class Ledger(Struct, kw_only=True):
    # Random, and the name of all its jobs. An id alone proves nothing, since Slurm reuses them.
    job_name: str
    work: Work
    placement: Placement
    nodes: dict[str, Node]


def read_ledger(folder: Path) -> Ledger | None:
    path = folder / LEDGER
    remedy = "Restore it, or start again in another folder."
    try:
        return msgspec.json.decode(path.read_bytes(), type=Ledger)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", remedy) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UserError(f"{path} is damaged: {error}.", remedy) from None


def write_ledger(folder: Path, ledger: Ledger) -> None:
    write_atomically(folder / LEDGER, msgspec.json.format(msgspec.json.encode(ledger)) + b"\n")


def nodes_without_result(folder: Path) -> dict[str, str]:
    """Each such node's state, in words. Empty where the folder has no ledger."""
    ledger = read_ledger(folder)
    if ledger is None:
        return {}
    absent = {}
    for name, node in ledger.nodes.items():
        if node.state in WITH_RESULT:
            files = wanted_files(folder, name, ledger.work)
            if gone := [path.name for path in files if not os.path.exists(path)]:  # noqa: PTH110
                absent[name] = f"{gone[0]} is gone"
        # A job goes on when its submitter is killed, so the files may be ahead of the ledger.
        elif harvest(folder, name, ledger.work).missing:
            absent[name] = node.words
    return absent
