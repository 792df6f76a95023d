"""Trials in real workers."""

import os
import shlex
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from flopwatt.backends.numpy import backend
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.power.coverage import coverage_of
from flopwatt.core.power.polling import Polling
from flopwatt.core.runner.runner import Runner
from flopwatt.core.workers.worker import HERE
from flopwatt.features.tune.machine.cores import core_sets
from flopwatt.features.tune.machine.trials import MachineTrials
from flopwatt.features.tune.search.goal import Goal
from flopwatt.schema.cautions import Caution
from flopwatt.schema.run import Selection
from flopwatt.schema.tune import Objective, Setting
from support import sleepy
from support.plans import plan_of
from support.shell import Shell
from support.sleepy import CALL_S, OTHER, PLAIN

THROUGHPUT = Goal(Objective.THROUGHPUT)
(CPU,) = backend.devices()
two_cores = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores to pin"
)


@pytest.fixture(autouse=True)
def planted(tmp_path, monkeypatch):
    shell = Shell(tmp_path)
    shell.register("backends", sleepy="support.sleepy:backend")
    monkeypatch.setenv("PYTHONPATH", shell.env["PYTHONPATH"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("flopwatt.core.runner.turns.turns_seconds", lambda *_: 0.0)


def point(m, *, batch=1, instances=1, device=CPU):
    params = {"m": (m,), "n": (4,), "k": (4,), "batch": (batch,)}
    (case,) = expand(Selection(what="gemm", params=params, precisions=("fp32",))).cases
    where = {"backend": "sleepy", "device": device.slot, "precision": "fp32", "threads": 1}
    setting = Setting(**where, batch=batch, instances=instances, case=case.id)
    return setting, Item(case=case, target=Target(backend="sleepy", device=device))


@contextmanager
def machine(*points, goal=THROUGHPUT, **fields):
    items, log = dict(points), {}
    plan = plan_of(items.values(), HERE.start, timeout_s=60, **fields)
    with Runner(plan, lambda: [each.result() for each in log.values()]) as runner:
        yield MachineTrials(plan, runner, items, goal, log), log, *items


def take(trials, *settings, fresh=False, seconds=120):
    return trials.take(settings, fresh=fresh, until_s=trials.now() + seconds)


def pids(m):
    return [pid for each, pid, _ in sleepy.preparations() if each == m]


def test_settings_share_a_worker_until_they_are_finalists():
    goal = Goal(Objective.THROUGHPUT, p99_s=1.0)
    with machine(point(PLAIN), point(PLAIN, batch=4), goal=goal) as (trials, log, one, four):
        unprepared_s = trials.cost_s([one, four], fresh=False)
        take(trials, four, one)
        assert list(log) == [one, four]
        figures = take(trials, one, four)
        first, second = pids(PLAIN)
        assert first == second and psutil.Process(first).status() == psutil.STATUS_STOPPED
        assert trials.cost_s([one, four], fresh=False) < unprepared_s - 2
        assert figures[four].latency_s >= CALL_S
        assert figures[four].items_per_s == pytest.approx(4 * figures[one].items_per_s, rel=0.6)
        assert 0 < figures[one].served_per_s < figures[four].served_per_s < 4 / CALL_S
        assert all(each.served_per_s <= each.items_per_s for each in figures.values())
        assert list(trials.sizes(four)) == [1, 4]
        rough = log[four].result()
        assert (len(rough.rounds), rough.latency_s.low, rough.tune.finalist) == (2, None, False)

        trials.drop([four])
        take(trials, one, four)
        assert pids(PLAIN) == [first] * 3

        figures = take(trials, four, fresh=True)
        assert pids(PLAIN)[-1] != first and not psutil.pid_exists(pids(PLAIN)[-1])
        final = log[four].result()
        assert (final.kind, len(final.rounds), final.tune.finalist) == ("tune", 1, True)
        assert final.options == {"threads": "1", "instances": "1"}
        assert final.throughput.items_per_s == pytest.approx(figures[four].items_per_s)


@two_cores
def test_instances_are_pinned_before_they_load_and_their_rates_add_up():
    points = point(PLAIN, instances=2), point(sleepy.STRAYS, instances=2)
    with machine(*points) as (trials, log, pair, strays):
        figures = take(trials, pair)[pair]
        cores = [tuple(cores) for _, _, cores in sleepy.preparations()]
        assert sorted(cores) == core_sets(1, 2) and not set(cores[0]) & set(cores[1])
        assert 1 / figures.latency_s < figures.items_per_s <= 2 / CALL_S
        assert Caution.UNPINNED not in log[pair].result().warnings
        assert sorted(log[pair].result().tune.snippet.cores) == sorted(cores)
        take(trials, strays)
        assert Caution.UNPINNED in log[strays].result().warnings


def test_a_call_that_hangs_fails_long_before_the_time_out(monkeypatch):
    monkeypatch.setattr("flopwatt.features.tune.machine.pool.HUNG_S", 1.0)
    with machine(point(sleepy.HANGS_WHEN_TIMED)) as (trials, log, hangs):
        assert take(trials, hangs, seconds=40) == {hangs: None}
        assert log[hangs].result().status == "timeout"


def test_a_failure_costs_that_setting_alone():
    faults = PLAIN, sleepy.CRASHES_WHEN_TIMED, sleepy.GOES_WRONG, sleepy.NEEDS_ALL_MEMORY
    with machine(*map(point, faults)) as (trials, log, plain, crashes, wrong, greedy):
        figures = take(trials, plain, crashes, wrong, greedy)
        assert {s for s, found in figures.items() if found is None} == {crashes, wrong}
        statuses = [log[s].result().status for s in (plain, crashes, wrong, greedy)]
        assert statuses == ["ok", "crashed", "wrong", "ok"]
        tries = len(sleepy.preparations())
        assert take(trials, crashes) == {crashes: None} and len(sleepy.preparations()) == tries


def test_finalists_prepare_side_by_side_and_fail_alone(monkeypatch):
    monkeypatch.setattr("flopwatt.features.tune.machine.preparing.Preparer.prepare", pytest.fail)
    with machine(point(sleepy.CANNOT_PREPARE), point(PLAIN)) as (trials, log, broken, plain):
        figures = take(trials, broken, plain, fresh=True)
        assert figures[broken] is None and "no kernel" in log[broken].result().reason
        assert figures[plain].latency_s >= CALL_S and len(pids(PLAIN)) == 1


def test_a_slow_preparation_is_cut_short_and_is_no_failure():
    other = replace(CPU, slot="npu")
    points = point(PLAIN), point(sleepy.COMPILES_FOR_EVER, device=other)
    with machine(*points) as (trials, log, plain, slow):
        # This cuts the reference short, which is then computed again.
        assert take(trials, plain, seconds=0.05) == {} == log
        assert take(trials, plain)[plain]
        began = time.monotonic()
        assert list(take(trials, slow, plain, seconds=5)) == [plain]
        assert time.monotonic() - began < 8
        assert slow not in log
        assert not any(map(psutil.pid_exists, pids(sleepy.COMPILES_FOR_EVER)))


def test_work_that_cannot_be_checked_is_excluded():
    Path("bench.py").write_text("import flopwatt\n@flopwatt.benchmark\ndef f(device): return int")
    (case,) = expand(Selection(what="bench.py")).cases
    setting = replace(point(PLAIN)[0], backend="numpy", case=case.id)
    item = Item(case=case, target=Target(backend="numpy", device=CPU))
    with machine((setting, item)) as (trials, log, _):
        assert take(trials, setting) == {setting: None}
    result = log[setting].result()
    assert result.status == "skipped" and "no reference" in result.tune.excluded


def test_an_exclusive_device_has_one_process_at_a_time():
    device = replace(CPU, exclusive=True)
    points = [point(m, device=device, instances=n) for m, n in [(PLAIN, 1), (OTHER, 1), (OTHER, 2)]]
    with machine(*points) as (trials, log, plain, other, pair):
        assert take(trials, plain, pair)[pair] is None
        assert log[pair].result().status == "unsupported"
        assert take(trials, other, fresh=True)[other]
        assert not psutil.pid_exists(pids(PLAIN)[0])


@two_cores
def test_energy_is_shared_among_the_calls_of_all_instances(monkeypatch):
    monkeypatch.setattr("flopwatt.core.power.metering.idle_watts", lambda *_: {})
    Path("meter.py").write_text("import time\nwhile True: print(60, flush=True); time.sleep(0.05)")
    meter = shlex.join([sys.executable, "meter.py"])
    with Polling((), meter) as polling:
        coverage = {"sleepy:cpu": coverage_of(CPU, polling.reports())}
    fields = {"coverage": coverage, "meter": meter, "goal": Goal(Objective.ENERGY)}
    with machine(point(PLAIN, batch=2, instances=2), **fields) as (trials, _, setting):
        figures = take(trials, setting)[setting]
    assert figures.watts == pytest.approx(60)
    # Four items at a time. With one instance's calls alone it would be twice as much.
    assert 60 * CALL_S / 4 <= figures.joules_per_item < 60 * CALL_S / 2
