"""A whole search, with stand-ins for the trials, the judge and the load test."""

import dataclasses
import time
from contextlib import nullcontext

import pytest

from flopwatt.core.measure.outcome import Outcome
from flopwatt.features.tune import session
from flopwatt.features.tune.applied.switching import SettingFailed
from flopwatt.features.tune.confirm import Confirmation, Verdict
from flopwatt.features.tune.machine.trials import UNCHECKED
from flopwatt.features.tune.machine.tried import Tried
from flopwatt.models import fidelity_tasks
from flopwatt.schema.fidelity import Fidelity, FidelityLimits
from flopwatt.schema.files import read_run
from flopwatt.schema.result import Round, Status
from flopwatt.schema.tune import Figures

CLOSE = FidelityLimits(min_cosine=0.99)


@pytest.fixture
def search(planned, net, monkeypatch, tmp_path):
    """Four settings of each precision. The batch and the threads add up, and int8 is twice as fast.

    `before` is called with each setting and the number of its trial, and may give a failure.
    """

    def run(before=lambda *_: None, cosine=lambda _: 1.0, test=None, **given):
        ranges = {"params": {"batch": (1, 4)}, "threads": (1, 2), "instances": (1,)}
        plan = planned(net, **ranges | given)
        base = dataclasses.replace(plan.base, path=tmp_path / "run.json")
        taken, trial_s = [], plan.question.budget_s / 100

        class StandIn:
            now = staticmethod(lambda: time.monotonic() + trial_s * len(taken))

            def __init__(self, plan, runner, items, goal, log, **_):
                self.items, self.log = items, log

            def take(self, settings, *, fresh, until_s):
                return {setting: self.trial(setting, fresh) for setting in settings}

            def trial(self, setting, fresh):
                taken.append(setting)
                failure = before(setting, len(taken))
                rate = (
                    100.0 * (setting.batch + setting.threads) * (1 + (setting.precision == "int8"))
                )
                call = Round(count=9, median_s=setting.batch / rate)
                tried = self.log.setdefault(setting, Tried(setting, self.items[setting], base.run))
                tried.add(failure or Outcome(status=Status.OK, round=call), fresh=fresh)
                if failure and failure.status == Status.OK:
                    tried.excluded = UNCHECKED
                if failure is None:
                    served = rate / 2 if call.median_s < given.get("p99_s", 0) else None
                    tried.figures = Figures(
                        latency_s=call.median_s,
                        items_per_s=rate,
                        served_per_s=served,
                        cost_per_million=served and 60 / served,
                    )
                return tried.figures

            cost_s = staticmethod(lambda settings, fresh: trial_s * len(settings))
            start_s = staticmethod(lambda _: trial_s)
            drop = close = staticmethod(lambda *_: None)
            serving = staticmethod(nullcontext)
            sizes = staticmethod(lambda _: {})

        def judge(plan, runner, items, on_start):
            if cosine is None:
                return []
            run.judged += [item.case.id for item in items]
            return [
                (i, fidelity_tasks.Verdict(fidelity=Fidelity(cosine=cosine(i.case)))) for i in items
            ]

        def confirm(runner, setting, sizes, served_per_s, **_):
            if isinstance(passed := test(setting), Confirmation):
                return passed
            if passed:
                found = {"verdict": Verdict.CONFIRMED, "confirmed_per_s": served_per_s / 2}
            else:
                found = {"verdict": Verdict.MISSED, "reason": "its p99 was over"}
            return Confirmation(served_per_s=served_per_s, **found)

        for name, value in {"MachineTrials": StandIn, "judge": judge, "confirm": confirm}.items():
            monkeypatch.setattr(session, name, value)
        found = session.execute(dataclasses.replace(plan, base=base), time.monotonic())
        assert read_run(base.path) == found
        return found

    run.judged, run.path = [], tmp_path / "run.json"
    return run


def chosen(setting):
    return setting.precision, setting.batch, setting.threads


def result_of(run, setting):
    return next(result for result in run.results if result.tune.setting == setting)


def test_a_setting_that_crashes_is_recorded_and_does_not_fail_the_run(search):
    crash = Outcome(status=Status.CRASHED, reason="signal 11")
    run = search(lambda setting, _: crash if chosen(setting) == ("fp32", 4, 2) else None)
    assert chosen(run.best) == ("fp32", 4, 1)
    assert run.tuning.gain.ratio == pytest.approx(5 / 3)
    assert [result.reason for result in run.results if result.failed] == ["signal 11"]
    assert (run.complete, run.failed, search.judged) == (True, False, [])
    assert result_of(run, run.best).tune.finalist


def test_a_run_in_which_nothing_ran_fails_with_the_reason(search):
    run = search(lambda *_: Outcome(status=Status.ERROR, reason="no kernel"))
    assert (run.best, run.failed) == (None, True)
    assert "no kernel" in run.tuning.reason


def test_unchecked_work_has_no_best_and_says_so(search):
    run = search(lambda *_: Outcome(status=Status.OK))
    assert run.best is None
    assert UNCHECKED in run.tuning.reason


