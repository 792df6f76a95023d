import numpy as np
import pytest

from flopwatt.analysis.queueing import Policy
from flopwatt.analysis.queueing.curve import LatencyCurve
from flopwatt.analysis.queueing.rates import modelled_rate


@pytest.mark.parametrize(("batch", "calls"), [(1, 1), (1, 500), (8, 5), (64, 40)])
@pytest.mark.parametrize("latencies", [3, 8])
def test_the_short_simulation_agrees_with_the_full_one(batch, calls, latencies):
    service = {batch: np.random.default_rng(1).lognormal(np.log(0.01), 0.1, calls).tolist()}
    full = LatencyCurve(service, Policy(max_batch=batch)).highest_rate(0.01 * latencies).per_s
    assert modelled_rate(service, 0.01 * latencies) == pytest.approx(full, rel=0.08)


def test_smaller_batches_help_only_if_they_were_timed():
    assert modelled_rate({8: [0.04]}, 0.03) is None
    assert modelled_rate({1: [0.005], 8: [0.04]}, 0.03, max_batch=1) > 100


def test_no_calls_give_no_rate():
    assert modelled_rate({}, 0.03) is modelled_rate({4: []}, 0.03) is None
