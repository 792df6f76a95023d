"""Who joins, and what the leader says of tasks that fail it. Only the leader is real."""

import signal
from contextlib import closing
from pathlib import Path

import pytest

import flopwatt
from flopwatt.core.job import leader, roles
from flopwatt.core.job.address import address_of
from flopwatt.core.job.channel import Channel
from flopwatt.core.job.follower import FinishedFollower, Follower
from flopwatt.core.job.handshake import reach_leader
from flopwatt.core.job.launch import read_launch
from flopwatt.core.job.leader import Alone, Leader
from flopwatt.core.job.records import FromLeader, Hello, Refusal, RunEnd
from flopwatt.core.plan.records import ALL_RANKS, Case, CaseSet
from flopwatt.core.runner.request import Request
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Work
from flopwatt.schema.run import Selection
from support.jobs import spare_port, srun_variables, torchrun_variables

RANKS = {"gemm": None, "one": 1, "two": 2, "all": ALL_RANKS}


def expand(selection, timeout_s):
    if selection.params or selection.what not in RANKS:
        raise UserError("Bad input.", "Mend it.")
    facts = {"params": {}, "precision": "fp32", "fingerprint": "9b1c", "memory_bytes": 1}
    case = Case(id="a", workload="a", work=Work(), ranks=RANKS[selection.what], **facts)
    return CaseSet(suite="a", rounds=1, cases=(case,))


@pytest.fixture
def role(monkeypatch):
    """A leader's planning is only its wait for the others."""
    monkeypatch.setattr(roles, "expand_selection", expand)
    monkeypatch.setattr(Follower, "follow", lambda _: RunEnd())
    monkeypatch.setattr(leader, "make_plan", lambda _, placement, **__: placement.followers())

    def role(variables, what="all", params=None, **fields):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return roles.take_role(
            Request(selection=Selection(what=what, params=params or {}), **fields)
        )

    return role


@pytest.mark.parametrize("params", [{}, {"bad": (1,)}])
@pytest.mark.parametrize("what", [*RANKS, "unknown"])
def test_only_work_of_several_ranks_joins(role, what, params):
    found = [type(role(srun_variables(rank, "ab"), what, params)) for rank in range(2)]
    assert found == ([Leader, FinishedFollower] if what in ("two", "all") else [Alone, Alone])


def test_incomplete_variables_stop_only_a_run_that_would_join(role):
    broken = srun_variables(0, "ab") | {"SLURM_LOCALID": ""}
    assert type(role(broken, "gemm")) is Alone
    with pytest.raises(UserError, match="SLURM_LOCALID is unset"):
        role(broken)


@pytest.fixture
def exit_status():
    before = signal.getsignal(signal.SIGTERM)
    yield lambda variables, **end: FinishedFollower(
        read_launch(variables), RunEnd(**end)
    ).exit_status()
    signal.signal(signal.SIGTERM, before)


def test_the_signal_of_kill_on_bad_exit_leaves_srun_with_rank_0s_status(exit_status):
    """srun gives the highest status, and a task that SIGTERM ends has 143."""
    assert exit_status(srun_variables(1, "ab"), failed=True) == 0
    # Python's own handlers are gone while it exits, so only ignoring the signal holds.
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_IGN


@pytest.mark.parametrize(("failed", "statuses"), [(True, [0, 1, 0]), (False, [0, 0, 0])])
def test_a_failure_also_ends_the_torchrun_of_each_other_node(exit_status, failed, statuses):
    others = [torchrun_variables(rank, 4, per_node=2) for rank in (1, 2, 3)]
    assert [exit_status(each, failed=failed) for each in others] == statuses


def test_a_task_that_cannot_read_the_run_to_resume_says_so_itself(role):
    assert type(role(srun_variables(1, "ab"), resume=Path("absent.json"))) is Alone


def test_tasks_that_never_come_are_named_with_their_nodes(role):
    leading = role(srun_variables(0, "aabc") | spare_port(), timeout_s=0.05)
    with pytest.raises(UserError, match="Ranks 1, 2, 3 on a, b, c did not") as error, leading:
        leading.plan()
    assert error.value.status == 1


@pytest.mark.parametrize(
    ("version", "then", "message"),
    [
        ("0.0", None, "Rank 1 on b has flopwatt 0.0; rank 0 has"),
        (flopwatt.__version__, Refusal("No torch.", "Install it."), "Rank 1 on b: No torch."),
        (flopwatt.__version__, None, "Rank 1 on b gave no sign of life for 1 s"),
    ],
)
def test_a_task_that_cannot_take_part_is_named(role, version, then, message):
    port = spare_port()
    leading = role(srun_variables(0, "ab") | port, timeout_s=1.0)
    launch = read_launch(variables := srun_variables(1, "ab") | port)
    with leading:
        connection = reach_leader(launch, address_of(launch, variables), 10)
        with closing(Channel(connection, FromLeader, 600)) as channel:
            # As a frozen task, it sends no signs of life.
            channel._write = lambda line: line.strip() and connection.sendall(line)
            for record in filter(None, (Hello("b", version), then)):
                channel.send(record)
            with pytest.raises(UserError, match=message):
                leading.plan()
