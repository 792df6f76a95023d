"""The live loop, on a clock that only its calls and sleeps move."""

import gc
import itertools
import random
import sys
import tracemalloc
from pathlib import Path

import pytest

from flopwatt.analysis.queueing import MAX_REQUESTS, Policy, requests_needed, schedule
from flopwatt.analysis.queueing.simulation import simulate
from flopwatt.core.measure.pacing import Pacer, punctual_timers
from flopwatt.core.measure.requests import offer, paced_seconds
from flopwatt.core.measure.timing import Timer
from support.clocks import FakeClock

ONE = Policy()


def run(seconds, rate, requests, policy=ONE, extra=lambda number: 0.0, log=None, **options):
    """`seconds` is the time of each batch size, and `extra` is added to a call by its number."""
    clock, numbers = FakeClock(), itertools.count()

    def call(size):
        start, number = clock.now, next(numbers)
        clock.pass_time(seconds[size] + extra(number))
        if log is not None:
            log.append((size, start * 1e-9, clock.now * 1e-9))
        return size, number

    calls = {size: lambda size=size: call(size) for size in seconds}
    return offer(calls, rate, requests, policy, Timer(clock, clock.pass_time), **options)


def jitter(sd):
    draws = random.Random(1)
    return lambda _: draws.uniform(-1, 1) * sd * 3**0.5


@pytest.mark.parametrize("load", [0.5, 0.8])
def test_mean_wait_is_that_of_an_md1_queue(load):
    # At 80% it takes this many for sampling error to be well inside the tolerance.
    point = run({1: 0.01}, load * 100, 400_000).point
    assert point.mean_wait_s == pytest.approx(load * 0.01 / (2 * (1 - load)), rel=0.05)
    assert point.mean_s == pytest.approx(point.mean_wait_s + 0.01)
    assert point.utilisation == pytest.approx(load, rel=0.001)
    assert point.achieved_per_s == pytest.approx(load * 100, rel=0.001)


def test_fixed_arrivals_do_not_wait_below_capacity():
    point = run({1: 0.01}, 99, 700, Policy("fixed")).point
    assert point.mean_wait_s == pytest.approx(0, abs=1e-8)
    assert point.p99_s == pytest.approx(0.01, abs=1e-8)
    assert point.spin_share == 0


@pytest.mark.parametrize("stall_s", [0.2, 1.0, 8.0])
def test_a_stall_is_charged_to_all_that_waited_and_is_no_overload(stall_s):
    assert run({1: 0.001}, 500, 1000).point.p99_s < 0.01
    point = run({1: 0.001}, 500, 1000, extra=lambda number: stall_s * (number == 500)).point
    assert not point.overloaded
    assert point.p99_s > 0.9 * stall_s


def test_a_stall_while_asleep_is_charged_too():
    clock, sleeps = FakeClock(), itertools.count()
    timer = Timer(clock, lambda seconds: clock.pass_time(seconds + 0.2 * (next(sleeps) == 100)))
    point = offer({1: lambda: clock.pass_time(0.001)}, 500, 1000, ONE, timer).point
    assert point.p99_s > 0.18


@pytest.mark.parametrize("load", [1.05, 2, 1e7])
def test_an_hour_of_overload_ends_in_seconds_and_in_bounded_memory(load):
    tracemalloc.start()
    point = run({1: 0.01}, load * 100, round(load * 100 * 3600), extra=jitter(0.0005)).point
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert point.overloaded and "overloaded" in point.reason
    assert point.duration_s < 10
    assert point.achieved_per_s == pytest.approx(100, rel=0.06)
    assert {point.mean_s, point.median_s, point.p99_s, point.max_s, point.mean_wait_s} == {None}
    assert peak < 10 * MAX_REQUESTS


@pytest.mark.parametrize("most", [1, 8, 64])
@pytest.mark.parametrize("load", [0.8, 0.9, 1.03])
def test_slight_overload_is_told_from_heavy_load(load, most):
    seconds = {size: 1e-4 * size for size in (1, 2, 4, 8, 16, 32, 64)}
    policy = Policy(max_batch=most)
    requests = requests_needed(load * 1e4, policy, 1e5, least_s=0)
    for seed in range(5):
        point = run(seconds, load * 1e4, requests, policy, jitter(1e-5), seed=seed).point
        assert point.overloaded == (load > 1)


def test_a_device_that_slows_down_is_overloaded():
    point = run({1: 0.001}, 600, 2000, extra=lambda number: 0.001 * (number > 1200)).point
    assert point.overloaded


def test_a_slow_spell_that_passes_is_no_overload():
    point = run({1: 0.01}, 70, 4000, extra=lambda number: 0.01 * (1000 < number < 1200)).point
    assert not point.overloaded and point.p99_s > 0.5


def test_a_long_wait_is_no_overload():
    point = run({64: 0.01}, 2, 700, Policy(max_batch=64, max_wait_s=20)).point
    assert not point.overloaded
    assert point.max_s == pytest.approx(20.01)


