"""A rank that dies or stalls costs one case, is named, and leaves nothing behind."""

import ipaddress
import os
import signal
import tempfile
import time

import psutil
import pytest

from flopwatt import plugins, read_run
from flopwatt.core.ranks.group import RankGroup
from flopwatt.core.runner.measure_round import MeasureRound
from flopwatt.core.runner.results import RoundResults
from support import faulty_ranks as faults
from support.commands import Commands
from support.shell import is_gone, wait_until

pytestmark = pytest.mark.brief

RUN = "run all_reduce --device cpu --threads 2 -o run.json"
STALL_S = 2.0


@pytest.fixture
def scratch(shell, tmp_path_factory):
    """The temporary folder of the runs, with a name short enough for a socket."""
    shell.register("backends", ranked="support.faulty_ranks:backend")
    shell.env["TMPDIR"] = str(folder := tmp_path_factory.mktemp("t"))
    return folder


@pytest.fixture
def run_here(shell, scratch, monkeypatch, capsys):
    """Runs in this process. `upon` gets a case's size and its ranks' processes as timing begins.

    If it returns true, the case has a short time-out, in which the ranks could not have started.
    """
    monkeypatch.chdir(shell.folder)
    monkeypatch.syspath_prepend(shell.site)
    monkeypatch.setenv("PYTHONPATH", shell.env["PYTHONPATH"])
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    # A launcher's variables, which a local run must ignore.
    for name, value in {"RANK": "5", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    send, receive, seen = RankGroup.send, RankGroup.receive, {}

    def run(line, upon):
        def sending(group, task):
            if isinstance(task, MeasureRound):
                ranks = [psutil.Process(member.pulse(0).pid) for member in group._members]
                seen["stalls"] = upon(seen["bytes"], ranks)
            else:
                seen.update(bytes=task.item.case.params["bytes"], stalls=False)
            send(group, task)

        def receiving(group, task, timeout_s, *more):
            if not seen["stalls"]:
                return receive(group, task, timeout_s, *more)
            began = time.monotonic()
            outcome = receive(group, task, STALL_S)
            assert time.monotonic() - began < STALL_S + 10
            return outcome

        monkeypatch.setattr(RankGroup, "send", sending)
        monkeypatch.setattr(RankGroup, "receive", receiving)
        before = set(psutil.Process().children(recursive=True))
        status, _, err = Commands(capsys)(*f"{RUN} --rounds 1 {line}".split())
        assert status == 1, err
        assert all(map(is_gone, set(psutil.Process().children(recursive=True)) - before))
        assert not list(scratch.glob("flopwatt*"))
        return read_run(shell.folder / "run.json").results

    plugins.registered.cache_clear()
    yield run
    plugins.registered.cache_clear()


def test_each_fault_costs_one_case_and_names_its_rank(run_here):
    expected = {
        faults.SEGFAULTS: ("crashed", "rank 1 (cpu): the worker was ended by signal 11"),
        faults.RAISES: ("error", "rank 1 (cpu): OSError: the link is down"),
        faults.ONE_REFUSES: ("unsupported", "rank 1 (cpu): no such kernel"),
        faults.ALL_REFUSE: ("unsupported", "no such kernel"),
        faults.WRONG: ("wrong", "rank 1 (cpu): "),
        faults.SLEEPS: ("timeout", "no answer within 2 s: rank 1 (cpu) stalled"),
        faults.KEEPS_THE_LOCK: ("timeout", "no answer within 2 s: rank 1 (cpu) hung"),
        faults.HONEST: ("ok", ""),
    }
    line = f"--backend ranked -p ranks=2 -p bytes={','.join(map(str, expected))}"
    results = run_here(line, lambda size, _: expected[size][0] == "timeout")
    for result, (status, reason) in zip(results, expected.values(), strict=True):
        assert (result.status, (result.reason or "")[: len(reason)]) == (status, reason)
        assert [rank.device for rank in result.ranks] == ["cpu", "cpu"]
    assert results[-1].ran.threads == 1
    assert results[-1].latency_s.median == max(rank.latency_s for rank in results[-1].ranks)


def test_a_death_while_joining_is_named(run_here):
    (result,) = run_here(f"--backend ranked -p ranks={faults.DIES_JOINING} -p bytes=8", None)
    assert result.status == "crashed"
    assert result.reason == "while joining, rank 2 (cpu): the worker exited with status 3"


def test_gloo_listens_on_loopback_and_survives_a_frozen_and_a_killed_rank(run_here, monkeypatch):
    # The second try, which has its own test, would import PyTorch twice more.
    monkeypatch.setattr(RoundResults, "deserves_retry", lambda *_: False)
    frozen, killed, spared = 1024, 2048, 4096
    addresses = []

    def upon(size, ranks):
        for process in (psutil.Process(), *ranks):
            listening = [c for c in process.net_connections("inet") if c.status == "LISTEN"]
            addresses.extend(connection.laddr.ip for connection in listening)
        if size != spared:
            os.kill(ranks[size == killed].pid, signal.SIGKILL if size == killed else signal.SIGSTOP)
        return size == frozen

    results = run_here(f"--backend torch -p ranks=2 -p bytes={frozen},{killed},{spared}", upon)
    assert [result.status for result in results] == ["timeout", "crashed", "ok"]
    assert "rank 0 (cpu) had been stopped" in results[0].reason
    assert results[1].reason.startswith("rank 1 (cpu): the worker was ended by signal 9")
    assert addresses
    assert all(ipaddress.ip_address(address).is_loopback for address in addresses)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_rank_and_no_folder_and_resumes(shell, scratch, how):
    (shell.folder / "stall").touch()
    line = f"{RUN} --backend ranked --rounds 1 -p bytes={faults.HONEST},{faults.STALLS}"
    with shell.start(line) as parent:
        try:
            wait_until((shell.folder / "stalled").exists)
            family = psutil.Process(parent.pid).children(recursive=True)
            assert list(scratch.glob("flopwatt-ranks-*"))
            parent.send_signal(how)
            parent.communicate(timeout=60)
        finally:
            parent.kill()
    wait_until(lambda: all(map(is_gone, family)), seconds=10)
    assert not list(scratch.iterdir())
    (first,) = read_run(shell.folder / "run.json").results
    if how == signal.SIGKILL:
        (shell.folder / "stall").unlink()
        shell("run --resume run.json")
        kept, finished = read_run(shell.folder / "run.json").results
        assert (kept.ranks, kept.rounds, finished.status) == (first.ranks, first.rounds, "ok")
