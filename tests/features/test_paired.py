import math

import numpy as np
import pytest

from flopwatt.features.ab.paired import detectable, judge, pair_ratio

WOBBLE = [0.995, 1.0, 1.005] * 2


@pytest.mark.parametrize(
    ("ratio", "verdict"), [(1.1, "slower"), (1.055, "slower"), (1.0, "same"), (0.9, "faster")]
)
def test_quiet_pairs_decide_early(ratio, verdict):
    found = judge([ratio * w for w in WOBBLE], 0.05, 4)
    assert (found.verdict, found.decided, found.pairs_needed) == (verdict, True, None)
    assert found.low < found.ratio == pytest.approx(ratio, rel=1e-4)
    assert found.ratio < found.high


def test_a_sure_change_under_the_threshold_is_the_same():
    found = judge([1.025 * w for w in WOBBLE * 2], 0.05, 1)
    assert found.low > 1
    assert found.verdict == "same"


@pytest.mark.parametrize("ratios", [[], [3.0], [3.0, 3.0], [0.0, math.nan, math.inf, 3.0]])
def test_too_few_pairs_decide_nothing(ratios):
    found = judge(ratios, 0.05, 1)
    assert (found.verdict, found.decided, found.low) == ("inconclusive", False, None)
    assert detectable(ratios, 1) is None


def test_a_short_streak_proves_only_a_gross_change():
    streak = judge([1.3, 1.301, 1.299], 0.05, 4)
    assert (streak.verdict, streak.low, streak.pairs_needed) == ("inconclusive", 1, 5)
    assert judge([3.0, 3.01, 2.99], 0.05, 4).verdict == "slower"


def test_the_pairs_asked_for_are_enough():
    ratios = [1.0, 1.2] * 50
    needed = judge(ratios[:6], 0.05, 4).pairs_needed
    assert judge(ratios[:needed], 0.05, 4).verdict == "slower"
    assert not judge(ratios[: needed // 2], 0.05, 4).decided


def test_a_change_of_speed_within_a_pair_cancels():
    assert pair_ratio([1, 1, 1, 2, 2], [1.1, 1.1, 2.2, 2.2, 2.2]) == pytest.approx(1.1)


def test_slices_without_a_time_are_passed_over():
    assert pair_ratio([0, 1], [5, 2]) == pytest.approx(2)
    assert pair_ratio([0], [0]) is None


def test_the_detectable_change_is_found_nine_times_in_ten():
    trials = np.exp(np.random.default_rng(0).normal(0, 0.05, (400, 10)))
    size = np.median([detectable(ratios, 4) for ratios in trials])
    found = np.mean([judge(ratios * (1 + size), 0.05, 4).low > 1 for ratios in trials])
    assert 0.82 < found < 0.96
