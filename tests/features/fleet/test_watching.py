"""What becomes of each node, on the stand-in."""

import os
import signal
from pathlib import Path

import pytest

from flopwatt.commands.fleet_folder import nodes_without_result
from flopwatt.commands.sources import load_runs
from flopwatt.schema.soak import Fade, Soak
from support.records import bare, timed
from support.slurm_standin import SILENT, FakeJob

DONE = "done: 1 result"
ALL_DONE = (0, {"n1": DONE, "n2": DONE, "n3": DONE})
OUT = Path("out")


def stay_queued(job):
    pass


def test_each_node_gets_one_whole_node_job(fleet, slurm):
    slurm.nodes["n3"] = "main*|up|allocated|(null)|none"
    assert fleet("--account", "lab", "--time", "1h30s") == ALL_DONE
    first, _, third = (job.options for job in slurm.jobs)
    wanted = {
        "--exclusive": "",
        "--mem": "0",
        "--gres": "gpu:8",
        "--account": "lab",
        "--time": "61",
    }
    assert wanted.items() <= first.items()
    assert "--gres" not in third
    assert len(load_runs([str(OUT)])) == 3
    assert nodes_without_result(OUT) == nodes_without_result(Path()) == {}


def test_a_thousand_nodes_are_polled_with_one_query(fleet, slurm):
    slurm.nodes = {f"n{i}": "main*|up|idle|gpu:8|none" for i in range(1000)}
    slurm.plays["n7"] = lambda job: slurm.clock.at(1800, job.succeed)
    status, nodes = fleet()
    assert (status, list(nodes)) == (0, list(slurm.nodes))
    assert slurm.count("squeue") == len(slurm.clock.sleeps) + 1 < 80
    assert min(slurm.clock.sleeps) >= 10


@pytest.mark.parametrize(
    ("state", "status", "words"),
    [
        ("FAILED", 2 * 256, "failed: job 103 exited with status 2"),
        ("FAILED", 9, "killed: job 103 was ended by SIGKILL"),
        ("FAILED", 137 * 256, "killed: job 103 was ended by SIGKILL"),
        ("TIMEOUT", 0, "timed out: job 103 reached its time limit"),
        ("NODE_FAIL", 0, "down: job 103 ended when the node failed"),
        ("COMPLETED", 0, "failed: job 103 exited with status 0, and left no complete n2.json"),
        ("COMPLETING", 0, "failed: job 103 is stuck in COMPLETING"),
    ],
)
def test_a_job_without_a_complete_run_is_reported(fleet, slurm, state, status, words):
    slurm.plays["n2"] = lambda j: j.write(complete=False) or j.end(state, status, "a\nb\nlast\n\n")
    code, nodes = fleet()
    assert (code, nodes["n1"], nodes["n3"]) == (1, DONE, DONE)
    assert nodes["n2"].startswith(words)
    assert nodes["n2"].endswith("n2.log ends: last")
    assert nodes_without_result(OUT) == {"n2": nodes["n2"]}


def test_a_damaged_file_or_another_nodes_run_is_no_result(fleet, slurm):
    slurm.plays["n1"] = lambda job: job.write(tags={"node": "n9"}) or job.end()
    slurm.plays["n2"] = lambda job: job.end(log="Error: No GPU.\nInstall one.") or damage(job)

    def damage(job):
        job.files[0].write_text("{")

    nodes = fleet()[1]
    assert list(nodes_without_result(OUT)) == ["n1", "n2"]
    assert nodes["n2"].endswith("Error: No GPU. Install one.")


def test_failed_cases_and_a_failed_gate_are_results_that_fail(fleet, slurm):
    faded = Soak(planned_s=60, duration_s=60, max_drop=0.2, fade=Fade(drop=0.3))
    slurm.plays["n1"] = lambda job: job.write(bare(status="error", reason="boom")) or job.end()
    slurm.plays["n2"] = lambda job: job.write(timed(soak=faded)) or job.end("FAILED", 256)
    status, nodes = fleet()
    assert status == 1
    assert nodes["n1"].startswith("done with failures")
    assert nodes["n1"].endswith("boom")
    assert nodes["n2"].startswith("done with failures")
    assert (fleet("--resume"), len(slurm.jobs)) == ((status, nodes), 3)


