"""How `run` starts groups, merges their answers and assigns blame, with no process."""

import threading

import pytest
from msgspec.structs import replace

from flopwatt.analysis.undecided import undecided
from flopwatt.backends.base import CPU, Device
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.sustain import Window
from flopwatt.core.plan.groups import group_of
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.core.ranks import blame
from flopwatt.core.ranks.member import Gathering, Join, Measure, Pulse, State
from flopwatt.core.ranks.merging import merged
from flopwatt.core.runner.runner import Runner
from flopwatt.features.run import apart
from flopwatt.features.run.extra_rounds import budget_left
from flopwatt.features.run.rounds import execute
from flopwatt.schema.cautions import Caution
from flopwatt.schema.power import Energy, Scope
from flopwatt.schema.result import Memory, Ran, Rank, Round, Status, Work
from flopwatt.schema.run import Settings
from support.plans import plan_of
from support.records import run_of

OK = Outcome(status=Status.OK)
RESET = Outcome(status=Status.ERROR, reason="connection reset")
KILL = Outcome(status=Status.CRASHED, reason="signal 9", killed=True)
ABORT = Outcome(status=Status.CRASHED, reason="signal 6")
RANKS = [Rank(node=f"n{number // 2}", device=f"cuda:{number % 2}") for number in range(3)]
SILENT, STOPPED = Pulse(State.SILENT), Pulse(State.STOPPED)


def item(name, ranks=2, backend="a", members=None):
    facts = {"params": {}, "precision": "fp32", "fingerprint": "9b1c", "memory_bytes": 1}
    case = Case(id=name, workload=name, work=Work(), has_reference=False, ranks=ranks, **facts)
    device = group_of(members or [CPU] * ranks)
    return Item(case=case, target=Target(backend=backend, device=device))


class StandIn:
    """Rank n's median is n + 1 seconds in the first round, and twice that in the second."""

    def __init__(self, host, device):
        self.host, self.rank, self.ended = host, Rank(device=device.slot), threading.Event()

    def perform(self, step):
        if isinstance(step, Join):
            self.number, self.round = step.peers.rank, len(self.host.groups)
            if self.round in self.host.unjoined:
                return RESET
        if not isinstance(step, Measure):
            return OK
        self.host.fellows[self.number] = step.task.fellows
        if self.host.kills and self.number == 0:
            self.host.kills -= 1
            return KILL
        return replace(OK, round=Round(count=5, median_s=(self.number + 1.0) * self.round))

    def pulse(self, wait_s):
        return Pulse(State.RESPONDING, pid=100 + self.number)

    def close(self):
        self.ended.set()


class Host:
    def __init__(self):
        self.groups, self.fellows, self.kills = [], {}, 0
        # The groups that fail to join, counted from 1.
        self.unjoined = ()

    def gather(self, item):
        assert self.idle
        self.groups.append([StandIn(self, device) for device in item.target.device.members])
        return Gathering(members=self.groups[-1], address="")

    @property
    def idle(self):
        return all(member.ended.is_set() for group in self.groups for member in group)

    def run(self, *items, **fields):
        run = execute(plan_of(items, run=replace(run_of(), complete=False), timeout_s=60, **fields))
        assert self.idle
        return run.results


@pytest.fixture
def host(monkeypatch):
    host = Host()
    monkeypatch.setattr(Runner, "gather", host.gather)
    return host


def test_each_group_starts_once_a_round_and_alone(host):
    host.run(*(item(f"{name}{ranks}", ranks) for name in "xy" for ranks in (2, 3)), rounds=2)
    assert [len(group) for group in host.groups] == [2, 3, 3, 2]
    assert host.fellows[2] == (100, 101)


def test_each_rank_keeps_its_latency_over_the_rounds(host):
    cards = [Device(slot="cuda:0"), Device(slot="cuda:3")]
    (result,) = host.run(item("x", members=cards), rounds=2)
    assert [each.rank_medians_s for each in result.rounds] == [(1, 2), (2, 4)]
    assert [(r.device, r.latency_s) for r in result.ranks] == [("cuda:0", 1.5), ("cuda:3", 3)]


def test_a_skipped_result_has_its_ranks(host):
    (result,) = host.run(replace(item("x"), skip="too few"))
    assert (result.ranks, host.groups) == ((Rank(device="cpu"),) * 2, [])


def test_a_killed_rank_is_retried_once_in_a_new_group(host):
    host.kills = 1
    (result,) = host.run(item("x"))
    assert (result.status, result.warnings, len(host.groups)) == ("ok", (Caution.RETRIED,), 2)


