"""`load --budget` on a simulated device, whose stretches advance a fake clock."""

import pytest

from flopwatt import Device
from flopwatt.analysis.queueing import Policy
from flopwatt.analysis.queueing.simulation import simulate
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.features.load.budget import Budget
from flopwatt.features.load.demand import Demand
from flopwatt.features.load.rates import Rates
from flopwatt.features.load.record import LoadRecord
from flopwatt.features.load.server import Calibration, Offered
from flopwatt.schema.load import Miss, Service
from flopwatt.schema.result import Ran, Status, Work

CASE = Case(
    id="net()",
    workload="net",
    params={},
    precision="fp32",
    fingerprint="",
    work=Work(),
    memory_bytes=0,
)
ITEM = Item(case=CASE, target=Target(backend="numpy", device=Device(slot="cpu")))


def served(seconds, call_s=0.005, **asked):
    """The load that so many seconds give, and the seconds that it took."""
    demand, spent = Demand(**asked), []
    record = LoadRecord(ITEM, demand)
    service = Service(batch=1, count=100, mean_s=call_s, samples_s=(call_s,))
    record.add_calibration(1, Calibration(Outcome(status=Status.OK, ran=Ran()), service))

    def offer(rate, requests, _):
        point = simulate({1: [call_s]}, rate, Policy(), requests)
        spent.append(point.duration_s)
        record.add(Offered(point=point, service=(), start_s=0, end_s=point.duration_s))
        return point

    Rates(demand, record, offer, 1 / call_s, 0.0, lambda: seconds - sum(spent)).run()
    return record.result().load, sum(spent)


@pytest.mark.parametrize("seconds", [6, 12, 25, 60])
def test_a_search_that_is_cut_short_gives_a_true_lower_bound(seconds):
    whole, whole_s = served(float("inf"), target_p99_s=0.05)
    load, spent_s = served(seconds, target_p99_s=0.05)
    assert whole.reason is None and spent_s <= seconds < whole_s
    assert 0.8 * whole.highest_per_s < load.highest_per_s < 1.1 * whole.highest_per_s
    assert all(point.requests >= 662 or point.overloaded for point in load.points)
    if seconds < 25:
        assert load.reason.startswith("a lower bound: the budget ended the search")


def test_too_little_time_for_a_p99_judges_nothing():
    load, spent_s = served(3, target_p99_s=0.05)
    (point,) = load.points
    assert spent_s <= 3 and point.median_s and point.p99_s is None
    assert (load.highest_per_s, load.target_p99_s, load.misses) == (None, None, [])
    assert "the budget ended the search before it found a rate" in load.reason


def test_a_search_that_has_only_missed_does_not_say_that_no_rate_meets_the_target():
    load, _ = served(6, target_p99_s=0.012)
    assert load.misses == [] and load.reason.endswith("and 140 a second missed")


def test_each_given_rate_gets_its_p99_if_the_time_holds_it():
    load, spent_s = served(12, rates=(100, 180))
    assert spent_s <= 12 and all(point.p99_s for point in load.points)
    load, spent_s = served(12, rates=(10, 180))
    assert spent_s <= 12 and [point.p99_s is None for point in load.points] == [True, False]


def test_a_rate_too_low_for_a_p99_in_time_leaves_the_search_its_share():
    load, spent_s = served(20, rates=(10,), target_p99_s=0.05)
    assert spent_s <= 20 and load.highest_per_s >= 140
    assert load.misses == [(10, Miss.UNTOLD)] and "disagrees" not in load.reason


def test_an_overload_is_given_only_what_the_device_can_clear_in_time():
    load, spent_s = served(1.5, rates=(5000,))
    assert load.points[0].overloaded and spent_s <= 1.5


def test_no_budget_changes_no_rate():
    load, _ = served(float("inf"), rates=(10, 100), duration_s=30)
    assert [point.requests for point in load.points] == [300, 3000]


def test_the_tests_share_what_is_left_equally():
    budget = Budget(100.5, began_s=1000)
    assert budget.share(1010, 3, judged=False).end_s == 1040
    assert budget.share(1020, 2, judged=False).end_s == 1060
    assert budget.share(1020, 1, judged=True).end_s == 1090
    assert budget.share(1200, 1, judged=False).seconds == 0
