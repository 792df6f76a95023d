"""JAX's real host devices, and two real JAX processes, through the command."""

import pytest

from flopwatt import read_run
from flopwatt.forms.collective.operations import OPERATIONS
from support.brief import shorten_timings
from support.shell import Shell
from support.watched_ranks import suite_of

# 3 ranks do not divide it. The planted backend's fault is at 120 bytes.
HONEST = 40_000
SUITES = {
    "host": [*((op, HONEST, n) for n in (2, 3) for op in OPERATIONS), ("all_reduce", 120, 3)],
    "processes": [("reduce_scatter", HONEST, 2)],
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jax")
    with pytest.MonkeyPatch.context() as patch:
        shorten_timings(patch)
        shell = Shell(folder)
    shell.register(
        "backends",
        host="support.planted_jax:host_devices",
        processes="support.planted_jax:processes",
    )
    # Neither the user's own count of host devices nor a launcher's variables may decide anything.
    shell.env["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    shell.env["JAX_COORDINATOR_BIND_ADDRESS"] = "127.0.0.1:absent"
    found = {}
    for name, suite in SUITES.items():
        (folder / f"{name}.toml").write_text(suite_of((*case, "fp32") for case in suite))
        line = f"run {name}.toml --backend {name} --rounds 1 --threads 1 --no-energy -o {name}.json"
        shell(line, status=int(name == "host"))
        found |= {(name, r.case): r for r in read_run(folder / f"{name}.json").results}
    return found


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_collective_passes(results, operation, ranks):
    result = results["host", f"{operation}(bytes={HONEST},ranks={ranks})/fp32"]
    assert (result.status, result.reason) == ("ok", None)
    assert (result.ran.device, result.ran.link, len(result.ranks)) == ("cpu", "none", ranks)
    assert result.ran.library.startswith("XLA (jaxlib ")
    by_sends = operation in ("broadcast", "send_recv")
    assert result.ran.kernels == (
        "collective-permute" if by_sends else operation.replace("_", "-"),
    )
    substituted = any(warning.startswith("other-collective:") for warning in result.warnings)
    assert substituted == (operation == "broadcast")


def test_a_wrong_sum_on_one_rank_is_wrong_and_names_it(results):
    result = results["host", "all_reduce(bytes=120,ranks=3)/fp32"]
    assert (result.status, result.latency_s) == ("wrong", None)
    assert result.reason.startswith("rank 1 has 30 of 30 elements wrong")


def test_two_processes_exchange_over_loopback(results):
    result = results["processes", f"reduce_scatter(bytes={HONEST},ranks=2)/fp32"]
    assert (result.status, result.reason) == ("ok", None)
    assert (result.ran.library.split()[0], result.ran.link) == ("gloo", "loopback TCP")
    assert result.latency_s.median == max(rank.latency_s for rank in result.ranks)