def test_down_drained_and_refused_nodes_are_named(fleet, slurm):
    slurm.nodes["n1"] = "main*|up|down*|gpu:8|Not responding"
    slurm.nodes["n2"] = "main*|up|draining|gpu:8|Xid 79"
    slurm.intercept = lambda c: c[0] == "sbatch" and (1, "", "sbatch: error: No such gres")
    nodes = ["down: Not responding", "drained: Xid 79", "refused by Slurm: No such gres"]
    assert fleet() == (1, dict(zip(slurm.nodes, nodes, strict=True)))


def test_queued_jobs_are_cancelled_at_the_deadline_or_when_their_node_drains(fleet, slurm):
    slurm.plays = {"n1": stay_queued, "n2": stay_queued}
    slurm.clock.at(30, lambda: slurm.nodes.update(n2="main*|up|drained|gpu:8|fan"))
    status, nodes = fleet("--wait", "10m")
    assert (status, nodes["n2"]) == (1, "drained: fan")
    assert nodes["n1"].startswith("never started: job 102 was still queued (Priority)")
    assert [job.state for job in slurm.jobs] == ["CANCELLED", "CANCELLED", "COMPLETED"]
    assert 600 <= slurm.clock.time < 700


def test_a_job_that_starts_as_the_deadline_passes_is_left_to_finish(fleet, slurm):
    def start(command):
        if command[0] == "scancel":
            slurm.jobs[0].state = "RUNNING"
            slurm.clock.at(100, slurm.jobs[0].succeed)

    slurm.plays["n1"], slurm.intercept = stay_queued, start
    assert fleet("--wait", "20s") == ALL_DONE


def test_a_file_that_shows_late_counts_even_if_the_job_is_forgotten(fleet, slurm):
    slurm.plays["n1"] = lambda job: job.end() or slurm.clock.at(60, job.write)
    slurm.plays["n2"] = lambda job: slurm.jobs.remove(job) or slurm.clock.at(60, job.write)
    assert fleet() == ALL_DONE


def test_a_silent_controller_loses_no_job(fleet, slurm):
    slurm.plays["n1"] = lambda job: slurm.clock.at(700, job.succeed)
    slurm.intercept = lambda command: 0 < slurm.clock.time < 600 and SILENT
    assert fleet("--wait", "5m") == ALL_DONE
    assert (len(slurm.jobs), slurm.count("scancel")) == (3, 0)


def test_a_controller_that_stays_silent_leaves_jobs_for_resume(fleet, slurm):
    slurm.plays["n1"] = stay_queued
    slurm.intercept = lambda command: slurm.clock.time > 0 and SILENT
    status, nodes = fleet()
    assert (status, nodes["n2"]) == (1, DONE)
    assert nodes["n1"].startswith("unknown: Slurm does not answer")
    slurm.intercept = lambda command: None
    slurm.clock.at(20, slurm.jobs[0].succeed)
    assert (fleet("--resume"), len(slurm.jobs)) == (ALL_DONE, 3)


def test_an_sbatch_that_times_out_makes_no_second_job(fleet, slurm):
    slurm.plays["n1"] = lambda job: slurm.clock.at(30, job.succeed) or (1, "", "Socket timed out")
    assert (fleet(), [job.node for job in slurm.jobs]) == (ALL_DONE, ["n1", "n2", "n3"])


def test_a_limit_on_submitted_jobs_is_waited_out(fleet, slurm):
    def limit(command):
        full = any(job.state == "RUNNING" for job in slurm.jobs)
        return command[0] == "sbatch" and full and (1, "", "QOSMaxSubmitJobPerUserLimit")

    slurm.intercept = limit
    assert fleet() == ALL_DONE


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_in_the_middle_of_submitting_cancels_only_its_own(fleet, slurm, stop):
    slurm.jobs.append(FakeJob(7, "theirs", "n2", {}))
    slurm.plays["n2"] = lambda job: os.kill(os.getpid(), stop)
    assert fleet() == (130, dict.fromkeys(slurm.nodes, "cancelled: interrupted"))
    assert [job.state for job in slurm.jobs] == ["PENDING", "CANCELLED", "CANCELLED"]


