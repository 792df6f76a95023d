import pytest

from flopwatt.core.job.address import LOOPBACK, Address, address_of
from flopwatt.core.job.launch import read_launch
from flopwatt.schema.errors import UserError
from support.jobs import srun_variables, torchrun_variables

BATCH = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "32", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}


def test_a_step_of_srun_gives_the_place_of_each_task():
    launch = read_launch(srun_variables(5, ["a"] * 4 + ["b"] * 4))
    assert (launch.rank, launch.size, launch.local_rank) == (5, 8, 1)
    assert (launch.node, launch.first_node, launch.one_node) == ("b", "a", False)


@pytest.mark.parametrize(
    "variables",
    [
        {},
        BATCH,
        srun_variables(0, ["a"]),
        {"RANK": "1", "WORLD_SIZE": "2"},
        srun_variables(1, ["a", "b"]) | torchrun_variables(0, 1),
    ],
    ids=["nothing", "sbatch", "one task", "stray names", "torchrun of one"],
)
def test_other_surroundings_are_no_job(variables):
    assert read_launch(variables) is None


def test_torchrun_inside_srun_is_torchrun_on_slurms_node():
    launch = read_launch(srun_variables(1, ["a", "b"]) | torchrun_variables(11, 16, per_node=8))
    assert (launch.launcher, launch.rank, launch.size, launch.local_rank) == ("torchrun", 11, 16, 3)
    assert (launch.node, launch.one_node) == ("b", False)


@pytest.mark.parametrize("rank", ["", "x", "-1", "2"])
def test_a_broken_variable_is_named(rank):
    with pytest.raises(UserError, match="SLURM_PROCID"):
        read_launch(srun_variables(0, ["a", "b"]) | {"SLURM_PROCID": rank})


def test_slurm_tells_how_many_tasks_each_node_has():
    short = {"SLURM_STEP_NODELIST": "n[1-3]", "SLURM_STEP_TASKS_PER_NODE": "8(x2),1"}
    assert read_launch(srun_variables(0, "ab") | short).layout == {"n1": 8, "n2": 8, "n3": 1}


def address(nodes=("a", "a"), rank=0, **more):
    variables = srun_variables(rank, nodes) | more
    return address_of(read_launch(variables), variables)


def test_the_tasks_of_a_step_share_ports_that_other_steps_do_not():
    ours = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}
    assert address(**ours) == address(rank=1, **ours)
    for other in ({"SLURM_JOB_ID": "8"}, {"SLURM_STEP_ID": "1"}):
        assert not set(address(**ours).ports) & set(address(**ours | other).ports)


def test_one_node_keeps_to_loopback_whatever_host_is_set():
    assert address(FLOPWATT_JOB_HOST="127.0.0.9").host == LOOPBACK


def test_variables_set_the_host_and_the_port():
    found = address("ab", FLOPWATT_JOB_HOST="127.0.0.9", FLOPWATT_JOB_PORT="4000")
    assert found == Address("127.0.0.9", (4000,))
    with pytest.raises(UserError, match="from 1 to 65535"):
        address(FLOPWATT_JOB_PORT="70000")


@pytest.mark.parametrize(
    ("first", "script"),
    [("gpu1", 'test "$3" = gpu1 && echo " NodeAddr=127.0.0.5 X=y"'), ("127.0.0.5", "exit 1")],
)
def test_slurm_gives_the_nodes_address_or_else_its_name_is_taken(
    first, script, tmp_path, monkeypatch
):
    (tmp_path / "scontrol").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert address([first, "b"], FLOPWATT_JOB_HOST="").host == "127.0.0.5"
