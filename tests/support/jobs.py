"""The variables that launchers give their tasks."""

import os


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
