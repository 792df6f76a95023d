"""Real launchers. Both run in Slurm's private network, since torchrun listens everywhere."""

import json
import shlex
import sys

import pytest

from flopwatt import read_run
from support.shell import Shell
from support.slurm import NODES, real_cluster, until

pytestmark = pytest.mark.brief

PROGRAM = """\
import json, os, pathlib, flopwatt
run = flopwatt.run("all_reduce", params={"bytes": 8}, backend="ranked", rounds=1, energy=False)
(result,) = run.results
seen = [run.id, result.case, result.status, result.options, [rank.node for rank in result.ranks]]
pathlib.Path(os.environ["RANK"]).write_text(json.dumps(seen))
"""
# It notes how a process sees its job.
NOTE = """\
import os, pathlib, sys
from flopwatt.core.job.launch import read_launch
launch = read_launch(os.environ)
name = f"{sys.argv[1]}.{os.environ['SLURM_PROCID']}"
pathlib.Path(name).write_text(f"{launch.size} {launch.key}" if launch else "alone")
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with real_cluster(tmp_path_factory.mktemp("slurm")) as running:
        yield running


def test_three_nodes_write_one_run_with_gloo(cluster, tmp_path):
    line = "run all_reduce -p bytes=1200 --backend torch --device cpu --rounds 1 --no-energy"
    srun = cluster.start(
        "srun", "-N3", sys.executable, "-m", "flopwatt", *line.split(), cwd=tmp_path
    )
    out, err = srun.communicate(timeout=300)
    assert srun.returncode == 0, out + err
    assert err.count("Saved to") == 1
    (path,) = (tmp_path / "results").iterdir()
    run = read_run(path)
    (result,) = run.results
    assert (run.complete, result.status) == (True, "ok")
    assert (result.case, result.options) == ("all_reduce(bytes=1200,ranks=3)/fp32", {"nodes": "3"})
    assert tuple(rank.node for rank in result.ranks) == NODES
    assert result.ran.library.startswith("gloo")
    assert result.latency_s.median == max(rank.latency_s for rank in result.ranks)


def test_steps_are_jobs_but_a_shell_and_a_batch_script_are_not(cluster, tmp_path):
    """Each inherits the variables of the step that it was started from."""
    (tmp_path / "note.py").write_text(NOTE)
    note = f"{shlex.quote(sys.executable)} note.py"
    (tmp_path / "shell").write_text(
        f'[ "$SLURM_PROCID" = 0 ] || exit 0\n{note} shell\nsrun --overlap -N2 {note} inner\n'
        f"sbatch -N1 -n1 -w n3 --wrap {shlex.quote(f'{note} batch')}\n"
    )
    for line in ("srun -N2 --pty sh shell", f"srun -N1 {note} parts : -N1 {note} parts"):
        # `script` gives it the terminal that --pty needs.
        cluster.start("script", "-qc", line, "/dev/null", cwd=tmp_path).communicate(timeout=120)
    until(cluster.idle, "the batch job")
    seen = {path.name: path.read_text() for path in tmp_path.glob("*.[01]")}
    assert seen["shell.0"] == seen["batch.0"] == "alone"
    assert seen["inner.0"] == seen["inner.1"] != seen["parts.0"] == seen["parts.1"]
    assert seen["inner.0"][0] == seen["parts.0"][0] == "2"


def test_under_torchrun_every_task_gets_the_run_of_one_machine(cluster, tmp_path):
    shell = Shell(tmp_path)
    shell.register("backends", ranked="support.faulty_ranks:backend")
    (tmp_path / "program.py").write_text(PROGRAM)
    python = ("env", f"PYTHONPATH={shell.env['PYTHONPATH']}", sys.executable)
    line = "-m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 program.py"
    torchrun = cluster.start(*python, *line.split(), cwd=tmp_path)
    out, err = torchrun.communicate(timeout=300)
    assert torchrun.returncode == 0, out + err
    first, second = (json.loads((tmp_path / rank).read_text()) for rank in "01")
    assert first == second
    assert first[1:] == ["all_reduce(bytes=8,ranks=2)/fp32", "ok", {}, [None, None]]