def test_the_last_batch_does_not_wait_for_a_stream_that_has_ended():
    point = run({8: 0.001}, 100, 701, Policy("fixed", 8, 60)).point
    assert point.max_s == pytest.approx(0.071)


@pytest.mark.parametrize("max_wait_s", [0, 0.004, 1])
@pytest.mark.parametrize("rate", [50, 700])
def test_batches_follow_the_rule(rate, max_wait_s):
    policy, log = Policy(max_batch=5, max_wait_s=max_wait_s), []
    seconds = {size: 0.004 + size * 1e-4 for size in range(1, 6)}
    stretch = run(seconds, rate, 500, policy, log=log)
    waiting, free = schedule(rate, 500, policy) + stretch.start_s, 0
    for size, start, end in log:
        assert start == pytest.approx(max(free, min(waiting[0] + max_wait_s, waiting[4])), abs=1e-8)
        assert size == sum(waiting[:5] <= start + 1e-8)
        waiting, free = waiting[size:], end
    assert stretch.point.requests == sum(size for size, _, _ in log) >= 500
    assert stretch.end_s == pytest.approx(free)


def test_a_batch_is_padded_and_each_size_keeps_its_times_and_last_handle():
    log = []
    stretch = run({1: 0.002, 4: 0.005, 16: 1}, 400, 2000, Policy(max_batch=3), log=log)
    assert [service.batch for service in stretch.service] == [1, 4]
    for service, seconds in zip(stretch.service, (0.002, 0.005), strict=True):
        numbers = [number for number, entry in enumerate(log) if entry[0] == service.batch]
        assert service.count == len(numbers)
        assert service.samples_s == pytest.approx([seconds] * 256)
        assert stretch.handles[service.batch] == (service.batch, numbers[-1])


@pytest.mark.parametrize("policy", [ONE, Policy("fixed", 4, 0.003), Policy("poisson", 4, 0.003)])
def test_live_and_simulated_agree(policy):
    seconds = {1: 0.00171, 4: 0.00313}
    live = run(seconds, 470, 2000, policy).point
    modelled = simulate({size: [each] for size, each in seconds.items()}, 470, policy, 2000)
    for name in ("requests", "mean_batch", "utilisation", "median_s", "p99_s", "mean_wait_s"):
        assert getattr(live, name) == pytest.approx(getattr(modelled, name), rel=1e-4)


def test_percentiles_are_null_until_supported():
    point = run({1: 0.001}, 100, 661).point
    assert point.p99_s is None and point.p90_s and "662" in point.reason
    assert run({1: 0.001}, 100, 662).point.p99_s
    assert run({1: 0.001}, 100, 1).point.median_s == pytest.approx(0.001)


def test_a_probe_stops_once_its_target_is_certainly_missed():
    point = run({1: 0.01}, 80, 10_000, target_p99_s=0.03).point
    assert point.stopped_early and not point.overloaded
    assert 662 <= point.requests < 2000 and point.p99_s > 0.03
    assert run({1: 0.01}, 80, 10_000, target_p99_s=0.2).point.requests == 10_000


def test_the_collector_is_paused():
    clock = FakeClock()

    def call():
        clock.pass_time(0.001)
        return gc.isenabled()

    assert offer({1: call}, 10, 3, ONE, Timer(clock, clock.pass_time)).handles == {1: False}
    assert gc.isenabled()


@pytest.mark.parametrize("late_s", [0, 20e-6, 150e-6])
def test_the_pacer_hides_late_wake_ups_and_spins_little(late_s):
    clock, draws = FakeClock(), random.Random(0)

    def ticking():
        clock.now += 500
        return clock.now

    pacer = Pacer(Timer(ticking, lambda s: clock.pass_time(s + late_s * draws.uniform(0.5, 1.5))))
    moments = range(10_000_000, 510_000_000, 1_000_000)
    late = sorted(pacer.wait_until(moment) - moment for moment in moments)
    assert 0 <= late[0] <= late[250] <= 1000
    assert pacer.spun_ns / 500 < 0.5 * late_s * 1e9 + 3000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has timer slack")
def test_timer_slack_is_put_back():
    slack = Path("/proc/self/timerslack_ns")
    if not slack.exists():
        pytest.skip("this kernel does not show it")
    before = slack.read_text()
    with punctual_timers():
        assert int(slack.read_text()) <= 1
    assert slack.read_text() == before


def test_paced_calls_show_what_a_rest_costs_unless_they_are_long():
    clock, ended = FakeClock(), [0]

    def call():
        clock.pass_time(0.0015 if clock.now - ended[0] > 10_000 else 0.001)
        ended[0] = clock.now

    timer = Timer(clock, clock.pass_time)
    assert 0.0011 < paced_seconds(call, 0.001, timer) < 0.0014
    assert paced_seconds(call, 0.02, timer) is None
