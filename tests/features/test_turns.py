"""How `run` orders, freezes and replaces its workers, with stand-ins for their processes."""

import pytest
from msgspec.structs import replace

from flopwatt.backends.base import CPU, Device
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Case, Demand, Item, Target
from flopwatt.core.workers.worker import WorkerFailed
from flopwatt.features.run import apart
from flopwatt.features.run.forecast import estimated_seconds
from flopwatt.features.run.rounds import execute
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Round, Status, Work
from support.plans import plan_of
from support.records import run_of

GIB = 2**30
CRASH = WorkerFailed(Status.CRASHED, "it died")
KILL = WorkerFailed(Status.CRASHED, "signal 9", killed=True)
STARVATION = WorkerFailed(Status.OUT_OF_MEMORY, "killed", killed=True)


def item(backend, name="gemm", device=CPU, options=None, **fields):
    facts = {"params": {}, "precision": "fp32", "fingerprint": "9b1c", "memory_bytes": 1} | fields
    case = Case(id=name, workload=name, work=Work(), has_reference=False, **facts)
    return Item(case=case, target=Target(backend=backend, device=device), options=options or {})


class Host:
    """Starts the stand-ins, and fails any that is timed while another is awake."""

    def __init__(self):
        self.workers, self.tasks, self.progress, self.timed_s = [], [], [], []
        self.most_alive, self.memory, self.call_bytes, self.freezes = 0, 64 * GIB, 0, True
        # By backend. A fault is raised once, by the task of that name.
        self.faults, self.call_s = {}, {}

    def alive(self):
        return [worker for worker in self.workers if not worker.closed]

    def available(self):
        return self.memory - sum(self.call_bytes for worker in self.alive() if worker.holds)

    def start(self, *_):
        self.workers.append(StandIn(self))
        self.most_alive = max(self.most_alive, len(self.alive()))
        return self.workers[-1]

    def run(self, *items, rounds=1, results=()):
        run = replace(run_of(*results), complete=False)
        results = execute(plan_of(items, self.start, run=run, rounds=rounds), self.progress.append)
        assert not self.alive()
        return results.results


class StandIn:
    def __init__(self, host):
        self.host, self.waited_s, self.slices = host, 0.0, 0
        self.closed = self.frozen = self.holds = False

    def send(self, task):
        pass

    def receive(self, task, *_):
        host, name = self.host, type(task).__name__
        self.backend = task.item.target.backend if hasattr(task, "item") else self.backend
        host.tasks.append((self.backend, name))
        if fault := host.faults.pop((self.backend, name), None):
            self.close()
            raise fault
        if name == "LoadRuntime":
            return 0.0
        assert [worker for worker in host.alive() if not worker.frozen] == [self]
        self.holds, call_s = name != "FinishTurns", host.call_s.get(self.backend, 0.01)
        if name == "MeasureRound":
            host.timed_s.append(task.cpu_sample_s)
        if name == "TimeSlice":
            self.slices += 1
            return call_s * (4 if self.slices % 2 else 1)
        measured = None if name == "Prepare" else Round(count=5, median_s=call_s)
        return call_s if name == "BeginTurns" else Outcome(status=Status.OK, round=measured)

    def close(self):
        self.closed = True


class StandInFreezer:
    def __init__(self, worker):
        self.worker = worker

    def freeze(self):
        self.worker.frozen = self.worker.host.freezes
        return self.worker.frozen

    def thaw(self):
        self.worker.frozen = False

    close = thaw


@pytest.fixture
def host(monkeypatch):
    host = Host()
    monkeypatch.setattr("flopwatt.core.runner.case_worker.Freezer", StandInFreezer)
    monkeypatch.setattr("flopwatt.core.runner.turns.turns_seconds", lambda *_: 0)
    monkeypatch.setattr("flopwatt.core.runner.drivers.DeviceWatch.in_use", lambda *_: False)
    for module in ("stage", "in_turns", "forecast"):
        monkeypatch.setattr(f"flopwatt.features.run.{module}.available_memory", host.available)
    return host


def marks(results):
    return [[each.group or each.apart_reason for each in result.rounds] for result in results]


def test_rivals_take_turns_in_one_worker_for_each_target_and_round(host):
    results = host.run(*(item(b, name) for name in ("gemm", "conv") for b in "ab"), rounds=2)
    assert marks(results) == [[1, 3], [1, 3], [2, 4], [2, 4]]
    assert len(host.workers) == 4
    assert [each.turns_s for each in results[0].rounds] == pytest.approx([0.02, 0.02])
    turns = "".join(backend for backend, task in host.tasks if task == "TimeSlice")
    assert turns == "abba" * 4 + "baab" * 4
    last = host.progress[-1]
    assert (last.done, last.total, last.seconds_left) == (8, 8, 0)


def test_kernels_join_in_and_cold_caches_and_accelerators_do_not(host):
    results = host.run(
        item("a"),
        item("a", options={"kernel": "mine"}),
        item("a", options={"cache": "cold"}),
        item("a", device=Device(slot="cuda:0")),
    )
    assert marks(results) == [[1], [1], [None], [None]]
    assert (len(host.workers), host.most_alive) == (3, 2)


