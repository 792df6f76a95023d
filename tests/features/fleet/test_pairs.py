"""`fleet --pairs`, on the stand-in."""

import os
import re
import signal
import subprocess
from collections import Counter
from functools import cache
from pathlib import Path

import msgspec
import pytest

from flopwatt.commands.fleet_folder import LEDGER, nodes_without_result, planned_pairs
from flopwatt.core.plan.cases import expand
from flopwatt.schema.result import Rank
from flopwatt.schema.run import Selection
from support.records import bare, timed

OUT = Path("out")
# As that release wrote it on real Slurm, but for its two paths.
RELEASED = Path(__file__).parents[2] / "fixtures" / "fleet" / "1be675c.ledger"
UP, DRAINED = "main*|up|idle|gpu:h100:8(S:0-1)|none", "main*|up|drained|gpu:h100:8|fan"
START = ("fleet", "--pairs", "--partition", "main", "-o", "out")


@cache
def cases_of(selection):
    return expand(msgspec.json.decode(selection, type=Selection))


@pytest.fixture(autouse=True)
def _no_worker(monkeypatch):
    monkeypatch.setattr(
        "flopwatt.features.fleet.steps.expand_selection",
        lambda selection, *_: cases_of(msgspec.json.encode(selection)),
    )


@pytest.fixture
def pairs(cli, slurm):
    """Gives the status, and the states of the nodes and of the pairs in words."""

    def submitted(command):
        if command[0] == "sbatch":
            (wanted,) = (word[11:].split(",") for word in command if word.startswith("--nodelist"))
            alive = (job for job in slurm.jobs if job.state in ("PENDING", "RUNNING"))
            assert "--test-only" in command or not any({*wanted} & {*job.nodes} for job in alive)

    slurm.intercept = submitted

    def run(*more, start=START):
        slurm.clock.interrupted = False
        status, data = cli.json(*start, *more)
        nodes = {each["node"]: f"{each['state']}: {each['detail']}" for each in data["nodes"]}
        jobs = {",".join(e["nodes"]): f"{e['state']}: {e['detail']}" for e in data["pairs"]}
        return status, nodes, jobs

    return run


def cluster_of(slurm, count):
    slurm.nodes = {f"n{i}": UP for i in range(1, count + 1)}


def partners(jobs):
    done = (name for name, words in jobs.items() if words.startswith("done:"))
    return Counter(node for name in done for node in name.split(","))


def test_256_nodes_take_three_rounds_and_one_query_a_poll(pairs, slurm):
    cluster_of(slurm, 256)
    # Each job takes 10 s, so those of the later rounds wait longer than --wait for their nodes.
    status, nodes, jobs = pairs("--wait", "5s")
    assert (status, len(jobs), len(slurm.jobs)) == (0, 384, 384)
    assert partners(jobs) == dict.fromkeys(nodes, 3)
    assert slurm.count("squeue") == len(slurm.clock.sleeps) + 1
    assert slurm.clock.time < 40


def test_a_job_has_a_task_for_each_gpu_and_its_text_stays_text(cli, slurm, tmp_path):
    note = """-a 'b' "c" $(touch hacked) %j; #"""
    status, out, err = cli(*START, "--tag", f"note={note}", "--publish", "--store", tmp_path / "s")
    assert status == 0
    assert "n2    with n1, n3\n" in out
    assert "3 pairs: 3 done." in out
    assert "3 of 3 runs are in the store." in err
    assert err.endswith("To name the slow nodes: flopwatt outliers out\n")
    job = slurm.jobs[0]
    size = {"--nodes": "2", "--ntasks": "16", "--ntasks-per-node": "8"}
    assert {**size, "--exclusive": "", "--gres": "gpu:8"}.items() <= job.options.items()
    (srun := tmp_path / "srun").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    srun.chmod(0o755)
    shell = subprocess.run(
        ["/bin/sh", "-c", job.script], env={"PATH": tmp_path}, capture_output=True
    )
    words = shell.stdout.decode().splitlines()
    assert words[:3] == [f"{flag}={value}" for flag, value in size.items()]
    assert (f"--tag=note={note}" in words, words[-2:]) == (True, ["--", "link"])


