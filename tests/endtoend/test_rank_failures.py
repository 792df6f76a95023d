"""A rank that dies or stalls costs one case, is named, and leaves nothing behind.

These ranks need no runtime. test_gloo.py freezes and kills real ones.
"""

import signal

import psutil
import pytest

from flopwatt import read_run
from support import faulty_ranks as faults
from support.shell import is_gone, wait_until
from support.watched_ranks import run_watched, suite_of

pytestmark = pytest.mark.brief

RUN = "run all_reduce --device cpu --threads 2 -o run.json"


@pytest.fixture
def scratch(shell, tmp_path_factory):
    """The temporary folder of the runs, with a name short enough for a socket."""
    shell.register("backends", ranked="support.faulty_ranks:backend")
    shell.env["TMPDIR"] = str(folder := tmp_path_factory.mktemp("t"))
    return folder


def test_each_fault_costs_one_case_and_names_its_rank(shell, scratch):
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
    cases = [*((size, 2) for size in expected), (faults.HONEST, faults.DIES_JOINING)]
    suite = suite_of(("all_reduce", *case, "fp32") for case in cases)
    options = "--backend ranked --threads 2"
    run = run_watched(
        shell, scratch, suite, options, lambda size, _: expected[size][0] == "timeout"
    )
    *results, unjoined = run.results
    assert unjoined.status == "crashed"
    assert unjoined.reason == "while joining, rank 2 (cpu): the worker exited with status 3"
    for result, (status, reason) in zip(results, expected.values(), strict=True):
        assert (result.status, (result.reason or "")[: len(reason)]) == (status, reason)
        assert [rank.device for rank in result.ranks] == ["cpu", "cpu"]
    assert results[-1].ran.threads == 1
    assert results[-1].latency_s.median == max(rank.latency_s for rank in results[-1].ranks)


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
