"""Input, output and the job's script, on the stand-in."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from flopwatt.commands.fleet_folder import NodeState, NodeStatus
from flopwatt.features.fleet import progress_view as fleet_progress
from flopwatt.features.fleet.script import time_limit_s
from flopwatt.features.fleet.slurm import count_gpus, execute
from flopwatt.schema.hosts import expand

AWKWARD = """-a 'b' "c" $(touch hacked) `touch hacked` $HOME \\ %j; #"""
ELSEWHERE = ("--python", "/nodes/python")


def test_slurms_notations_are_read():
    assert expand("a,n[08-10,3],r[1-2]g[1-2]x,a") == [
        *("a", "n08", "n09", "n10", "n3"),
        *("r1g1x", "r1g2x", "r2g1x", "r2g2x"),
    ]
    gres = ["(null)", "gpu", "gpu:a100:4(S:0,1),gpu:t4:2,shard:8", "gpumem:80,gpu:8(S:0-1)"]
    assert list(map(count_gpus, gres)) == [0, 1, 6, 8]
    times = ["30", "2:30", "1:00:00", "1-2", "1-0:30", "90m"]
    assert list(map(time_limit_s, times)) == [1800, 150, 3600, 93600, 88200, 5400]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "No nodes are named"),
        (["--partition", "mian"], "Did you mean 'main'?"),
        (["--nodes", "n[1-4]"], "Slurm has no node n4"),
        (["--nodes", "n1", "--partition", "other"], "other does not have n1"),
        *((["--nodes", n], "cannot be a node's name") for n in ("a b", "$(id)", "../n", "n1\n")),
        *((["--nodes", n], "Cannot read --nodes") for n in ("", "n[1-", "n[3-1]", "n[a]")),
        (["--nodes", "n[1-999999999]"], "over 65,536"),
        *(
            (["--nodes", "n1", *more], words)
            for more, words in [
                (["--tag", "node=x"], "is taken"),
                (["--tag", "a=b\n#SBATCH --uid=0"], "line break"),
                (["-o", "a\nb"], "line break"),
                (["-o", "a\\b"], "backslashes"),
                (["-o", "file/out"], "Cannot write"),
                (["-o", "."], "n1.json already exists"),
                (["--max-drop", "5%"], "only to a soak"),
                (["--soak", "1h", "--time", "30"], "before its soak"),
                (["--wait", "5"], "no unit"),
                (["--gpus", "-1"], "negative"),
                (["--rounds", "0"], "Rounds must"),
                (["--resume"], "no fleet to resume"),
                (["--publish", "--store", "file"], "file"),
                (["--account", "wrong"], "Invalid account"),
                (["--python", sys.executable, "--backend", "troch"], "Did you mean 'torch'?"),
                (["--python", sys.executable, "-p", "q=1"], "'q'"),
            ]
        ),
    ],
)
def test_bad_input_submits_and_writes_nothing(cli, slurm, arguments, words):
    slurm.nodes["g1"] = "other|up|idle|(null)|none"
    slurm.intercept = lambda c: "--account=wrong" in c and (1, "", "Invalid account")
    for name in ("file", "n1.json"):
        Path(name).touch()
    status, out, err = cli("fleet", "gemm", "-o", "out", *ELSEWHERE, *arguments)
    assert (status, out, slurm.jobs) == (2, "", [])
    assert words in err
    assert sorted(path.name for path in Path().iterdir()) == ["file", "n1.json"]


def test_a_login_node_needs_none_of_the_devices(cli):
    assert cli("fleet", "gemm", "--device", "cuda", "--nodes", "n1", "-o", "out")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--nodes", "n1"], "already holds a fleet"),
        (["--resume", "quick"], "what was 'gemm'"),
        (["--resume", "--rounds", "2"], "rounds was 3"),
        (["--resume", "--soak", "1m"], "soak was None"),
        (["--resume", "--gpus", "4"], "gpus was None"),
        (["--resume", "--nodes", "n1"], "nodes was None"),
    ],
)
def test_a_folder_keeps_its_fleet(cli, fleet, arguments, words):
    fleet("--rounds", "3")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    status, _, err = cli("fleet", "-o", "out", *arguments)
    assert (status, words in err) == (2, True)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_a_wrong_python_can_be_mended_when_every_job_failed(fleet, slurm):
    slurm.plays = dict.fromkeys(slurm.nodes, lambda job: job.end("FAILED", 127 * 256))
    assert fleet()[0] == 1
    slurm.plays.clear()
    assert fleet("--resume", "--python", "/right/python", start=())[0] == 0
    assert "/right/python" in slurm.jobs[-1].script


def test_a_second_submitter_is_refused(cli, fleet, slurm):
    answers = []
    slurm.clock.at(1, lambda: answers.append(cli("fleet", "-o", "out", "--resume")))
    assert fleet()[0] == 0
    assert "Another `flopwatt fleet`" in answers[0][2]


def test_a_node_goes_to_the_default_partition_if_it_is_in_several(fleet, slurm):
    slurm.nodes = {"n1": "debug|up|idle|gpu:8|none", "n1 ": "main*|up|idle|gpu:8|none"}
    fleet("--gpus", "2", start=("--nodes", "n1", *ELSEWHERE))
    assert [(j.options["--partition"], j.options["--gres"]) for j in slurm.jobs] == [
        ("main", "gpu:2")
    ]


