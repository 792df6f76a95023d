"""Finding where a series changed level. ci/bench/step_rates.py measures the rates closely."""

import numpy as np
import pytest

from flopwatt.analysis.steps import FEWEST_RUNS, fit_levels
from support.nights import false_step_rate, found, noisy, placing_rates


def starts(values):
    return [level.start for level in found(values)]


def test_a_step_of_ten_percent_in_noise_of_three_is_placed_within_one_run():
    near, held = placing_rates(500)
    assert min(near, held) >= 0.95


@pytest.mark.parametrize("conditions", [{}, {"runs": 10}, {"bad": 0.05}])
def test_flat_series_seldom_show_a_step(conditions):
    assert false_step_rate(300, **conditions) <= 0.02


def test_correlated_nights_are_allowed_for():
    assert false_step_rate(200, follows=0.5) <= 0.12


def test_several_steps_are_found_with_their_levels():
    truth = np.repeat([1, 1.3, 1, 0.5, 4], [20, 8, 30, 15, 3])
    levels = fit_levels(truth * noisy(np.random.default_rng(0), len(truth), 0.01)).levels
    assert [level.start for level in levels] == [0, 20, 28, 58, 73]
    assert [level.value for level in levels] == pytest.approx([1, 1.3, 1, 0.5, 4], rel=0.015)


@pytest.mark.parametrize("runs", [FEWEST_RUNS, 40])
@pytest.mark.parametrize("factor", [0.01, 1.3, 1000])
def test_one_bad_night_is_no_step_and_moves_no_level(runs, factor):
    for night in range(runs):
        values = noisy(np.random.default_rng(night), runs, 0.01)
        values[night] *= factor
        (level,) = fit_levels(values).levels
        assert level.value == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize(("recent", "steps", "unsettled"), [(1, [], 1), (2, [], 2), (3, [20], 0)])
def test_the_latest_runs_become_a_step_on_the_third(recent, steps, unsettled):
    values = [1.0] * 20 + [2.0] * recent
    assert (starts(values), fit_levels(values).unsettled) == (steps, unsettled)


def test_a_bad_night_beside_a_step_widens_its_range():
    (level,) = found([1.0] * 10 + [9.0] + [2.0] * 10)
    assert (level.earliest, level.latest) == (10, 11)


def test_steps_in_a_steady_drift_are_called_gradual():
    scatter = noisy(np.random.default_rng(0), 100, 0.02)
    sloping = fit_levels(scatter * np.linspace(1, 1.5, 100)).levels[1:]
    assert sloping and all(level.gradual for level in sloping)
    assert [level.gradual for level in found(scatter * np.repeat([1, 1.1], 50))] == [False]


def test_a_short_series_has_no_fit():
    assert fit_levels([1.0] * (FEWEST_RUNS - 1)) is None
    assert starts([1.0] * 4 + [2.0] * 4) == [4]
