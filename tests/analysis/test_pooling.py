import numpy as np
import pytest

from flopwatt.analysis.pooling import Variance, pooled


def test_like_results_share_their_value_and_degrees():
    found = pooled([Variance(value, 4) for value in (0.5, 1.0, 1.5)])
    assert found == [Variance(1.0, 12)] * 3


@pytest.mark.parametrize("odd", [Variance(100.0, 4), Variance(1e-4, 4)])
def test_an_unlike_result_neither_borrows_nor_lends(odd):
    assert pooled([odd, *[Variance(1.0, 4)] * 9]) == [odd, *[Variance(1.0, 36)] * 9]


def test_a_result_that_looks_noisier_keeps_its_own_value():
    assert pooled([Variance(4.0, 4), *[Variance(1.0, 4)] * 19])[0] == Variance(4.0, 80)


def test_any_variances_can_be_pooled():
    rng = np.random.default_rng(0)
    for count in [*range(6)] * 100:
        given = [
            Variance(10 ** rng.uniform(-8, 2), int(rng.integers(1, 999))) for _ in range(count)
        ]
        for own, found in zip(given, pooled(given), strict=True):
            assert found.value > 0 and found.degrees >= own.degrees
