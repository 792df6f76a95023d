"""Real launchers. Both run in Slurm's private network, since torchrun listens everywhere."""

import json
import sys

import pytest

from flopwatt import read_run
from support.shell import Shell
from support.slurm import NODES, real_cluster

pytestmark = pytest.mark.brief

PROGRAM = """\
import json, os, pathlib, flopwatt
run = flopwatt.run("all_reduce", params={"bytes": 8}, backend="ranked", rounds=1, energy=False)
(result,) = run.results
seen = [run.id, result.case, result.status, result.options, [rank.node for rank in result.ranks]]
pathlib.Path(os.environ["RANK"]).write_text(json.dumps(seen))
"""


@pytest.fixture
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
