"""The search, on simulated machines. ci/bench/tune_rates.py measures its rates closely."""

import math
import random

import pytest

from flopwatt.features.tune.search.finals import Finals
from flopwatt.features.tune.search.goal import Goal
from flopwatt.features.tune.search.loop import Phase
from flopwatt.schema.tune import Figures, Objective
from support.surfaces import BATCHES, SHAPES, THROUGHPUT, Machine, drawn, rates_of, setting

DEFAULTS = setting()
WITHIN_100_MS = Goal(Objective.THROUGHPUT, 0.1)


def ladder(*rates, noise=0.005, **more):
    return Machine({setting(batch=2**n): rate for n, rate in enumerate(rates)}, noise=noise, **more)


def tried(machine):
    return {s for settings, _ in machine.taken for s in settings}


def figures(rate):
    return Figures(latency_s=1 / rate, items_per_s=rate)


def test_the_choice_is_near_the_best_and_its_gain_is_covered():
    rates = rates_of(SHAPES, range(10))
    assert rates.near >= 0.9
    assert rates.covered >= 0.9
    assert rates.stated >= 0.9
    assert rates.longest_time <= 1


def test_the_budget_holds_when_costs_are_uneven_and_misjudged():
    rates = rates_of(SHAPES, range(8), 120, drift=0.2, uneven=True, converting=True, misjudged=True)
    assert rates.longest_time <= 1.1


def test_a_final_round_that_costs_more_than_expected_leaves_time_for_the_leader():
    machine = ladder(100, 120, 121, 122)

    def slow_down(step):
        if step.phase is Phase.FINAL:
            machine.prepare_s = dict.fromkeys(machine.rates, 9)

    standing = machine.search(62, report=slow_down).run()
    assert standing.gain.low < 1.22 < standing.gain.high
    assert len(machine.taken[-1][0]) == 2


def test_drift_between_blocks_does_not_mislead():
    machine = ladder(100, 110, 121, 133, 120, 108, drift=0.3)
    standing = machine.search(120).run()
    assert standing.best.batch == 8
    assert standing.gain.ratio == pytest.approx(1.33, rel=0.02)


def test_the_interval_allows_for_picking_the_luckiest_of_equals():
    rng, equals = random.Random(0), [setting(batch=n) for n in range(1, 11)]
    false_gains = 0
    for _ in range(200):
        rounds = [{s: figures(math.exp(rng.gauss(0, 0.12))) for s in equals} for _ in range(4)]
        finals = Finals(rounds, THROUGHPUT)
        false_gains += finals.gain(max(equals[1:], key=finals.scores.get), DEFAULTS).low > 1
    assert false_gains <= 6


def test_two_rounds_that_agree_by_chance_give_no_narrow_interval():
    best = setting(batch=4)
    rounds = [{DEFAULTS: figures(level), best: figures(1.23 * level)} for level in (13, 14)]
    gain = Finals(rounds, THROUGHPUT).gain(best, DEFAULTS)
    assert gain.low < 1.1 and gain.high > 1.35


def test_a_finalist_that_left_early_is_not_flattered_by_the_fast_rounds():
    early = setting(batch=2)
    rounds = [{DEFAULTS: figures(200), early: figures(160)}] * 2 + [{DEFAULTS: figures(50)}] * 2
    found = Finals(rounds, THROUGHPUT).figures()
    assert (found[DEFAULTS].items_per_s, found[early].items_per_s) == pytest.approx((100, 80))


def test_reported_figures_come_from_fresh_processes_alone():
    class Flattering(Machine):
        def take(self, settings, *, fresh, until_s):
            found = super().take(settings, fresh=fresh, until_s=until_s)
            return found if fresh else {s: figures(self.rates[s] * s.batch) for s in found}

    standing = Flattering({DEFAULTS: 100, setting(batch=2): 150}, noise=0).search(120).run()
    assert standing.figures[standing.best].items_per_s == pytest.approx(150)
    assert standing.gain.ratio == pytest.approx(1.5)
    assert standing.finalists == {DEFAULTS, setting(batch=2)}


def test_the_defaults_win_a_tie():
    standing = ladder(100, 100.5, 60, noise=0).search(120).run()
    assert (standing.best, standing.gain) == (DEFAULTS, None)
    assert standing.gain_reason == "the defaults are the best"