def test_only_like_nodes_of_one_partition_are_paired(pairs, slurm):
    cluster_of(slurm, 9)
    slurm.nodes |= dict.fromkeys(("n3", "n4"), "main*|up|idle|(null)|none")
    slurm.nodes |= dict.fromkeys(("n5", "n6"), "other|up|idle|gpu:h100:8|none")
    slurm.nodes |= {"n2": "main*|up|idle|gpu:h100:8(S:0),shard:4|none"}
    slurm.nodes["n7"] = "main*|up|idle|gpu:a100:8|none"
    slurm.cpus = {"n8": 32, "n9": 32}
    status, nodes, _ = pairs(start=("fleet", "--pairs", "--nodes", "n[1-9]", "-o", "out"))
    tasks = {job.node: job.options["--ntasks"] for job in slurm.jobs}
    assert (status, tasks) == (1, {"n1,n2": "16", "n3,n4": "2", "n5,n6": "16", "n8,n9": "16"})
    assert nodes["n7"].startswith("without a partner: no node like it (partition main, gpu:a100:8")
    assert nodes_without_result(OUT) == {"n7": nodes["n7"]}


def test_a_drained_node_costs_no_other_a_partner_and_joins_on_resume(pairs, slurm):
    cluster_of(slurm, 9)
    slurm.nodes["n4"] = DRAINED
    status, nodes, jobs = pairs()
    assert (status, nodes.pop("n4")) == (1, "drained: fan")
    assert partners(jobs) == dict.fromkeys(nodes, 3)
    assert nodes_without_result(OUT) == {"n4": "drained: fan"}
    slurm.nodes["n4"] = UP
    status, _, jobs = pairs("--resume", start=("fleet", "-o", "out"))
    assert (status, partners(jobs)["n4"], len(slurm.jobs)) == (0, 3, 15)
    status, _, jobs = pairs("--resume", "--partners", "5")
    assert (status, min(partners(jobs).values())) == (0, 5)
    calls = len(slurm.calls)
    assert (pairs("--resume")[0], len(slurm.calls)) == (0, calls)


def drains(slurm):
    return lambda job: slurm.nodes.update(n4=DRAINED)


@pytest.mark.parametrize(
    ("play", "words", "has_runs"),
    [
        (lambda _: lambda job: job.end("FAILED", 512), "failed: with every partner", False),
        (lambda _: lambda job: None, "never started: with every partner", False),
        (lambda _: lambda job: job.end("COMPLETING"), "failed: with every partner", False),
        (drains, "drained: fan", False),
        (
            lambda _: lambda job: job.write(bare(status="timeout")) or job.end("FAILED", 256),
            "done with failures: with every partner",
            True,
        ),
    ],
)
def test_the_partners_of_a_failing_node_get_others(pairs, slurm, play, words, has_runs):
    cluster_of(slurm, 12)
    slurm.plays["n4"] = play(slurm)
    status, nodes, jobs = pairs("--wait", "5m")
    assert (status, nodes.pop("n4")[: len(words)]) == (1, words)
    assert all(nodes[name].startswith("done: ") and partners(jobs)[name] >= 3 for name in nodes)
    assert sum("; not with n4" in words for words in nodes.values()) == 3
    assert len(jobs) <= 18 + 3
    assert list(nodes_without_result(OUT)) == ([] if has_runs else ["n4"])
    lacking = {",".join(pair.nodes): pair.lacking for pair in planned_pairs(OUT) if pair.lacking}
    assert lacking == {n: w for n, w in jobs.items() if "n4" in n.split(",") and not has_runs}


def test_a_node_is_not_called_down_because_a_partner_is(pairs, slurm):
    cluster_of(slurm, 8)
    slurm.plays["n2"] = lambda job: slurm.nodes.update(n2="main*|up|down*|gpu:h100:8|No answer")
    slurm.plays["n4"] = lambda job: job.end("FAILED", 512)
    _, nodes, jobs = pairs()
    assert (jobs["n2,n4"], nodes["n2"]) == ("down: n2 is down: No answer", "down: No answer")
    # It is tried with three nodes that work, and no more.
    assert re.fullmatch(r"failed: with every partner: n\d, n\d, n\d", nodes["n4"])


def test_the_task_that_failed_first_is_named_rather_than_those_that_srun_ended(pairs, slurm):
    # As Slurm 22.05 wrote it.
    log = """ImportError: no torch
srun: error: n3: task 1: Exited with exit code 3
srun: launch/slurm: _step_signal: Terminating StepId=2.0
srun: error: n1: task 0: Terminated
srun: Force Terminated StepId=2.0
"""
    slurm.plays["n3"] = lambda job: job.end("FAILED", 143 * 256, log)
    words = pairs()[2]["n1,n3"]
    assert words.startswith("failed: ")
    assert words.endswith(
        "failed on n3 (exited with exit code 3), and left no complete n1,n3.json; "
        "n1,n3.log ends: ImportError: no torch"
    )


def test_a_slow_epilog_does_not_count_towards_wait(pairs, slurm):
    def lingers(job):
        job.write()
        job.end("COMPLETING")
        slurm.clock.at(120, job.end)

    slurm.plays["n1"] = lingers
    assert pairs("--wait", "10s")[0] == 0
    assert slurm.clock.time > 120


