from itertools import count
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from msgspec.structs import replace

from flopwatt import UserError, read_run
from flopwatt.backends.base import CPU
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner.case_worker import CaseFailed
from flopwatt.core.runner.runner import Runner
from flopwatt.core.runner.turns import TurnTaker, WarmUp, prepare_all, take_turns
from flopwatt.core.workers.worker import Launcher
from flopwatt.schema.run import Selection
from support.plans import plan_of
from support.tasks import Describe, Raise


def gemm(m, threads=1):
    selection = Selection(what="gemm", params={"m": (m,), "n": (8,), "k": (8,)})
    case = expand(selection).cases[0]
    return Item(case=case, target=Target(backend="numpy", device=CPU), threads=threads)


def runner_of(started, **fields):
    launcher = Launcher(variables={"PYTHONPATH": str(Path(__file__).parents[2])})

    def start(*arguments):
        started.append(launcher.start(*arguments))
        return started[-1]

    return Runner(plan_of(start=start, timeout_s=120, **fields), tuple)


def test_a_worker_performs_tasks_from_any_module_on_the_calls_that_it_holds():
    small, large = gemm(8, threads=2), gemm(16, threads=2)
    with runner_of([]) as runner:
        (worker,) = runner.open([small])
        for key, item in enumerate((small, large)):
            assert worker.ask(worker.preparation(item, key)).status == "ok"
        assert worker.ask(Describe(1)) == (large.case.id, 2)
        assert worker.ask(Describe(0)) == (small.case.id, 2)
        for kind, status, reason in [
            ("refusal", "unsupported", "no"),
            ("user", "error", "Gone. Put it back."),
            ("bug", "error", "ValueError: a bug"),
        ]:
            assert worker.alive
            with pytest.raises(CaseFailed) as caught:
                worker.ask(Raise(kind))
            assert (caught.value.outcome.status, caught.value.outcome.reason) == (status, reason)
        assert not worker.alive


def test_workers_take_turns_frozen_and_a_failure_costs_one_result():
    started, good = [], gemm(8)
    items = [good, replace(good, target=Target(backend="absent", device=CPU)), gemm(16)]
    with runner_of(started) as runner:
        takers = [*map(TurnTaker, runner.open(items), items)]
        prepare_all(takers)
        take_turns(takers, 0)
        assert [taker.outcome.status for taker in takers] == ["ok", "error", "ok"]
        assert len(takers[0].slices) == len(takers[2].slices) >= 2
        assert {psutil.Process(started[n].pid).status() for n in (0, 2)} == {psutil.STATUS_STOPPED}
    assert runner.run.complete and all(worker.closed for worker in started)


def test_time_spent_suspended_does_not_count_towards_the_time_out(monkeypatch):
    item = gemm(8)
    with runner_of([]) as runner:
        (worker,) = runner.open([item])
        taker, preparation = TurnTaker(worker, item, since_s=0.0), worker.preparation(item)
        worker.ask(preparation)
        # An hour passes between any two readings of the clock.
        clock = SimpleNamespace(monotonic=count(0, 3600).__next__)
        monkeypatch.setattr("flopwatt.core.workers.worker.time", clock)
        assert taker.ask(WarmUp()) > 0 and taker.ask(WarmUp()) > 0
        taker.since_s -= 120
        assert taker.ask(WarmUp()) is None and taker.outcome.status == "timeout"


def test_an_interrupted_run_is_saved_and_its_workers_end(tmp_path):
    started, path = [], tmp_path / "run.json"
    with pytest.raises(KeyboardInterrupt), runner_of(started, path=path) as runner:
        runner.open([gemm(8)])
        raise KeyboardInterrupt
    assert not read_run(path).complete and started[0].closed


def test_a_users_error_in_a_reference_is_raised_and_ends_its_worker():
    started, item = [], gemm(8)
    gone = replace(item, case=replace(item.case, fingerprint="of another graph"))
    with runner_of(started) as runner:
        with pytest.raises(UserError):
            runner.compute_references([gone])
        assert started[0].closed


def test_one_time_out_covers_preparing_and_what_follows(monkeypatch):
    item = gemm(8)
    with runner_of([]) as runner:
        (worker,) = runner.open([item])
        preparation = worker.preparation(item)
        # Preparing seems to take the whole 120 s.
        readings = iter([0, 120])
        monkeypatch.setattr(type(worker), "waited_s", property(lambda _: next(readings)))
        with pytest.raises(CaseFailed, match="within 120 s") as caught:
            worker.ask_after(preparation, WarmUp())
    assert caught.value.outcome.status == "timeout"