def test_the_simpler_setting_wins_a_tie_and_names_the_other():
    simple, double = setting(batch=2), setting(batch=2, threads=4, instances=2)
    standing = Machine({DEFAULTS: 50, double: 100.5, simple: 100}, noise=0).search(120).run()
    assert (standing.best, standing.tied) == (simple, (double,))


def test_a_fallen_ladder_is_not_climbed_and_the_search_ends_early():
    machine = ladder(100, 130, *(100 * 0.7**n for n in range(14)))
    assert machine.search(120).run().best.batch == 2
    assert len(tried(machine)) < 12
    assert machine.clock < 15


@pytest.mark.parametrize(
    ("objective", "batch"),
    [(Objective.LATENCY, 1), (Objective.THROUGHPUT, 4), (Objective.ENERGY, 4)],
)
def test_each_objective_has_its_own_best(objective, batch):
    assert ladder(100, 150, 200, 170).search(120, Goal(objective)).run().best.batch == batch


def test_failures_never_win_and_are_not_tried_again():
    machine = drawn("plateau", 0, failures=True)
    standing = machine.search(96).run()
    failed = [s for settings, _ in machine.taken for s in settings if s in machine.failing]
    assert len(failed) == len(set(failed)) > 0
    assert not machine.failing & {*standing.ranked, *standing.figures}


def test_the_next_defaults_count_when_the_first_fail():
    machine = ladder(100, 120, 180, failing={DEFAULTS})
    standing = machine.search(120, defaults=(DEFAULTS, setting(batch=2))).run()
    assert standing.defaults.batch == 2
    assert standing.gain.ratio == pytest.approx(1.5, rel=0.02)


def test_when_the_leader_fails_in_a_final_round_the_next_gets_final_rounds():
    machine = ladder(100, 150, 300)

    def crash(step):
        if step.phase is Phase.FINAL:
            machine.failing = {setting(batch=4)}

    standing = machine.search(120, report=crash).run()
    assert standing.best.batch == 2 and standing.best in standing.finalists


def test_when_everything_fails_there_is_no_answer():
    machine = ladder(100, 120, 140)
    machine.failing = set(machine.rates)
    standing = machine.search(120).run()
    assert (standing.best, standing.nearest, standing.figures) == (None, None, {})


def test_the_nearest_is_named_when_nothing_meets_the_p99():
    machine = drawn("peak", 0, noise=0.01, p99_s=1e-4)
    standing = machine.search(30, Goal(Objective.THROUGHPUT, 1e-4)).run()
    assert standing.best is None
    assert standing.nearest == min(machine.rates, key=lambda s: s.batch / machine.rates[s])


def test_defaults_that_miss_the_p99_give_no_gain():
    machine = Machine({DEFAULTS: 5, setting("openvino"): 50}, noise=0.01, p99_s=0.1)
    standing = machine.search(120, WITHIN_100_MS).run()
    assert (standing.best.backend, standing.gain) == ("openvino", None)
    assert standing.gain_reason == "the defaults miss the p99"


def test_runners_up_follow_in_order_as_load_tests_fail():
    search = ladder(100, 200, 400, 800, p99_s=0.1).search(120, WITHIN_100_MS)
    standing = search.run()
    assert [s.batch for s in standing.ranked] == [8, 4, 2, 1]
    standing = search.reject(standing.best)
    assert standing.gain.ratio == pytest.approx(4, rel=0.02)
    while standing.best:
        standing = search.reject(standing.best)
    assert standing.nearest == DEFAULTS


@pytest.mark.parametrize(("test_s", "until_s"), [(2, 26), (8, 20), (15, 15), (60, 30)])
def test_time_is_left_for_load_tests_that_can_fit(test_s, until_s):
    machine = drawn("plateau", 0, p99_s=1)
    machine.search(30, Goal(Objective.THROUGHPUT, 1), load_test_s=lambda *_: test_s).run()
    assert until_s - 1 < machine.clock <= until_s


def test_the_time_that_a_load_test_leaves_narrows_the_gain():
    machine = ladder(100, 130, noise=0.12, p99_s=0.1, start_s={"onnxruntime": 2})
    search = machine.search(60, WITHIN_100_MS, load_test_s=lambda *_: 30)
    before = search.run()
    after = search.settle(before.best)
    assert after.best == before.best
    assert after.gain.high / after.gain.low < before.gain.high / before.gain.low
    assert 30 < machine.clock <= 60