def test_a_run_that_is_not_of_both_nodes_does_not_pass(pairs, slurm):
    def writes(job):
        on = {"n1,n2": ["n1", "n9"], "n1,n3": [None, None]}[job.node]
        job.write(timed(ranks=tuple(Rank(node=node, device="cpu") for node in on)))
        job.end()

    slurm.plays["n1"] = writes
    jobs = pairs()[2]
    assert "left no complete n1,n2.json" in jobs["n1,n2"]
    assert jobs["n1,n3"].endswith("nothing in n1,n3.json was measured on both nodes")


def test_ctrl_c_cancels_the_jobs_and_resume_takes_over_those_of_a_killed_fleet(pairs, slurm):
    cluster_of(slurm, 4)
    slurm.clock.at(15, lambda: os.kill(os.getpid(), signal.SIGINT))
    status, nodes, _ = pairs()
    assert (status, set(nodes.values())) == (130, {"cancelled: interrupted after 1 partner"})
    assert [job.state for job in slurm.jobs] == ["COMPLETED"] * 2 + ["CANCELLED"] * 2
    assert nodes_without_result(OUT) == {}
    slurm.jobs[-1].state = "RUNNING"
    slurm.clock.at(30, slurm.jobs[-1].succeed)
    assert (pairs("--resume")[0], len(slurm.jobs)) == (0, 7)


def test_any_legal_names_give_files_of_their_own(pairs, slurm):
    long = "x" * 199
    slurm.nodes = dict.fromkeys(("a", "a+b", "b+c", "c", f"{long}1", f"{long}2", f"{long}3"), UP)
    status, _, jobs = pairs("--partners", "6")
    assert (status, len(jobs), len(list(OUT.glob("*.json")))) == (0, 21, 21)


def test_dry_run_shows_a_job_with_or_without_slurm(cli, slurm):
    slurm.nodes["n3"] = DRAINED
    status, out, err = cli(*START, "--dry-run")
    assert (status, "--nodelist=n1,n2" in out, "exec srun --nodes=2" in out) == (0, True, True)
    assert "n3 would get no job: drained: fan" in err
    slurm.intercept = lambda command: (127, "", "cannot run sinfo")
    (job,) = cli.json(*START, "--dry-run", "-p", "ranks=16")[1]
    assert (job["nodes"], OUT.exists()) == (["NODE1", "NODE2"], False)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["gemm"], "gemm has no case of several ranks"),
        (["gemm", "--python", "/nodes/python"], "gemm has no case of several ranks"),
        (["-p", "ranks=8,16"], "ranks=8 would stay on one node"),
        (["send_recv", "-p", "ranks=2"], "Give `-p ranks=16`"),
        (["-p", "ranks=17"], "ranks=17 do not fit"),
        (["own.toml"], "ranks=4 would stay on one node"),
        (["--soak", "1m"], "Leave out --soak"),
        (["--partners", "0"], "too few"),
        (["--nodes", "n1"], "No two nodes can be paired: n1 is without a partner"),
        (["--nodes", "n1,n4"], "n4 is drained: fan"),
        (["--partners", "500"], "Lower --partners"),
    ],
)
def test_work_that_would_test_no_link_is_refused(cli, slurm, arguments, words):
    cluster_of(slurm, 500)
    slurm.nodes["n4"] = DRAINED
    Path("own.toml").write_text('[[case]]\nworkload = "all_reduce"\nparams = { ranks = 4 }\n')
    status, out, err = cli(*START, *arguments)
    assert (status, out, slurm.jobs, OUT.exists()) == (2, "", [], False)
    assert words in err


def test_a_released_ledger_resumes_and_cannot_become_one_of_pairs(cli, fleet, slurm):
    fleet()
    (OUT / LEDGER).write_text(RELEASED.read_text().replace("/shared", str(Path.cwd())))
    (OUT / "n2.json").unlink()
    assert nodes_without_result(OUT) == {"n2": "n2.json is gone"}
    assert "pairs was False" in cli("fleet", "-o", "out", "--resume", "--pairs")[2]
    assert "only to pairs" in cli("fleet", "-o", "out", "--resume", "--partners", "4")[2]
    assert (fleet("--resume")[0], slurm.jobs[-1].node, planned_pairs(OUT)) == (0, "n2", [])
    assert "--param=m=8" in slurm.jobs[-1].script


def test_a_ledger_whose_pair_is_a_path_is_refused(cli, pairs):
    pairs()
    (OUT / LEDGER).write_text((OUT / LEDGER).read_text().replace("n1,n2", "../n1,n2"))
    assert "is not a pair of its nodes" in cli("fleet", "-o", "out", "--resume")[2]