def test_the_script_hands_every_option_over_as_text_and_holds_no_meter(cli, slurm, tmp_path):
    python = tmp_path / "print arguments"
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\nexit 1\n')
    python.chmod(0o755)
    given = ["--param=m=1", "--shape=x=1x2", f"--option=torch.mode={AWKWARD}", "--precision=fp16"]
    given += ["--value=n=1,2"]
    given += ["--backend=torch", "--device=cuda", "--cache=cold", f"--tag=a={AWKWARD}", "--slow"]
    given += [f"--inputs={AWKWARD}", "--threads=2", "--timeout=9.0", "-k", AWKWARD]
    given += [f"--meter=secret {AWKWARD}"]
    own = ("--nodes", "n1", "--python", python, "--soak", "1m", "--rounds", "2", "-o", "out")
    slurm.plays["n1"] = lambda job: job.end("TIMEOUT")
    assert "--resume --meter COMMAND" in cli("fleet", *given, *own, "--", AWKWARD)[2]
    (job,) = slurm.jobs
    variables = {"SLURMD_NODENAME": "n1", **job.variables}
    said = subprocess.run(["/bin/sh", "-c", job.script], env=variables, capture_output=True).stdout
    run, soak = (part.splitlines() for part in said.decode().split("-P\n-m\nflopwatt\n")[1:])
    for words in (run, soak):
        assert {*given, "--tag=node=n1"} <= set(words)
        assert words[-2:] == ["--", AWKWARD]
    assert (run[:2], soak[:2]) == (["run", "--rounds=2"], ["soak", "--duration=60s"])
    assert not Path("hacked").exists()
    assert "secret" not in job.script + "".join(p.read_text() for p in Path("out").iterdir())
    assert "Give the same --meter" in cli("fleet", "-o", "out", "--resume")[2]


def test_dry_run_works_without_slurm(cli, slurm):
    slurm.intercept = lambda command: (127, "", "cannot run sinfo")
    arguments = ("fleet", "--partition", "gpu", "-o", "out", *ELSEWHERE)
    status, out, _ = cli(*arguments, "--dry-run")
    assert (status, out.splitlines()[0]) == (0, "#!/bin/sh")
    assert "--partition=gpu" in out
    assert out.endswith(" -- quick\n")
    # No node takes extra rounds.
    assert " run --rounds=3 " in out
    assert json.loads(cli(*arguments, "--dry-run", "--format", "json")[1])[0]["node"] == "NODE"
    assert cli(*arguments)[0] == 2
    assert not Path("out").exists()


def test_dry_run_escapes_a_tag(cli, slurm):
    arguments = ("fleet", "--partition", "main", "-o", "out", "--dry-run", *ELSEWHERE)
    for form in ("text", "markdown"):
        _, out, _ = cli(*arguments, "--tag", "a=\x1b[2J", "--format", form)
        assert "a=\\x1b[2J" in out
        assert "\x1b" not in out


def test_the_table_names_every_node_and_complete_runs_are_published(cli, slurm):
    slurm.nodes["n2"] = "main*|up|drained|gpu:8|fan \x1b[2J"
    Path("store").mkdir()
    more = ("--publish", "--store", "store", *ELSEWHERE)
    status, out, err = cli("fleet", "--partition", "main", "-o", "my runs", *more)
    assert status == 1
    assert "drained\n  n2    fan \\x1b[2J\n" in out
    assert "3 nodes: 2 done, 1 drained." in out
    assert "2 of 2 runs are in the store." in err
    assert "flopwatt fleet -o 'my runs' --resume --publish --store store" in err
    assert "flopwatt outliers 'my runs'" in err
    assert not any("store" in job.script.replace(str(Path.cwd()), "") for job in slurm.jobs)


def test_the_next_command_works_for_a_folder_that_starts_with_a_dash(cli):
    err = cli("fleet", "--nodes", "n1", "-o", "./-runs", *ELSEWHERE)[2]
    assert "flopwatt outliers ./-runs" in err


def test_the_board_fits_the_terminal(monkeypatch, capsys):
    nodes = {
        "n1": NodeStatus(NodeState.RUNNING),
        "n2": NodeStatus(NodeState.RUNNING),
        "n3": NodeStatus(NodeState.DOWN, "[b]x"),
    }
    assert [line.text for line in fleet_progress.board(nodes, "node", 5, 3)] == [
        "3 nodes: 2 running, 1 down. 5 s so far.",
        "  running: n1 n2",
        "  down: n3",
    ]
    monkeypatch.setattr(fleet_progress, "is_terminal", lambda stream: True)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with fleet_progress.show_jobs(nodes, "node"):
        pass
    assert "n3  down: [b]x" in capsys.readouterr().err


def test_the_users_slurm_defaults_cannot_hide_jobs_or_cards(monkeypatch):
    dropped = {"SQUEUE_PARTITION", "SBATCH_WAIT", "CUDA_VISIBLE_DEVICES"}
    dropped |= {"SLURM_GPUS", "SLURM_MEM_PER_CPU", "SLURM_CPUS_PER_TASK"}
    for name in (*dropped, "SBATCH_QOS", "SLURM_CONF"):
        monkeypatch.setenv(name, "x")
    names = {line.partition("=")[0] for line in execute(["env"], "", {})[1].splitlines()}
    assert {"SBATCH_QOS", "SLURM_CONF"} <= names
    assert names.isdisjoint(dropped)
