"""This process's place in a job, as the launcher's variables give it."""

import os
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from flopwatt.schema.errors import UserError
from flopwatt.schema.hosts import expand

# `8(x3)` stands for three nodes of eight tasks.
_TASKS = re.compile(r"([0-9]+)(?:\(x([0-9]+)\))?")
# They tell this job from any other that runs at the same time, and a step from the one before.
_TORCHRUN_IDS = ("TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT")
_SRUN_IDS = ("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID")


@dataclass(frozen=True, kw_only=True)
class Launch:
    # `srun` or `torchrun`.
    launcher: str
    rank: int
    size: int
    # Its number among the tasks of its node.
    local_rank: int
    node: str
    one_node: bool
    # Rank 0's node: Slurm's name for it under `srun`, and its address under `torchrun`.
    first_node: str
    # How many tasks each node has. torchrun does not tell.
    layout: Mapping[str, int] = field(default_factory=dict)
    # Equal in all the job's tasks, and in no others.
    key: str


def is_launched(variables: Mapping[str, str]) -> bool:
    """Whether `read_launch` may find a job. Unlike that, it never raises."""
    return any(variables.get(name, "1") != "1" for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS"))


def read_launch(variables: Mapping[str, str]) -> Launch | None:
    """None unless this is one of several tasks that a launcher started together."""
    if "TORCHELASTIC_RUN_ID" in variables:
        return _torchrun(variables)
    if "SLURM_STEP_NUM_TASKS" not in variables or _in_shell(variables) or _in_batch(variables):
        return None
    return _srun(variables)


def _in_shell(variables: Mapping[str, str]) -> bool:
    """Under --pty, only the first task has a shell. An `srun` in it passes the variable on."""
    if "SLURM_PTY_PORT" in variables and variables.get("SLURM_TASK_PID") != str(os.getpid()):
        with suppress(OSError):
            os.close(os.open("/dev/tty", os.O_RDONLY))
            return True
    return False


def _in_batch(variables: Mapping[str, str]) -> bool:
    """A batch script has the variables of any step from which it was submitted."""
    with suppress(ValueError, psutil.Error):
        parent = psutil.Process(int(variables.get("SLURM_TASK_PID", ""))).parent()
        # Such as `slurmstepd: [71.batch]`.
        return parent is not None and ".batch]" in " ".join(parent.cmdline())
    return False


def _torchrun(variables: Mapping[str, str]) -> Launch | None:
    if "WORLD_SIZE" not in variables or (size := _number(variables, "WORLD_SIZE")) < 2:
        return None
    return Launch(
        launcher="torchrun",
        rank=_number(variables, "RANK", below=size),
        size=size,
        local_rank=_number(variables, "LOCAL_RANK", below=size),
        node=_node(variables),
        one_node=_number(variables, "LOCAL_WORLD_SIZE") == size,
        first_node=variables.get("MASTER_ADDR", ""),
        key=" ".join(variables.get(name, "") for name in _TORCHRUN_IDS),
    )


def _srun(variables: Mapping[str, str]) -> Launch | None:
    if (size := _number(variables, "SLURM_STEP_NUM_TASKS")) < 2:
        return None
    nodes = expand(listed) if (listed := variables.get("SLURM_STEP_NODELIST")) else []
    runs = _TASKS.findall(variables.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, repeats in runs for _ in range(int(repeats or 1))]
    return Launch(
        launcher="srun",
        rank=_number(variables, "SLURM_PROCID", below=size),
        size=size,
        local_rank=_number(variables, "SLURM_LOCALID", below=size),
        node=_node(variables),
        one_node=_number(variables, "SLURM_STEP_NUM_NODES") == 1,
        first_node=nodes[0] if nodes else "",
        layout=dict(zip(nodes, counts, strict=False)),
        key=" ".join(variables.get(name, "") for name in _SRUN_IDS),
    )


def _node(variables: Mapping[str, str]) -> str:
    return variables.get("SLURMD_NODENAME") or platform.node() or "unknown"


def _number(variables: Mapping[str, str], name: str, below: int = 10**9) -> int:
    text = variables.get(name, "")
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) >= below:
        raise UserError(
            f"The launcher's variables do not fit together: {name} is {text or 'unset'}.",
            "Pass all of srun's or torchrun's variables on to flopwatt, or none.",
        )
    return int(text)
