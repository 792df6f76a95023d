"""The variables that launchers give their tasks, and jobs of plain processes that have them."""

import os
import socket
from contextlib import contextmanager


def srun_variables(rank, nodes):
    """`nodes` has the node of each task. They all meet on loopback, with no word to Slurm."""
    distinct = list(dict.fromkeys(nodes))
    return {
        "SLURM_JOB_ID": str(os.getpid()),
        "SLURM_STEP_ID": "0",
        "SLURM_STEP_NUM_TASKS": str(len(nodes)),
        "SLURM_STEP_NUM_NODES": str(len(distinct)),
        "SLURM_STEP_NODELIST": ",".join(distinct),
        "SLURM_STEP_TASKS_PER_NODE": ",".join(str(list(nodes).count(node)) for node in distinct),
        "SLURM_PROCID": str(rank),
        "SLURM_LOCALID": str(list(nodes[:rank]).count(nodes[rank])),
        "SLURMD_NODENAME": nodes[rank],
        "FLOPWATT_JOB_HOST": "127.0.0.1",
    }


def torchrun_variables(rank, size, per_node=None):
    return {
        "TORCHELASTIC_RUN_ID": str(os.getpid()),
        "RANK": str(rank),
        "WORLD_SIZE": str(size),
        "LOCAL_RANK": str(rank % (per_node or size)),
        "LOCAL_WORLD_SIZE": str(per_node or size),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "29500",
    }


def spare_port():
    """So that the tasks try no port that another program may have."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return {"FLOPWATT_JOB_PORT": str(probe.getsockname()[1])}


@contextmanager
def job(shell, nodes, line):
    """The processes of a step, by rank."""
    port = spare_port()
    plain, tasks = shell.env, []
    try:
        for rank in range(len(nodes)):
            shell.env = plain | srun_variables(rank, nodes) | port
            tasks.append(shell.start(line))
        shell.env = plain
        yield tasks
    finally:
        for task in tasks:
            with task:
                task.kill()


def ends(tasks):
    """Each one's exit status, and all that it printed."""
    printed = ["".join(task.communicate(timeout=120)) for task in tasks]
    assert not any("Traceback" in text for text in printed), printed
    return [(task.returncode, text) for task, text in zip(tasks, printed, strict=True)]