def test_a_confirmed_choice_stays_first():
    machine = ladder(100, 110, noise=0.12, p99_s=0.1, start_s={"onnxruntime": 2})
    search = machine.search(60, WITHIN_100_MS, load_test_s=lambda *_: 35)
    search.run()
    machine.rates[setting(batch=2)] = 60
    standing = search.settle(setting(batch=2))
    assert standing.best.batch == 2 and standing.gain.ratio < 1


def test_batches_far_beyond_the_p99_are_not_tried():
    machine = ladder(100, 120, 130, 130, 130, 130, 130, 130, p99_s=0.1)
    machine.search(120, WITHIN_100_MS).run()
    assert max(s.batch for s in tried(machine)) == 16


@pytest.mark.parametrize("crowded_fails", [False, True])
def test_idle_cores_are_tried_only_below_a_leader_or_a_failure(crowded_fails):
    half, full = (setting(threads=4, instances=n) for n in (1, 2))
    rates = {setting(batch=2**n): 100 + n for n in range(4)} | {half: 30, full: 60}
    machine = Machine(rates, noise=0.005, failing={full} if crowded_fails else ())
    machine.search(120).run()
    order = [s for settings, _ in machine.taken for s in settings if s in (half, full)]
    assert order == ([full, half] if crowded_fails else [full])


def test_five_seconds_give_a_rough_answer():
    machine = ladder(*(100 + 10 * n for n in range(len(BATCHES))), start_s={"onnxruntime": 3})
    standing = machine.search(5).run()
    assert standing.best.batch > 1
    assert standing.best not in standing.finalists and standing.gain is None
    assert machine.clock <= 5


def test_a_budget_too_short_for_the_defaults_goes_to_the_cheapest_setting():
    machine = Machine({DEFAULTS: 100, setting("numpy"): 50}, start_s={"onnxruntime": 8})
    assert machine.search(5).run().best.backend == "numpy"


def test_a_second_setting_comes_before_final_rounds_of_the_defaults_alone():
    machine = ladder(100, 150, prepare_s={setting(batch=2): 7})
    assert machine.search(10).run().best.batch == 2


def test_a_spent_budget_starts_nothing():
    machine = ladder(100, 120)
    assert machine.search(0).run().best is None
    assert not machine.taken


@pytest.mark.parametrize(("budget_s", "backend"), [(120, "torch"), (40, "onnxruntime")])
def test_a_slow_conversion_is_made_if_it_fits(budget_s, backend):
    machine = ladder(100, 120, 130, 130, convert_s={"torch": 45})
    machine.rates |= {setting("torch", batch=s.batch): 2 * r for s, r in machine.rates.items()}
    assert machine.search(budget_s).run().best.backend == backend
    assert machine.clock <= budget_s


def test_an_option_that_is_slow_to_switch_is_searched_as_a_ladder():
    watts = {"200": 70, "300": 100, "400": 120, "500": 105, "600": 90, "700": 80}
    rates = {
        setting(batch=batch, watts=value): rate * (1 - 0.5 / batch)
        for value, rate in watts.items()
        for batch in BATCHES[:4]
    }
    search = Machine(rates, noise=0.02, switch_s=3).search(
        120, Goal(Objective.ENERGY), (setting(watts="700"),), {"watts": tuple(watts)}
    )
    assert search.run().best == setting(batch=8, watts="400")


def test_an_interrupted_search_has_a_rough_standing():
    steps = []

    def interrupt(step):
        steps.append(step)
        if step.round == 3:
            raise KeyboardInterrupt

    search = drawn("peak", 0).search(120, report=interrupt)
    assert search.standing().best is None
    with pytest.raises(KeyboardInterrupt):
        search.run()
    standing = search.standing()
    assert (standing.best, standing.gain) == (steps[-1].leader, None)
    assert standing.best not in standing.finalists
    assert len(standing.figures) == steps[-1].tried


def test_few_settings_stay_prepared_and_none_at_the_end():
    machine, held = drawn("plateau", 1), []
    machine.search(96, report=lambda _: held.append(len(machine.held))).run()
    assert max(held) == 3
    assert not machine.held


def test_until_the_p99_is_met_a_setting_may_take_all_the_time_that_is_left():
    dear = setting("openvino")
    rates = {DEFAULTS: 5, setting(batch=2): 5, dear: 50}
    machine = Machine(rates, noise=0.01, p99_s=0.1, start_s={"openvino": 22})
    assert machine.search(30, WITHIN_100_MS).run().best == dear
