"""The status of a job that has ended, or whose nodes cannot take it."""

import re
import signal
from collections.abc import Mapping
from pathlib import Path

from flopwatt.commands.fleet_folder import NodeFiles, NodeState, NodeStatus, nodes_of
from flopwatt.features.fleet.slurm import SlurmJob, SlurmNode

# Enough for what all the tasks of a pair print after the first has failed.
_TAIL_BYTES = 2**16
_TASK_ENDED = re.compile(r"^srun: error: (\S+): tasks? [0-9,-]+: (.+)$", re.MULTILINE)
_MAX_LINE = 400
_ENDINGS = {
    "CANCELLED": (NodeState.KILLED, "was cancelled"),
    "PREEMPTED": (NodeState.KILLED, "was preempted"),
    "OUT_OF_MEMORY": (NodeState.KILLED, "ran out of memory"),
    "TIMEOUT": (NodeState.TIMED_OUT, "reached its time limit, which --time sets"),
    "DEADLINE": (NodeState.TIMED_OUT, "reached its deadline"),
    "NODE_FAIL": (NodeState.DOWN, "ended when the node failed"),
    "BOOT_FAIL": (NodeState.DOWN, "ended when the node failed to boot"),
    "COMPLETING": (NodeState.FAILED, "is stuck in COMPLETING"),
}


def unavailable(host: SlurmNode | None) -> NodeStatus | None:
    """The status of a node that is down or drained. Slurm would keep its job queued for ever."""
    if host is None:
        return NodeStatus(NodeState.DOWN, "Slurm does not list it")
    if host.drained or host.down:
        return NodeStatus(NodeState.DRAINED if host.drained else NodeState.DOWN, host.reason)
    return None


def cannot_start(name: str, hosts: Mapping[str, SlurmNode]) -> NodeStatus | None:
    """The status of a job that has such a node. That of a pair says which."""
    for node in nodes_of(name):
        if why := unavailable(hosts.get(node)):
            return why if node == name else NodeStatus(why.state, f"{node} is {why.words}")
    return None


def with_result(found: NodeFiles, job: int | None) -> NodeStatus:
    if found.faults:
        return NodeStatus(NodeState.FAILED_CASES, _first_fault(found), job)
    return NodeStatus(
        NodeState.DONE, f"{found.results} result{'' if found.results == 1 else 's'}", job
    )


def _first_fault(found: NodeFiles) -> str:
    first, *others = found.faults
    return first[:_MAX_LINE] + (f" (and {len(others)} more)" if others else "")


def may_have_finished(job: SlurmJob | None) -> bool:
    """Whether the job may have written complete files. `run` exits with 1 if a case fails."""
    return (
        job is None or job.state == "COMPLETED" or (job.state, job.wait_status) == ("FAILED", 256)
    )


def without_result(
    number: int | None, job: SlurmJob | None, found: NodeFiles, log: Path
) -> NodeStatus:
    state, how = _ending(job)
    text = _tail(log)
    # srun ends the other tasks when one fails, so the job's status and last lines are theirs.
    if (job is None or job.state == "FAILED") and (task := _TASK_ENDED.search(text)):
        state, how = NodeState.FAILED, f"failed on {task[1]} ({task[2].lower()})"[:_MAX_LINE]
        text = text[: task.start()]
    detail = f"job {number} {how}, and left no complete {found.missing[0].name}"
    if found.faults:
        detail += f"; before that, {_first_fault(found)}"
    if said := _last_words(text):
        detail += f"; {log.name} ends: {said}"
    elif not log.exists():
        detail += "; there is no log, so check that the node shares this folder"
    return NodeStatus(state, detail, number)


def _ending(job: SlurmJob | None) -> tuple[NodeState, str]:
    if job is None:
        return NodeState.FAILED, "has gone from Slurm's queue"
    if job.state in _ENDINGS:
        return _ENDINGS[job.state]
    if job.reason == "JobLaunchFailure":
        return NodeState.FAILED, "could not be launched"
    status, number = divmod(job.wait_status, 256)
    # The script's shell passes a signal on as 128 plus its number.
    number = number & 0x7F or max(status - 128, 0)
    if number in list(signal.Signals):
        return NodeState.KILLED, f"was ended by {signal.Signals(number).name}"
    return NodeState.FAILED, f"exited with status {status}"


def _tail(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            return file.read(_TAIL_BYTES).decode(errors="replace")
    except OSError:
        return ""


def _last_words(text: str) -> str:
    """The last line, or the last two if they are a flopwatt error and its remedy."""
    lines = [line.strip() for line in text.splitlines() if line.strip()][-2:]
    if lines and not lines[0].startswith("Error: "):
        lines = lines[-1:]
    return " ".join(lines)[:_MAX_LINE]