def test_no_version_wins_unjudged(search):
    run = search(fidelity_limits=CLOSE, cosine=None)
    assert run.best is None
    assert "before any fidelity was judged" in run.tuning.reason
    assert {r.tune.excluded for r in run.results} == {"its fidelity was not judged"}


def test_a_faster_version_wins_only_within_the_limit(search):
    run = search(fidelity_limits=CLOSE, cosine=lambda case: 0.9 if case.precision == "int8" else 1)
    assert chosen(run.best) == ("fp32", 4, 2)
    lossy = [result for result in run.results if result.precision == "int8"]
    assert {r.tune.excluded for r in lossy} == {"it misses --min-cosine 0.99: cosine 0.9000"}
    assert len(search.judged) == 2
    assert (run.tuning.nearest, run.tuning.reason) == (None, None)
    search.path.unlink()
    run = search(fidelity_limits=CLOSE, cosine=lambda _: 0.995)
    assert chosen(run.best) == ("int8", 4, 2)
    assert result_of(run, run.best).fidelity.cosine == 0.995


def test_a_lossy_winner_is_judged_at_its_own_batch(search):
    def cosine(case):
        return 0.9 if (case.precision, case.batch) == ("int8", 4) else 1.0

    run = search(fidelity_limits=CLOSE, cosine=cosine)
    assert (run.best.precision, run.best.batch) != ("int8", 4)


def test_where_no_version_is_close_enough_the_nearest_is_named(search):
    run = search(fidelity_limits=CLOSE, cosine=lambda _: 0.5, precisions=("int8",))
    assert run.best is None
    assert run.tuning.nearest.precision == "int8"
    assert "--min-cosine 0.99" in run.tuning.reason


def test_the_next_is_tried_when_a_load_test_fails(search):
    run = search(p99_s=1, test=lambda setting: chosen(setting) != ("fp32", 4, 2))
    assert chosen(run.best) == ("fp32", 4, 1)
    assert run.tuning.confirmed_per_s == pytest.approx(125)
    assert [r.tune.excluded for r in run.results if r.tune.excluded] == ["its p99 was over"]


def test_after_a_miss_an_untested_setting_is_only_the_nearest(search):
    untested = Confirmation(verdict=Verdict.UNTESTED, served_per_s=250, reason="no time")
    run = search(p99_s=1, test=lambda setting: chosen(setting) != ("fp32", 4, 2) and untested)
    assert (run.best, run.failed, chosen(run.tuning.nearest)) == (None, True, ("fp32", 4, 1))
    assert "its p99 was over" in run.tuning.reason and "no time" in run.tuning.reason


def test_a_setting_that_missed_is_never_saved_as_the_best(search, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(session.Search, "reject", interrupt)
    run = search(p99_s=1, test=lambda _: False)
    assert (chosen(run.best), run.complete, run.tuning.gain) == (("fp32", 4, 1), False, None)


def test_a_rate_that_was_lowered_takes_the_gain_with_it_and_raises_the_cost(search):
    lower = Confirmation(verdict=Verdict.CONFIRMED, confirmed_per_s=100, served_per_s=100)
    run = search(p99_s=1, test=lambda _: lower)
    assert run.tuning.gain is None and "too high" in run.tuning.gain_reason
    figures = result_of(run, run.best).tune.figures
    assert (figures.served_per_s, figures.cost_per_million) == pytest.approx((100, 60 / 100))


def test_there_is_no_gain_over_defaults_that_missed_their_load_test(search):
    run = search(p99_s=1, params={"batch": (1,)}, test=lambda setting: setting.threads == 1)
    assert (run.best.threads, run.tuning.defaults.threads, run.tuning.gain) == (1, 2, None)
    assert run.tuning.gain_reason == "the defaults failed their load test"


@pytest.mark.parametrize(("p99_s", "said"), [(1, "its p99 was over"), (1e-6, "at any rate")])
def test_where_nothing_meets_the_p99_there_is_no_best(search, p99_s, said):
    run = search(p99_s=p99_s, test=lambda _: False)
    assert (run.best, run.failed) == (None, True)
    assert run.tuning.nearest is not None
    assert said in run.tuning.reason


def test_a_budget_too_short_for_a_load_test_leaves_the_best_unconfirmed(search):
    run = search(p99_s=1, budget_s=2.0, test=pytest.fail)
    assert run.best is not None
    assert run.tuning.confirmed_per_s is None
    assert "662 requests" in run.tuning.reason


def test_an_interruption_keeps_the_best_so_far_as_rough(search):
    def stop(_, number):
        if number == 2:
            assert read_run(search.path).best is not None
            raise KeyboardInterrupt

    run = search(stop)
    assert not run.complete
    assert run.best == run.tuning.defaults
    assert not result_of(run, run.best).tune.finalist


def test_a_failed_command_leaves_its_reason_but_not_its_output(search):
    def fail(_, number):
        if number == 2:
            raise SettingFailed("secret", "Check it.", "--apply for watts=3 failed")

    with pytest.raises(SettingFailed):
        search(fail)
    assert read_run(search.path).tuning.reason == "--apply for watts=3 failed"
    assert "secret" not in search.path.read_text()
