import gc
from itertools import chain, count, repeat

from flopwatt.core.measure.timing import WARM_UP_LIMIT_S, Samples, sample, warm_up
from flopwatt.core.measure.trial import round_of
from support.clocks import FakeClock, fake_call


def taking(clock, seconds):
    times = iter(seconds)
    return fake_call(lambda: clock.pass_time(next(times)))


def test_latency_lasts_until_the_device_has_finished():
    clock = FakeClock()
    call = fake_call(lambda: clock.pass_time(0.001) or 0.009, wait=clock.pass_time)
    assert sample(call, 0.05, clock=clock) == Samples([10_000_000] * 5, 0.05)


def test_a_slow_call_is_still_sampled_the_least_number_of_times():
    clock = FakeClock()
    assert len(sample(taking(clock, repeat(3)), 0.5, 5, clock).nanoseconds) == 5


def test_no_collection_falls_inside_a_call():
    seen = []
    sample(fake_call(lambda: seen.append(gc.isenabled())), 0)
    assert (seen, gc.isenabled()) == ([False], True)


def test_warm_up_lasts_until_times_stop_falling():
    clock = FakeClock()
    call = taking(clock, chain((0.1 * 0.9**i for i in range(20)), repeat(0.01)))
    assert warm_up(call, clock)
    assert clock.now < WARM_UP_LIMIT_S * 1e9
    assert set(sample(call, 0.1, clock=clock).nanoseconds) == {10_000_000}


def test_warm_up_gives_up_on_times_that_keep_falling():
    clock = FakeClock()
    assert not warm_up(taking(clock, (0.5 * 0.9**i for i in count())), clock)


def test_percentiles_come_before_thinning_and_need_enough_samples():
    def of(count):
        return round_of(Samples([i * 10**9 for i in range(1, count + 1)], 1.0))

    assert (of(63).p90_s, of(64).p90_s, of(661).p99_s, of(662).p99_s) == (None, 58, None, 656)
    large = of(2560)
    assert (large.count, large.median_s, large.p99_s) == (2560, 1280.5, 2535)
    assert large.samples_s == tuple(range(1, 2561, 10))
