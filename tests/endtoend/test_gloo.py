"""Real gloo ranks, through the command. One run serves all, since each rank imports torch."""

import pytest

from flopwatt import read_run
from flopwatt.analysis.scaling import scalings
from flopwatt.forms.collective.operations import OPERATIONS
from support.brief import shorten_timings
from support.shell import Shell

# 3 ranks do not divide it. The planted backend's faults are at 120 bytes.
HONEST = 40_000
CASES = [
    *((operation, HONEST, [2, 3], "fp32") for operation in OPERATIONS),
    *(("all_reduce", HONEST, 2, precision) for precision in ("fp16", "bf16", "fp64")),
    # Each failure ends its group, so these come last.
    ("all_reduce", 120, 3, "fp32"),
    ("all_to_all", 120, 2, "fp32"),
]
TRAINING = """
[[case]]
workload = "linear"
params = { m = 4, n = 32, k = 32, step = "train", ranks = [1, 2] }
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gloo")
    entry = '[[case]]\nworkload = "{}"\nparams = {{ bytes = {}, ranks = {} }}\nprecision = "{}"\n'
    (folder / "suite.toml").write_text(TRAINING + "".join(entry.format(*case) for case in CASES))
    with pytest.MonkeyPatch.context() as patch:
        shorten_timings(patch)
        shell = Shell(folder)
    shell.register("backends", planted="support.planted_gloo:backend")
    # A local run must not follow it.
    shell.env["GLOO_SOCKET_IFNAME"] = "absent0"
    shell("run suite.toml --backend planted --rounds 1 --no-energy -o run.json", status=1)
    return read_run(folder / "run.json")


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


def test_training_on_two_ranks_is_held_against_one(run, results):
    one, two = (results[f"linear(m=4,n=32,k=32,step=train{r})/fp32"] for r in ("", ",ranks=2"))
    assert (one.status, two.status, two.ran.link) == ("ok", "ok", "loopback TCP")
    cores = run.settings.rank_cores
    assert one.ran.threads == two.ran.threads == run.settings.threads == max(1, cores // 2)
    [answer] = scalings(run, lambda _: ())
    [step] = answer.steps
    rates = two.throughput.items_per_s / one.throughput.items_per_s
    assert step.reason if cores == 1 else step.speedup.ratio == pytest.approx(rates)
