"""What to say of a node whose job has ended, or that cannot take one."""

import signal
from pathlib import Path

from flopwatt.features.fleet.ledger import Node, State
from flopwatt.features.fleet.results import Harvest
from flopwatt.features.fleet.slurm import Host, Job

_TAIL_BYTES = 4096
_MAX_LINE = 400
_ENDINGS = {
    "CANCELLED": (State.KILLED, "was cancelled"),
    "PREEMPTED": (State.KILLED, "was preempted"),
    "OUT_OF_MEMORY": (State.KILLED, "ran out of memory"),
    "TIMEOUT": (State.TIMED_OUT, "reached its time limit, which --time sets"),
    "DEADLINE": (State.TIMED_OUT, "reached its deadline"),
    "NODE_FAIL": (State.DOWN, "ended when the node failed"),
    "BOOT_FAIL": (State.DOWN, "ended when the node failed to boot"),
    "COMPLETING": (State.FAILED, "is stuck in COMPLETING"),
}


def unavailable(host: Host | None) -> Node | None:
    """Slurm would accept a job for such a node, and keep it queued for ever."""
    if host is None:
        return Node(State.DOWN, "Slurm does not list it")
    if host.drained or host.down:
        return Node(State.DRAINED if host.drained else State.DOWN, host.reason)
    return None


def with_result(found: Harvest, job: int | None) -> Node:
    if found.faults:
        return Node(State.FAILED_CASES, _first_fault(found), job)
    return Node(State.DONE, f"{found.results} result{'' if found.results == 1 else 's'}", job)


def _first_fault(found: Harvest) -> str:
    first, *others = found.faults
    return first[:_MAX_LINE] + (f" (and {len(others)} more)" if others else "")


def may_have_finished(job: Job | None) -> bool:
    """`run` exits with 1 after a failed case, and its file is then complete."""
    return (
        job is None or job.state == "COMPLETED" or (job.state, job.wait_status) == ("FAILED", 256)
    )


def without_result(number: int | None, job: Job | None, found: Harvest, log: Path) -> Node:
    state, how = _ending(job)
    detail = f"job {number} {how}, and left no complete {found.missing[0].name}"
    if found.faults:
        detail += f"; before that, {_first_fault(found)}"
    if said := last_words(log):
        detail += f"; {log.name} ends: {said}"
    elif not log.exists():
        detail += "; there is no log, so check that the node shares this folder"
    return Node(state, detail, number)


def _ending(job: Job | None) -> tuple[State, str]:
    if job is None:
        return State.FAILED, "has gone from Slurm's queue"
    if job.state in _ENDINGS:
        return _ENDINGS[job.state]
    if job.reason == "JobLaunchFailure":
        return State.FAILED, "could not be launched"
    status, number = divmod(job.wait_status, 256)
    # The script's shell passes a signal on as 128 plus its number.
    number = number & 0x7F or max(status - 128, 0)
    if number in list(signal.Signals):
        return State.KILLED, f"was ended by {signal.Signals(number).name}"
    return State.FAILED, f"exited with status {status}"


def last_words(log: Path) -> str:
    """The last line, or our own last error, whose last line is only the remedy."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            text = file.read(_TAIL_BYTES).decode(errors="replace")
    except OSError:
        return ""
    lines = [line.strip() for line in text.splitlines() if line.strip()][-2:]
    if lines and not lines[0].startswith("Error: "):
        lines = lines[-1:]
    return " ".join(lines)[:_MAX_LINE]