def test_large_cases_that_know_their_demand_take_turns_if_they_fit(host):
    def models(host_bytes):
        demand = Demand(host_bytes=host_bytes, device_bytes=0, converting_bytes=0)
        return [replace(item(backend, "lm", memory_bytes=GIB), demand=demand) for backend in "ab"]

    assert marks(host.run(*models(GIB))) == [[1]] * 2
    assert marks(host.run(*models(2**20 * GIB))) == [[apart.SHORT_OF_MEMORY]] * 2


def test_a_large_case_is_measured_apart_in_the_same_workers(host):
    large = [item(backend, "copy", memory_bytes=GIB) for backend in "ab"]
    assert marks(host.run(*large, item("a"), item("b"))) == [[apart.LARGE]] * 2 + [[1]] * 2
    assert len(host.workers) == 2
    host.run(large[0])
    assert host.timed_s == [0.25, 0.25, 0.5]


def test_with_little_memory_there_is_one_worker_at_a_time(host):
    host.memory = GIB // 2
    results = host.run(*(item(b, name) for name in ("gemm", "conv") for b in "ab"))
    assert marks(results) == [[apart.SHORT_OF_MEMORY]] * 4
    assert (len(host.workers), host.most_alive) == (2, 1)


def test_own_code_that_proves_too_large_is_not_prepared_twice_at_once(host):
    host.memory, host.call_bytes = 16 * GIB, 10 * GIB
    results = host.run(*(item(backend, own_code=True) for backend in "ab"), rounds=2)
    assert marks(results) == [[apart.SHORT_OF_MEMORY] * 2] * 2
    assert [task for _, task in host.tasks].count("Prepare") == 1 + 4


def test_without_freezing_turns_are_tried_once(host):
    host.freezes = False
    results = host.run(*(item(b, name) for name in ("gemm", "conv") for b in "ab"), rounds=2)
    assert marks(results) == [[apart.NO_FREEZING] * 2] * 4
    assert len(host.workers) == 2 + 4


def test_an_exclusive_device_is_never_held_beside_another(host):
    results = host.run(item("a", device=Device(slot="cpu", exclusive=True)), item("b"))
    assert (marks(results), host.most_alive) == ([[apart.EXCLUSIVE]] * 2, 1)


def test_a_long_call_leaves_the_others_their_turns(host):
    host.call_s["c"] = 2.0
    assert marks(host.run(*map(item, "abc"))) == [[1], [1], [apart.LONG_CALL]]
    assert ("c", "TimeSlice") not in host.tasks


@pytest.mark.parametrize(
    "task", ["LoadRuntime", "Prepare", "BeginTurns", "TimeSlice", "FinishTurns"]
)
def test_a_crash_costs_one_result(host, task):
    host.faults["b", task] = CRASH
    results = host.run(*(item(b, name) for name in ("gemm", "conv") for b in "abc"))
    assert [r.status for r in results] == ["ok", "crashed", "ok", "ok", "ok", "ok"]
    assert marks(results) == [[1], [], [1], [2], [2], [2]]


def test_a_result_whose_only_rival_failed_needs_no_reason(host):
    host.faults["b", "TimeSlice"] = CRASH
    assert marks(host.run(item("a"), item("b"), rounds=2)) == [[None, None], []]


def test_a_killed_workers_rivals_go_again_with_it(host):
    host.faults["b", "TimeSlice"] = KILL
    results = host.run(*map(item, "abc"))
    assert marks(results) == [[2]] * 3
    assert [Caution.RETRIED in result.warnings for result in results] == [False, True, False]


def test_a_worker_that_starves_beside_its_rivals_is_given_the_machine(host):
    host.faults["c", "Prepare"] = STARVATION
    results = host.run(*map(item, "abc"), rounds=2)
    assert marks(results) == [[1, 2], [1, 2], [apart.SHORT_OF_MEMORY] * 2]


@pytest.mark.parametrize("status", [Status.ERROR, Status.TIMEOUT])
def test_own_code_that_cannot_be_set_up_beside_a_rival_is_measured_alone(host, status):
    host.faults["c", "Prepare"] = WorkerFailed(status, "the port is taken")
    results = host.run(*(item(backend, own_code=True) for backend in "abc"), rounds=2)
    assert marks(results) == [[1, 2], [1, 2], [apart.CLASH] * 2]


def test_own_code_that_fails_with_no_rival_set_up_is_not_tried_again(host):
    host.faults["a", "Prepare"] = WorkerFailed(Status.ERROR, "a typo")
    results = host.run(*(item(backend, own_code=True) for backend in "abc"))
    assert [result.status for result in results] == ["error", "ok", "ok"]


def test_a_resumed_run_numbers_its_groups_on(host):
    items = [*map(item, "abc")]
    first, second, third = host.run(*items, rounds=2)
    # As a run that measured one target after another would have stopped.
    earlier = [first, second, replace(third, rounds=third.rounds[:1])]
    results = host.run(*items, rounds=3, results=earlier)
    assert marks(results) == [[1, 2, 3], [1, 2, 3], [1, apart.NO_RIVAL, 3]]


def test_the_estimate_allows_for_turns(host):
    plan = plan_of([*map(item, "abcde")])
    in_turns = estimated_seconds(plan)
    host.memory = 0
    assert estimated_seconds(plan) - in_turns == pytest.approx(5 * (0.25 + 0.125))
