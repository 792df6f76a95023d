"""`fleet` on real Slurm, with real jobs."""

import json
import shlex
import signal
import sys

import pytest

from flopwatt.commands.fleet_folder import nodes_without_result, planned_pairs
from flopwatt.commands.sources import load_runs
from flopwatt.schema.files import read_run
from support.shell import Shell
from support.slurm import NODES, real_cluster, until

TINY = ("-p", "m=8", "-p", "n=8", "-p", "k=8", "--precision", "fp32", "--backend", "numpy")
TINY += ("--rounds", "1", "--threads", "1", "--no-energy", "--format", "json")
AWKWARD = """a b 'c' "d" $(touch hacked) `touch hacked` $HOME %j 100% #SBATCH é"""


@pytest.fixture
def cluster(tmp_path_factory):
    with real_cluster(tmp_path_factory.mktemp("slurm")) as running:
        yield running


def finish(process):
    out, err = process.communicate(timeout=120)
    assert out, err
    return process.returncode, {node["node"]: node for node in json.loads(out)["nodes"]}


def stalling_python(folder):
    """The nodes' Python, which hangs on a node while a file has the node's name."""
    path = folder / "python"
    path.write_text(
        '#!/bin/sh\nif [ -e "$SLURMD_NODENAME" ]; then echo stalled; exec sleep 300; fi\n'
        f'exec {shlex.quote(sys.executable)} "$@"\n'
    )
    path.chmod(0o755)
    return path


def test_three_nodes_give_three_runs_and_awkward_text_stays_text(cluster, tmp_path):
    here = tmp_path / AWKWARD
    here.mkdir()
    (here / f"{AWKWARD}.csv").write_text("m,n,k\n8,8,8\n")
    arguments = ("--partition", "main", "-o", AWKWARD, "--tag", f"note={AWKWARD}", *TINY[6:])
    status, nodes = finish(cluster.flopwatt("fleet", f"{AWKWARD}.csv", *arguments, cwd=here))
    assert (status, [node["state"] for node in nodes.values()]) == (0, ["done"] * 3), nodes
    runs = load_runs([str(here / AWKWARD)])
    assert sorted(run.tags["node"] for run in runs) == list(NODES)
    assert all(run.complete and run.results[0].ok for run in runs)
    assert {run.tags["note"] for run in runs} == {AWKWARD}
    assert all("Saved to" in (here / AWKWARD / f"{name}.log").read_text() for name in NODES)
    assert not list(tmp_path.rglob("hacked"))
    job = cluster.ask("scontrol", "show", "job", nodes["n1"]["job"])
    assert "OverSubscribe=NO" in job
    assert "gpu:1" in job


def test_a_drained_node_and_a_killed_job_are_named_and_resume_completes(cluster, tmp_path):
    cluster.ask("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=bad | fan")
    (tmp_path / "n2").touch()
    folder, log = tmp_path / "out", tmp_path / "out" / "n2.log"
    arguments = ("gemm", "--nodes", "n[1-3]", "--python", stalling_python(tmp_path), *TINY)
    fleet = cluster.flopwatt("fleet", *arguments, "--soak", "1s", "-o", "out", cwd=tmp_path)
    until(lambda: log.exists() and log.read_text(), "n2's job")
    (job,) = (job for job, node in cluster.jobs("running").items() if node == "n2")
    cluster.ask("scancel", job)
    status, nodes = finish(fleet)
    assert status == 1
    assert [node["state"] for node in nodes.values()] == ["drained", "killed", "done"], nodes
    assert nodes["n1"]["detail"] == "bad | fan"
    assert f"job {job} was cancelled" in nodes["n2"]["detail"]
    assert list(nodes_without_result(folder)) == ["n1", "n2"]
    kept = (folder / "n3.json").read_bytes()

    (tmp_path / "n2").unlink()
    cluster.ask("scontrol", "update", "NodeName=n1", "State=RESUME")
    status, nodes = finish(cluster.flopwatt("fleet", "-o", folder, "--resume", "--format", "json"))
    assert (status, [node["state"] for node in nodes.values()]) == (0, ["done"] * 3), nodes
    assert (folder / "n3.json").read_bytes() == kept
    assert len(cluster.jobs("all")) == 4
    assert all(read_run(folder / f"{name}.soak.json").results[0].soak for name in NODES)
    assert nodes_without_result(folder) == {}


def test_wait_and_ctrl_c_cancel_only_its_own_jobs(cluster, tmp_path):
    other = ("sbatch", "--parsable", "-w", "n1", "-o", "/dev/null", "--wrap", "sleep 300")
    theirs = cluster.ask(*other).strip()
    until(lambda: cluster.jobs("running"), "the other job")
    (tmp_path / "n2").touch()
    fleet = ("fleet", "gemm", "--python", stalling_python(tmp_path), *TINY)

    status, nodes = finish(
        cluster.flopwatt(*fleet, "--nodes", "n1", "--wait", "1s", "-o", "late", cwd=tmp_path)
    )
    assert (status, nodes["n1"]["state"]) == (1, "never started")
    assert cluster.jobs("pending,running") == {theirs: "n1"}

    # The first submitter is killed outright, and the second takes over its jobs.
    first = cluster.flopwatt(*fleet, "--nodes", "n1,n2", "-o", "out", cwd=tmp_path)
    until(lambda: len(cluster.jobs("running")) == 2, "n2's job")
    first.kill()
    first.wait()
    ours = cluster.jobs("pending,running").keys() - {theirs}
    second = cluster.flopwatt(*fleet, "-o", "out", "--resume", cwd=tmp_path)
    assert any(line.startswith("n2  running") for line in second.stderr)
    second.send_signal(signal.SIGINT)
    status, nodes = finish(second)
    assert status == 130
    assert {(str(node["job"]), node["state"]) for node in nodes.values()} == {
        (job, "cancelled") for job in ours
    }
    assert cluster.jobs("pending,running") == {theirs: "n1"}


@pytest.mark.brief
def test_three_nodes_meet_in_pairs(tmp_path, tmp_path_factory, monkeypatch):
    # Its ranks need no runtime, which each task would load twice.
    (shell := Shell(tmp_path)).register("backends", ranked="support.faulty_ranks:backend")
    monkeypatch.setenv("PYTHONPATH", shell.env["PYTHONPATH"])
    arguments = ("--pairs", "--partition", "main", "-p", "bytes=1024", "--backend", "ranked")
    # Two jobs are the fewest that cover three nodes, and one must wait for the other.
    arguments += ("--partners", "1")
    with real_cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        # As in a shell from `salloc --gpus=1`, which is too few for a step on two nodes.
        command = ("env", "SLURM_GPUS=1", sys.executable, "-m", "flopwatt", "fleet")
        fleet = cluster.start(*command, *arguments, *TINY[10:], "-o", AWKWARD, cwd=tmp_path)
        status, nodes = finish(fleet)
    assert (status, [node["state"] for node in nodes.values()]) == (0, ["done"] * 3), nodes
    results = [result for run in load_runs([str(tmp_path / AWKWARD)]) for result in run.results]
    assert all(result.ok and result.options["nodes"] == "2" for result in results)
    met = sorted(tuple(rank.node for rank in result.ranks) for result in results)
    assert (len(met), {*met[0], *met[1]}) == (2, set(NODES))
    assert met == sorted(pair.nodes for pair in planned_pairs(tmp_path / AWKWARD))
