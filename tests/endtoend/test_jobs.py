"""Jobs of plain processes with a launcher's variables, on a backend that needs no runtime."""

import psutil
import pytest

from flopwatt import read_run
from support import faulty_ranks as faults
from support.jobs import ends, job
from support.shell import is_gone, wait_until

pytestmark = pytest.mark.brief

RUN = "run all_reduce --backend ranked --rounds 1 -o run.json"
QUIET = (0, "")
MIXED = """\
rounds = 1
precision = "fp32"
case = [{ workload = "all_reduce" }, { workload = "gemm", params = { m = 8, n = 8, k = 8 } }]
"""


@pytest.fixture(autouse=True)
def _backend(shell):
    shell.register("backends", ranked="support.faulty_ranks:backend")


def results(shell):
    return read_run(shell.folder / "run.json").results


def stalled(shell, tasks):
    """Every process under the tasks, once the last rank has stopped in its second case."""
    wait_until((shell.folder / "stalled").exists)
    return [child for t in tasks for child in psutil.Process(t.pid).children(recursive=True)]


def test_a_dead_worker_costs_one_case_and_a_dead_task_those_that_need_it(shell):
    (shell.folder / "stall").touch()
    shell.register("sensors", steady="support.planted_sensors:steady")
    shell.env["PLANTED_FAULT"] = "never"
    sizes = faults.SEGFAULTS, faults.HONEST, faults.STALLS, 1024
    with job(shell, "ab", f"{RUN} -p bytes={','.join(map(str, sizes))}") as tasks:
        family = stalled(shell, tasks)
        tasks[1].kill()
        assert ends(tasks)[0][0] == 1
    wait_until(lambda: all(map(is_gone, family)), seconds=10)
    dead, measured, *lost = results(shell)
    assert dead.reason.startswith("rank 1 (cpu on b): the worker was ended by signal 11")
    assert (measured.options, [r.node for r in measured.ranks]) == ({"nodes": "2"}, ["a", "b"])
    # Each node's sensor reads 30 W.
    assert measured.energy.watts == pytest.approx(60)
    reasons = [each.reason.removeprefix("while joining, ") for each in lost]
    assert reasons == ["rank 1 (cpu on b): its task has ended"] * 2


def test_sigterm_saves_a_run_to_resume_and_a_dead_leader_ends_the_rest(shell):
    (shell.folder / "stall").touch()
    with job(shell, "ab", f"{RUN} --no-energy -p bytes={faults.HONEST},{faults.STALLS}") as tasks:
        family = stalled(shell, tasks)
        for task in reversed(tasks):
            task.terminate()
        (status, printed), follower = ends(tasks)
    assert (status, follower) == (130, QUIET)
    assert "with the same srun options: flopwatt run --resume run.json" in printed
    assert all(map(is_gone, family))
    (first,) = results(shell)
    assert first.ok

    (shell.folder / "stalled").unlink()
    with job(shell, "ab", "run --resume run.json") as tasks:
        family = stalled(shell, tasks)
        tasks[0].kill()
        _, (status, printed) = ends(tasks)
    assert status == 1
    assert "Rank 1 on b stops, since rank 0 has ended" in printed
    wait_until(lambda: all(map(is_gone, family)), seconds=10)
    assert results(shell) == (first,)


def test_each_task_measures_for_itself_if_no_case_of_several_ranks_is_left(shell):
    (shell.folder / "mixed.toml").write_text(MIXED)
    with job(shell, "ab", "run mixed.toml --backend numpy,ranked --no-energy -k gemm") as tasks:
        assert [status for status, _ in ends(tasks)] == [0, 0]
    runs = map(read_run, (shell.folder / "results").iterdir())
    assert [[r.workload for r in run.results if r.ok] for run in runs] == [["gemm"]] * 2


def test_bad_input_is_told_once(shell):
    with job(shell, "ab", f"{RUN} -p bytes=many") as tasks:
        (status, printed), follower = ends(tasks)
    assert (status, printed.count("Error"), follower) == (2, 1, QUIET)
    assert "many" in printed
