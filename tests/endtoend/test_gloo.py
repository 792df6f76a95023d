"""Real gloo ranks, through the command. One run serves all, since each rank imports torch."""

import ipaddress
import signal
from unittest.mock import patch

import psutil
import pytest

from flopwatt.analysis.scaling import scalings
from flopwatt.core.runner.results import RoundResults
from flopwatt.forms.collective.operations import OPERATIONS
from support.shell import Shell
from support.watched_ranks import run_watched, suite_of

# 3 ranks do not divide it. The planted backend's faults are at 120 bytes.
HONEST = 40_000
FROZEN, KILLED = 1024, 2048
# Each failure ends its group. The case after it shows that a new one starts.
CASES = [
    *((operation, HONEST, [2, 3], "fp32") for operation in OPERATIONS),
    ("all_reduce", FROZEN, 2, "fp32"),
    ("all_reduce", HONEST, 2, "fp16"),
    ("all_reduce", KILLED, 2, "fp32"),
    ("all_reduce", HONEST, 2, "bf16"),
    ("all_reduce", HONEST, 2, "fp64"),
    ("all_reduce", 120, 3, "fp32"),
    ("all_to_all", 120, 2, "fp32"),
]
TRAINING = """
[[case]]
workload = "linear"
params = { m = 4, n = 32, k = 32, step = "train", ranks = [1, 2] }
"""


@pytest.fixture(scope="module")
def listened_on():
    return set()


@pytest.fixture(scope="module")
def run(tmp_path_factory, listened_on):
    def upon(size, ranks):
        for process in (psutil.Process(), *ranks):
            sockets = process.net_connections("inet")
            listened_on.update(each.laddr.ip for each in sockets if each.status == "LISTEN")
        if size == FROZEN:
            ranks[0].send_signal(signal.SIGSTOP)
        if size == KILLED:
            ranks[1].kill()
        return size == FROZEN

    shell = Shell(tmp_path_factory.mktemp("gloo"))
    shell.register("backends", planted="support.planted_gloo:backend")
    scratch, suite = tmp_path_factory.mktemp("t"), TRAINING + suite_of(CASES)
    # The second try, which has its own test, would import PyTorch twice more.
    with patch.object(RoundResults, "deserves_retry", return_value=False):
        return run_watched(shell, scratch, suite, "--backend planted", upon)


@pytest.fixture
def results(run):
    return {result.case: result for result in run.results}


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_collective_passes(results, operation, ranks):
    result = results[f"{operation}(bytes={HONEST},ranks={ranks})/fp32"]
    assert (result.status, result.reason) == ("ok", None)
    assert (result.ran.device, result.ran.link) == ("cpu", "loopback TCP")
    assert result.ran.library.startswith("gloo (torch 2.")
    assert len(result.ranks) == ranks
    assert result.latency_s.median == max(rank.latency_s for rank in result.ranks)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "fp64"])
def test_the_precision_is_the_type_of_the_elements(results, precision):
    result = results[f"all_reduce(bytes={HONEST},ranks=2)/{precision}"]
    assert (result.status, result.ran.precision) == ("ok", precision)


def test_a_wrong_sum_on_one_rank_is_wrong_and_names_only_that_rank(results):
    result = results["all_reduce(bytes=120,ranks=3)/fp32"]
    assert (result.status, result.latency_s) == ("wrong", None)
    assert "rank 1" in result.reason and "30 of 30 elements" in result.reason
    assert "rank 0" not in result.reason and "rank 2" not in result.reason


def test_an_output_that_only_the_first_call_wrote_is_wrong(results):
    result = results["all_to_all(bytes=120,ranks=2)/fp32"]
    assert result.status == "wrong"
    assert "rank 1" in result.reason and "after repeated calls" in result.reason


def test_a_frozen_and_a_killed_rank_each_cost_one_case(results):
    frozen, killed = (results[f"all_reduce(bytes={n},ranks=2)/fp32"] for n in (FROZEN, KILLED))
    assert (frozen.status, killed.status) == ("timeout", "crashed")
    assert "rank 0 (cpu) had been stopped" in frozen.reason
    assert killed.reason.startswith("rank 1 (cpu): the worker was ended by signal 9")
    assert sum(not result.ok for result in results.values()) == 4


def test_ranks_listen_on_loopback_only(run, listened_on):
    assert listened_on
    assert all(ipaddress.ip_address(address).is_loopback for address in listened_on)


def test_training_on_two_ranks_is_held_against_one(run, results):
    one, two = (results[f"linear(m=4,n=32,k=32,step=train{r})/fp32"] for r in ("", ",ranks=2"))
    assert (one.status, two.status, two.ran.link) == ("ok", "ok", "loopback TCP")
    cores = run.settings.rank_cores
    assert one.ran.threads == two.ran.threads == run.settings.threads == max(1, cores // 2)
    [answer] = scalings(run, lambda _: ())
    [step] = answer.steps
    rates = two.throughput.items_per_s / one.throughput.items_per_s
    assert step.reason if cores == 1 else step.speedup.ratio == pytest.approx(rates)
