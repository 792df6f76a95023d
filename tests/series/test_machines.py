"""Which runs are of one machine, and which results stand for a series now."""

from datetime import UTC, datetime, timedelta

import pytest

from flopwatt.schema.power import Source
from flopwatt.schema.run import Git, Machine
from flopwatt.series.current import current
from flopwatt.series.entries import entries
from flopwatt.series.machines import Machines
from flopwatt.series.revisions import on_main_branch
from support.records import bare, run_of, timed

RAPL = Source(name="r", sensor="rapl", scope="package", covers="CPU", counter=True, period_s=1)


def made(host, hours, commit=None, branch="main", result=None, **fields):
    return run_of(
        result or timed(),
        id=f"{host}-{hours}",
        started=datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=hours),
        machine=Machine(host=host, hardware="epyc"),
        git=Git(commit=commit, branch=branch) if commit else None,
        **fields,
    )


@pytest.mark.parametrize(
    ("runs", "machines"),
    [
        ([made("a", 0), made("b", 24)], 2),
        ([made(f"node{n}", n / 60) for n in range(8)], 8),
        ([made(f"runner{n}", 24 * n) for n in range(8)], 1),
        ([made("a", 0, "c1"), made("b", 1, "c2")], 1),
        ([made("a", 0, "c1", sources=(RAPL,)), made("b", 1, "c2")], 2),
        ([made(host, 24 * n, f"c{n}") for n in range(8) for host in "ab"], 2),
        ([made("ab"[n % 2], 24 * n, f"c{n}") for n in range(8)], 2),
        ([made(f"r{n}", 24 * n, f"c{n}") for n in range(8)] + [made("again", 1, "c0")], 1),
        ([made(f"r{n}", 24 * n, tags={"node": f"n{n}"}) for n in range(4)], 4),
    ],
)
def test_hosts_are_one_machine_only_where_their_names_follow_one_another(runs, machines):
    found = Machines(runs)
    assert len(set(map(found.name, runs))) == machines
    assert bool(found.notes()) == (machines == 1)


def test_only_results_of_the_newest_commit_are_merged():
    runs = [made("a", 0, "old"), made("a", 1, "new"), made("a", 2, "new")]
    (state,) = current(entries(runs), Machines(runs))
    assert [entry.run for entry in state.repeats] == runs[1:]
    assert state.superseded == 1


def test_a_failure_is_the_current_state():
    runs = [made("a", 0), made("a", 1, result=bare(status="wrong"))]
    (state,) = current(entries(runs), Machines(runs))
    assert (state.latest.result.status, state.repeats, state.superseded) == ("wrong", [], 1)


def test_pull_requests_are_left_out_of_the_main_branch_with_a_note():
    main, outside = made("a", 0, "c0"), made("a", 9)
    pulls = [made("a", n, f"c{n}", "fix") for n in (1, 2)] + [made("a", 3, "c3", None)]
    kept, (note,) = on_main_branch([main, *pulls, outside])
    assert kept == [main, outside]
    assert note.startswith(
        "Left out 3 of 5 runs, which are not of the main branch (fix, no branch)"
    )
