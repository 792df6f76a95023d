import numpy as np
import pytest
from msgspec.structs import replace

from flopwatt.analysis.queueing import MAX_REQUESTS, Policy, requests_needed, schedule
from flopwatt.analysis.queueing.simulation import capacity, simulate
from flopwatt.features.load.rate_search import highest_rate
from flopwatt.schema.load import LoadPoint

ONE = Policy()


def test_every_rate_sees_the_same_traffic_at_its_exact_rate():
    slow, fast = schedule(10, 5000, ONE), schedule(250, 5000, ONE)
    assert slow[-1] == pytest.approx(500)
    assert slow == pytest.approx(fast * 25)
    assert np.diff(slow).std() == pytest.approx(0.1, rel=0.05)
    assert schedule(10, 5000, ONE, seed=1)[0] != slow[0]


@pytest.mark.parametrize("fields", [("bursty",), ("fixed", 0), ("fixed", 2, float("nan"))])
def test_an_impossible_policy_is_refused(fields):
    with pytest.raises(ValueError, match="no queue"):
        Policy(*fields)


def test_a_batch_needs_a_size_that_holds_it():
    with pytest.raises(ValueError, match="batch of 8"):
        simulate({4: [0.01]}, 10, Policy(max_batch=8))
    assert capacity({4: [0.01], 8: [0.01, 0.03], 16: [1]}, Policy(max_batch=6)) == 300


def test_more_requests_are_needed_near_capacity_within_a_time():
    assert requests_needed(1, ONE, 2) == 662
    assert requests_needed(90, ONE, 100) == 1800
    assert requests_needed(500, ONE, 1000) < requests_needed(800, ONE, 1000) / 4
    assert requests_needed(1e9, ONE) == MAX_REQUESTS


def test_varied_service_times_give_the_pollaczek_khinchine_wait():
    samples = np.random.RandomState(0).permutation([0.005] * 90_000 + [0.055] * 10_000)
    point = simulate({1: samples}, 50, ONE, 100_000)
    assert point.mean_wait_s == pytest.approx(50 * np.square(samples).mean(), rel=0.05)
    assert simulate({1: samples}, 50, ONE) == simulate({1: samples}, 50, ONE)


def test_slow_calls_in_a_spell_make_a_longer_tail_than_the_same_calls_apart():
    spell, apart = [0.01] * 800 + [0.02] * 200, ([0.01] * 4 + [0.02]) * 200
    assert simulate({1: spell}, 50, ONE).p99_s > 2 * simulate({1: apart}, 50, ONE).p99_s


def test_a_short_simulation_meets_the_last_round_too():
    point = simulate({1: [0.01] * 900 + [0.11] * 100}, 1, ONE, requests=100)
    assert point.utilisation == pytest.approx(0.02, rel=0.01)


@pytest.mark.parametrize("load", [0.9, 1.04])
def test_very_varied_service_is_overload_only_above_capacity(load):
    samples = np.random.RandomState(0).exponential(0.1, 256)
    assert simulate({1: samples}, load / samples.mean(), ONE).overloaded == (load > 1)


def test_a_device_that_is_never_idle_while_its_batches_have_room_is_not_overloaded():
    service = {size: [0.1] for size in range(1, 65)}
    for arrivals in ("fixed", "poisson"):
        point = simulate(service, 301, Policy(arrivals, 64), 1000)
        assert point.utilisation > 0.99 and not point.overloaded


def test_overload_shows_before_batches_are_full():
    service = {size: [size * 1e-3] for size in range(1, 257)}
    assert simulate(service, 1050, Policy("fixed", 256), 1000).overloaded


class Probe:
    """A queue with a capacity of 100 a second, whose p99 is 50 ms at 80."""

    def __init__(self, tail=lambda rate, number: None):
        self.rates, self.tail = [], tail

    def __call__(self, rate):
        self.rates.append(rate)
        point = LoadPoint(
            offered_per_s=rate, achieved_per_s=min(rate, 100), requests=1000, duration_s=1
        )
        if rate >= 100:
            return replace(point, overloaded=True, reason="overloaded")
        p99_s = self.tail(rate, len(self.rates)) or 0.01 / (1 - rate / 100)
        return replace(point, p99_s=p99_s, median_s=p99_s / 2, utilisation=rate / 100)


@pytest.mark.parametrize("guess", [10, 90, 100, 130, 1e4])
@pytest.mark.parametrize("truth", [20, 60, 80, 97])
def test_the_search_resolves_to_3_percent_in_few_probes(truth, guess):
    probe = Probe()
    found = highest_rate(probe, 0.01 / (1 - truth / 100), guess)
    assert truth / 1.03 <= found.highest_per_s <= truth * (1 + 1e-9)
    assert found.reason is None
    assert len(probe.rates) <= (10 if guess == 100 else 13)
    rates = [point.offered_per_s for point in found.points]
    assert rates == sorted(set(probe.rates)) and rates[0] < 0.4 * truth


def test_no_rate_under_the_floor_is_probed():
    probe = Probe()
    found = highest_rate(probe, 0.011, 100, lowest_per_s=30)
    assert found.highest_per_s is None and "down to 30 a second" in found.reason
    assert min(probe.rates) == 30


def test_a_service_time_over_the_target_needs_no_probe():
    probe = Probe()
    found = highest_rate(probe, 0.005, 100, service_s=0.01)
    assert (found.highest_per_s, probe.rates) == (None, [])
    assert "10 ms" in found.reason and "5 ms" in found.reason


@pytest.mark.parametrize("stalled", range(1, 9))
def test_one_stalled_probe_does_not_move_the_answer(stalled):
    found = highest_rate(Probe(lambda _, number: number == stalled and 0.5), 0.05, 100)
    assert 80 / 1.03 <= found.highest_per_s <= 80


def test_no_rate_is_reported_above_one_that_fails_twice():
    probe = Probe(lambda rate, _: 40 < rate < 55 and 0.5)
    assert 40 / 1.03 <= highest_rate(probe, 0.05, 100).highest_per_s <= 40


def test_a_target_that_only_a_heavy_load_meets_is_found():
    service, policy = {16: [0.01]}, Policy("fixed", 16, 1.0)
    found = highest_rate(
        lambda rate: simulate(service, rate, policy, 2000), 0.0205, 1600, policy=policy
    )
    assert 1600 / 1.03 <= found.highest_per_s <= 1600.01
    assert "batches fill slowly" in found.reason


def test_a_search_that_never_fails_gives_a_lower_bound():
    def endless(rate):
        return LoadPoint(offered_per_s=rate, achieved_per_s=rate, requests=1, duration_s=1, p99_s=0)

    found = highest_rate(endless, 0.05, 100)
    assert found.highest_per_s == found.points[-1].offered_per_s
    assert "lower bound" in found.reason


@pytest.mark.parametrize("rate", [50, 70, 80])
def test_the_default_traffic_is_typical_even_in_a_short_stretch(rate):
    endless = simulate({1: [0.01]}, rate, ONE, 300_000, seed=1).p99_s
    for requests in (662, 1500, 5000):
        assert simulate({1: [0.01]}, rate, ONE, requests).p99_s == pytest.approx(endless, rel=0.1)


@pytest.mark.parametrize(("call_s", "served"), [(0.001, 700), (0.0199, 701)])
def test_a_late_last_batch_also_serves_the_arrival_after_the_schedule(call_s, served):
    policy = Policy(arrivals="fixed", max_batch=2)
    assert simulate({1: [call_s], 2: [call_s]}, 100, policy, 700).requests == served