def test_an_old_id_that_is_now_anothers_is_neither_adopted_nor_cancelled(fleet, slurm):
    slurm.plays["n1"] = stay_queued
    slurm.intercept = lambda command: slurm.clock.time > 0 and SILENT
    slurm.clock.at(20, lambda: setattr(slurm.clock, "interrupted", True))
    assert fleet()[1]["n1"] == "unknown: its job may still be running"
    slurm.jobs[0].name, slurm.intercept = "theirs", lambda command: None
    slurm.clock.at(20, lambda: setattr(slurm.clock, "interrupted", True))
    assert fleet("--resume")[0] == 130
    assert [job.state for job in slurm.jobs if job.node == "n1"] == ["PENDING", "CANCELLED"]


def test_resume_repeats_only_the_missing_soak_and_keeps_the_attempt(fleet, slurm):
    def half(job):
        job.write(files=job.files[:1])
        job.write(files=job.files[1:], complete=False)
        job.end("TIMEOUT", log="first attempt")

    slurm.plays["n1"] = half
    assert fleet("--soak", "10m", "--max-drop", "20%")[0] == 1
    bench, partial = (OUT / "n1.json").read_bytes(), (OUT / "n1.soak.json").read_bytes()
    slurm.plays.clear()
    assert fleet("--resume", "--time", "2h", start=())[0] == 0
    (job,) = slurm.jobs[3:]
    assert ([path.name for path in job.files], job.options["--time"]) == (["n1.soak.json"], "120")
    assert "soak --duration=600s --max-drop=20%" in job.script
    assert (OUT / "n1.json").read_bytes() == bench
    assert (OUT / "n1.soak.json.attempt1").read_bytes() == partial
    assert (OUT / "n1.log.attempt1").read_text() == "first attempt"


def test_resume_lets_an_ending_job_end_before_it_submits(fleet, slurm):
    slurm.plays["n1"] = lambda job: job.end("COMPLETING")
    fleet()
    seen = []
    slurm.plays["n1"] = lambda job: seen.append(slurm.jobs[0].state) or job.succeed()
    slurm.clock.at(30, lambda: slurm.jobs[0].end("CANCELLED"))
    assert (fleet("--resume"), seen) == (ALL_DONE, ["CANCELLED"])


def test_a_deleted_run_is_missed_and_measured_again(fleet, slurm):
    fleet()
    (OUT / "n2.json").unlink()
    assert nodes_without_result(OUT) == {"n2": "n2.json is gone"}
    assert (fleet("--resume"), slurm.jobs[-1].node) == (ALL_DONE, "n2")


def test_a_wrong_output_is_not_cleared_by_an_attempt_that_passes(fleet, slurm):
    def dies(status):
        return lambda job: job.write(bare(status=status), complete=False) or job.end("NODE_FAIL")

    slurm.plays = {"n1": dies("wrong"), "n2": dies("crashed")}
    assert "n1.json has a wrong output" in fleet()[1]["n1"]
    slurm.plays.clear()
    status, nodes = fleet("--resume")
    assert (status, nodes["n2"]) == (1, DONE)
    assert nodes["n1"].startswith("done with failures: n1.json.attempt1 has a wrong output")
    (OUT / "n1.json.attempt1").unlink()
    assert fleet("--resume") == ALL_DONE


def test_a_held_job_is_queued_and_meets_the_deadline(fleet, slurm):
    slurm.plays["n1"] = lambda job: setattr(job, "state", "RESV_DEL_HOLD")
    assert fleet("--wait", "1m")[1]["n1"].startswith("never started")
    assert slurm.jobs[0].state == "CANCELLED"


def test_a_job_that_cannot_be_cancelled_does_not_hold_the_fleet_for_ever(fleet, slurm):
    slurm.plays["n1"] = stay_queued
    slurm.intercept = lambda command: command[0] == "scancel" and (1, "", "Access denied")
    status, nodes = fleet("--wait", "1m")
    assert (status, nodes["n2"]) == (1, DONE)
    assert nodes["n1"] == "unknown: job 102 could not be cancelled, and may still start"


def test_a_job_that_failed_just_before_ctrl_c_is_not_called_cancelled(fleet, slurm):
    slurm.plays["n1"] = lambda job: slurm.clock.at(1, lambda: job.end("FAILED", 512, "No GPU."))
    slurm.clock.at(1, lambda: setattr(slurm.clock, "interrupted", True))
    status, nodes = fleet()
    assert (status, nodes["n2"]) == (130, "cancelled: interrupted")
    assert nodes["n1"].startswith("failed: job 102 exited with status 2")
