import pytest

from support.noise import NIGHTS, SIMULATED, ab_rate, diff_rate, gpu, recording

SUITES = [(recording, 4), *((source, cases) for source in SIMULATED for cases in (4, 100))]


@pytest.mark.parametrize(("source", "cases"), SUITES)
def test_diff_seldom_fails_unchanged_code(source, cases):
    assert diff_rate(source, cases, rounds=5, trials=200 if cases == 4 else 40) <= 0.05


@pytest.mark.parametrize(("source", "cases"), SUITES)
def test_ab_seldom_fails_unchanged_code(source, cases):
    assert ab_rate(source, cases, pairs=20, trials=300 if cases == 4 else 15) <= 0.01


def test_stopping_early_keeps_the_rate_with_no_threshold_to_help():
    assert ab_rate(gpu, 1, pairs=40, trials=1000, threshold=0.0) <= 0.01


@pytest.mark.parametrize("baselines", [2, 5])
def test_earlier_runs_cover_the_drift_that_misleads_a_single_baseline(baselines):
    assert diff_rate(gpu, 4, 5, 200, between=0.1, baselines=baselines) <= 0.05
    assert diff_rate(gpu, 4, 5, 50, between=0.1) > 0.15


@pytest.mark.parametrize("nights", NIGHTS.values(), ids=NIGHTS)
def test_a_history_finds_small_slowdowns_without_false_alarms(nights):
    """Few trials, so the limits allow for chance. `make bench` holds the goals."""

    def rate(**more):
        return diff_rate(gpu, 20, 5, 40, **nights, **more)

    assert rate(baselines=2) == rate(baselines=5, bad_night=1.3) == 0
    assert rate(baselines=2, slowdown=1.2) >= 0.95
    assert rate(baselines=5, slowdown=1.1, bad_night=1.3) >= 0.8


def test_a_noisy_case_does_not_borrow_the_calm_of_the_others():
    assert diff_rate(gpu, 20, 5, 60, baselines=5, each=[0.1] + [0.01] * 19) <= 0.05


def test_ab_finds_ten_percent_on_the_recording():
    assert ab_rate(recording, 4, pairs=20, trials=300, slowdown=1.1) >= 0.9


@pytest.mark.parametrize(("cases", "trials"), [(4, 200), (100, 30)])
def test_diff_finds_ten_percent_on_a_gpu(cases, trials):
    assert diff_rate(gpu, cases, 7, trials, slowdown=1.1) >= 0.99