def test_a_group_that_twice_in_a_row_cannot_join_is_not_started_again(host):
    host.unjoined = (1, 2)
    *pairs, three = host.run(*(item(name) for name in "wxyz"), item("other", 3))
    reason = "while joining, on every rank: connection reset"
    assert [r.reason for r in pairs] == [reason] * 2 + [f"as for an earlier case, {reason}"] * 2
    assert (three.status, [len(group) for group in host.groups]) == ("ok", [2, 2, 3])


def test_a_group_that_has_joined_since_is_tried_again(host):
    host.unjoined, host.kills = (1, 3), 1
    results = host.run(*(item(name) for name in "xyz"))
    assert [result.status for result in results] == ["error", "error", "ok"]


def test_groups_take_no_turns_and_no_extra_rounds(host):
    items = [item("x", backend=backend) for backend in "ab"]
    results = host.run(*items)
    assert [result.rounds[0].apart_reason for result in results] == [apart.RANKS] * 2
    assert not undecided(run_of(*results))
    assert undecided(run_of(*(replace(result, ranks=()) for result in results)))
    run = replace(run_of(settings=Settings(budget_s=60)), complete=False)
    assert budget_left(plan_of(items, run=run)) == 0


def measured(median_s, calls_per_s, number, **fields):
    own = Round(
        count=5,
        median_s=median_s,
        p99_s=2 * median_s,
        calls_per_s=calls_per_s,
        prepare_s=number,
        memory=Memory(host_bytes=100 - number),
        **fields,
    )
    return Outcome(
        status=Status.OK,
        ran=Ran(device=RANKS[number].device, link="NVLink"),
        relative_error=number * 1e-7,
        round=own,
        window=Window(calls_per_s, 0, 1),
        warnings=("all", f"own {number}"),
        energy_origin=RANKS[number].device,
    )


def test_the_group_is_as_bad_as_its_worst_rank_in_each_respect():
    outcomes = [measured(3.0, 9, 0), measured(1.0, 7, 1), measured(2.0, 8, 2)]
    whole = merged(outcomes, RANKS, "cuda:0-1")
    own = whole.round
    assert (own.median_s, own.p99_s, own.rank_medians_s) == (3, 6, (3, 1, 2))
    assert (own.calls_per_s, whole.window.calls) == (7, 7)
    assert (own.prepare_s, own.memory.host_bytes, whole.relative_error) == (2, 100, 2e-7)
    assert (whole.ran.device, whole.ran.link, own.energy) == ("cuda:0-1", "NVLink", None)
    assert whole.warnings == ("all", "own 0", "own 1", "own 2")


def test_the_energy_of_ranks_that_meter_themselves_is_summed():
    energy = Energy(source="s", sensor="nvml", scope=Scope.DEVICE, joules_per_call=2.0, watts=9.0)
    outcomes = [measured(1.0, 1, number, energy=energy) for number in range(3)]
    assert merged(outcomes, RANKS, "cuda:0-1").round.energy.joules_per_call == 6


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        ({0: RESET, 1: ABORT, 2: KILL}, "rank 2 (cuda:0 on n1): signal 9"),
        ({0: RESET, 1: ABORT}, "rank 1 (cuda:1 on n0): signal 6"),
        ({2: OK, 1: RESET}, "rank 1 (cuda:1 on n0): connection reset"),
        ({1: RESET, 0: RESET}, "rank 1 (cuda:1 on n0), and rank 0 (cuda:0 on n0) too: connection"),
        (dict.fromkeys(range(3), RESET), "on every rank: connection reset"),
    ],
)
def test_a_death_is_blamed_before_the_errors_that_it_causes(answers, reason):
    assert blame.failure(answers, RANKS).reason.startswith(reason)


def at(progress):
    return Pulse(State.RESPONDING, progress)


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ([at(5), STOPPED, SILENT], None, "rank 1 (cuda:1 on n0) had been stopped"),
        ([at(5), at(4), SILENT], None, "rank 2 (cuda:0 on n1) hung"),
        ([at(4), at(9), at(5)], None, "rank 0 (cuda:0 on n0) stalled"),
        ([at(None)], None, "rank 0 (cuda:0 on n0) did not finish"),
        ([at(4), at(5), at(5)], [at(8), at(9), at(9)], "the ranks were still at work"),
        ([at(5)] * 3, [at(5), at(5), SILENT], "no rank was behind"),
        ([at(None)] * 3, None, "no rank was behind"),
        ([SILENT] * 3, None, "no rank responded"),
    ],
)
def test_a_stall_is_blamed_on_a_rank_only_with_evidence(before, after, cause):
    outcome = blame.stall(dict(enumerate(before)), dict(enumerate(after or before)), RANKS, 30)
    assert outcome.status == Status.TIMEOUT
    assert outcome.reason.startswith(f"no answer within 30 s: {cause}")
