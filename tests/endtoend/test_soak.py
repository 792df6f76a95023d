import signal

import psutil
import pytest

from flopwatt import read_run
from support.commands import Commands
from support.shell import is_gone, wait_until

SOAK = "soak gemm -p m=8 -p n=8 -p k=8 --backend cards -o run.json"


@pytest.fixture(autouse=True)
def planted(shell):
    shell.register("backends", cards="support.soaked:backend")


def soak(shell, options, meddle):
    """`meddle` is called with the parent once both cards have a stretch in the run file."""
    file = shell.folder / "run.json"
    with shell.start(f"{SOAK} {options}") as parent:
        try:
            wait_until(lambda: file.exists() and file.stat().st_size and read_run(file).results)
            meddle(parent)
            out, err = parent.communicate(timeout=60)
        finally:
            parent.kill()
    assert "Traceback" not in err
    return parent.returncode, out + err, read_run(file)


def test_an_output_corrupted_half_way_fails_its_device_alone(shell):
    options = "--duration 2.5s --no-energy -p m=32"
    status, said, run = soak(shell, options, lambda _: (shell.folder / "corrupt1").touch())
    good, bad = run.results
    assert (status, run.complete, good.status, bad.status) == (1, True, "ok", "wrong")
    assert f"after {bad.soak.duration_s:.1f} s of load, relative error" in bad.reason
    assert bad.soak.trace.calls and bad.device_uuid == "GPU-1"
    assert (bad.throughput, bad.soak.fade, bad.energy.watts) == (None, None, None)
    assert good.soak.duration_s >= 2.5 and good.soak.checks and good.throughput.flops_per_s
    assert "Failed: cards:card:1: wrong" in said
    assert "no kernel for 32 rows" in said and good.params["m"] == 8


def test_a_crash_costs_one_device_and_a_drop_fails_the_gate(shell):

    def meddle(_):
        (shell.folder / "crash0").touch()
        (shell.folder / "slow1").touch()

    status, said, run = soak(shell, "--duration 3s --max-drop 20% --no-energy", meddle)
    crashed, slow = run.results
    assert (status, crashed.status, slow.status) == (1, "crashed", "ok")
    assert "of load" in crashed.reason and crashed.soak.trace.calls
    assert slow.soak.max_drop == 0.2 < slow.soak.fade.drop
    assert "Failed: cards:card:1: the rate dropped" in said


def test_a_worker_that_hangs_under_load_costs_only_its_device(shell):
    options = "--duration 2.5s --timeout 6 --no-energy"
    status, said, run = soak(shell, options, lambda _: (shell.folder / "hang0").touch())
    hung, good = run.results
    assert (status, run.complete, hung.status, good.status) == (1, True, "timeout", "ok")
    assert "of load" in hung.reason and hung.soak.trace.calls and hung.throughput is None
    assert good.soak.duration_s >= 2.5
    assert "Failed: cards:card:0: timeout" in said


def test_a_taken_file_is_not_offered_for_resuming(tmp_path, capsys):
    (path := tmp_path / "a.json").write_text("an older run")
    status, _, err = Commands(capsys)("soak", "-o", path)
    assert (status, "--overwrite" in err, "--resume" in err) == (2, True, False)


def test_both_loads_outlast_a_stopped_parent_and_an_interruption_keeps_them(shell, capsys):
    family = []

    def meddle(parent):
        family.extend(psutil.Process(parent.pid).children(recursive=True))
        parent.send_signal(signal.SIGSTOP)
        logs = [shell.folder / f"calls{n}" for n in (0, 1)]
        # Far more calls than the stretch in progress holds.
        marks = {log: log.stat().st_size + 300 for log in logs}
        wait_until(lambda: all(log.stat().st_size > mark for log, mark in marks.items()))
        parent.send_signal(signal.SIGCONT)
        parent.send_signal(signal.SIGTERM)

    status, said, run = soak(shell, "--duration 1h --no-energy", meddle)
    assert (status, run.complete, len(run.results)) == (130, False, 2)
    for result in run.results:
        assert result.ok and 0 < result.soak.duration_s < result.soak.planned_s == 3600
        assert result.target in said
    wait_until(lambda: all(map(is_gone, family)))
    status, _, err = Commands(capsys)("run", "--resume", shell.folder / "run.json")
    assert status == 2 and "is a soak" in err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--duration 10", "no unit"),
        ("--max-drop 20", "--max-drop"),
        ("--max-drop 120%", "100%"),
        ("--duration 1s --max-drop 5%", "60s"),
    ],
)
def test_bad_input(options, words, capsys):
    status, _, err = Commands(capsys)("soak", *options.split())
    assert status == 2 and words in err
