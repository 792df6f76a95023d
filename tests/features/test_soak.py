"""A soak's trace and what is made of it, on shapes whose truth is known and on a real card."""

import math
import random
import statistics

import pytest
from msgspec.structs import replace

from flopwatt.features.soak.fade import fade_of
from flopwatt.features.soak.trace import MOST_POINTS, Stretch
from flopwatt.schema.result import over_limit
from flopwatt.schema.soak import SoakTrace
from support.replay import COPY, GEMM, Replay, batches, span
from support.soaks import built, fading, soaked, stretches, trace_of


def recorded(phase, growth):
    """The H200's batches joined into stretches, each with the sensor's last readings."""
    first_s, last_s = span(phase)
    samples = Replay(first_s - 0.1).poll_until(last_s)
    start_s, busy_s, calls = first_s, 0.0, 0
    for begin_s, end_s, count in batches(phase):
        busy_s, calls = busy_s + end_s - begin_s, calls + count
        if busy_s >= min(max(0.02, growth * (start_s - first_s)), 1.0):
            seen = [r for t, r in samples if start_s < t <= end_s]
            seen = seen or [r for t, r in samples if t <= end_s][-1:]
            yield Stretch(
                end_s - first_s,
                busy_s,
                calls,
                statistics.fmean(r.watts for r in seen),
                statistics.fmean(r.clock_hz for r in seen),
                max(r.temperature_c for r in seen),
                tuple({reason for r in seen for reason in r.throttle}),
            )
            start_s, busy_s, calls = end_s, 0.0, 0


def throttled(**since_s):
    """Readings with each reason from its time on."""
    return lambda t: {"throttle": tuple(k.replace("_", " ") for k, s in since_s.items() if t >= s)}


@pytest.mark.parametrize("growth", [0, 0.125, 1])
def test_the_h200_falls_to_652_tflops_under_its_power_cap(growth):
    trace = built(recorded(GEMM, growth))
    fade, teraflops = fade_of(trace), 2 * 8192**3 / 1e12
    assert fade.burst_calls_per_s * teraflops == pytest.approx(768, rel=0.005)
    assert fade.settled_calls_per_s * teraflops == pytest.approx(652, rel=0.005)
    # Time is known to a stretch: this is the end of one that lies nearest to the true 45 ms.
    assert fade.drop_began_s == min(trace.time_s, key=lambda end_s: abs(end_s - 0.045))
    assert (fade.cause, fade.reason, fade.still_falling) == ("power cap", None, False)
    assert fade.settled_watts == pytest.approx(692.7, rel=0.02)


def test_the_h200s_copy_holds_its_rate():
    fade = fade_of(built(recorded(COPY, 0.125)))
    assert fade.settled_calls_per_s == pytest.approx(1945, rel=0.005)
    assert abs(fade.drop) < 0.01
    assert (fade.drop_began_s, fade.cause) == (None, None)


def test_a_day_stays_small_and_loses_nothing():
    def readings(t):
        blip = 40_000 <= t < 40_002
        heat = {"temperature_c": 95.0 if blip else 60.0, "throttle": ("thermal",) * blip}
        return {"watts": 500 + 100 * math.sin(t / 999), **heat}

    day = list(stretches(lambda _: 1000, 86_400, readings=readings, longest_s=2))
    trace = built(day)
    assert len(trace.time_s) <= MOST_POINTS
    assert sum(trace.calls) == sum(stretch.calls for stretch in day)
    assert sum(trace.busy_s) == pytest.approx(day[-1].end_s)
    joules = sum(watts * busy for watts, busy in zip(trace.watts, trace.busy_s, strict=True))
    assert joules == pytest.approx(sum(s.watts * s.busy_s for s in day), rel=1e-4)
    assert (max(trace.temperature_c), trace.throttle.count("thermal") in (1, 2)) == (95, True)
    assert trace.time_s[:8] == pytest.approx([stretch.end_s for stretch in day[:8]])
    assert max(trace.busy_s) < 86_400 / 60
    assert trace.clock_hz == ()


@pytest.mark.parametrize(
    ("duration_s", "at_s"), [(600, 20), (600, 200), (600, 510), (36_000, 20_000)]
)
def test_a_thermal_fade_is_found_whenever_it_begins(duration_s, at_s):
    trace = fading(drop=0.25, at_s=at_s, duration_s=duration_s, noise=0.02, longest_s=2)
    fade = fade_of(trace)
    assert fade.drop == pytest.approx(0.25, abs=0.015)
    assert fade.drop_began_s == pytest.approx(at_s, abs=duration_s / 80)
    assert (fade.cause, fade.still_falling, fade.peak_temperature_c) == ("thermal", False, 88)


def in_turn(t):
    return 1000 if t < 0.05 else 850 if t < 300 else 600


def test_a_power_cap_and_then_heat_are_both_named():
    fade = fade_of(trace_of(in_turn, noise=0.005, readings=throttled(power_cap=0.1, thermal=300)))
    assert fade.drop == pytest.approx(0.4, abs=0.01)
    assert fade.drop_began_s == pytest.approx(0.05, abs=0.005)
    assert (fade.cause, fade.reason) == ("power cap, thermal", None)


def test_the_power_cap_is_not_blamed_for_a_later_fall():
    fade = fade_of(trace_of(in_turn, readings=throttled(power_cap=0.1)))
    assert fade.cause == "power cap"
    assert "another 29%, with no other reason" in fade.reason


@pytest.mark.parametrize("since_s", [0, 40, 450])
def test_a_reason_that_came_at_another_time_is_no_cause(since_s):
    readings = throttled(power_cap=since_s)
    fade = fade_of(trace_of(lambda t: 1000 if t < 200 else 700, readings=readings))
    assert (fade.cause, fade.drop) == (None, pytest.approx(0.3, abs=0.005))
    assert "power cap was recorded, but began at another time" in fade.reason


def test_a_falling_clock_is_told_but_is_no_cause():
    fade = fade_of(fading(drop=0.25, cause=None))
    assert fade.cause is None
    assert "the clock fell from 1,980 to 1,485 MHz" in fade.reason


def test_a_steady_card_with_no_sensor_shows_its_burst():
    fade = fade_of(trace_of(lambda t: 1000 if t < 0.05 else 850, noise=0.005))
    assert (fade.drop, fade.cause) == (pytest.approx(0.15, abs=0.01), None)


def test_warming_up_does_not_hide_a_burst():
    def rate(t):
        return 300 if t < 0.05 else 1000 if t < 0.1 else 800

    fade = fade_of(trace_of(rate, readings=throttled(power_cap=0.1)))
    assert (fade.drop, fade.cause) == (pytest.approx(0.2, abs=0.005), "power cap")


@pytest.mark.parametrize("at_s", [30, 280, 500, 570])
def test_a_brief_dip_is_no_fade(at_s):
    fade = fade_of(trace_of(lambda t: 500 if at_s <= t < at_s + 8 else 1000, noise=0.005))
    assert abs(fade.drop) < 0.02
    assert (fade.drop_began_s, fade.still_falling) == (None, False)


def test_a_dip_before_a_fade_is_not_its_beginning():
    fade = fade_of(trace_of(lambda t: 400 if 100 < t < 130 else 1000 if t < 300 else 800))
    assert fade.drop_began_s == pytest.approx(300, abs=5)
    assert fade.drop == pytest.approx(0.2, abs=0.005)


@pytest.mark.parametrize("rate", [lambda t: 1000 - t / 2, lambda t: 1000 if t < 580 else 600])
def test_a_rate_that_still_falls_has_not_settled(rate):
    assert fade_of(trace_of(rate, noise=0.01)).still_falling


def test_a_gradual_fade_settles():
    def rate(t):
        return 700 + 300 * math.exp(-max(t - 100, 0) / 50)

    fade = fade_of(trace_of(rate, noise=0.01, readings=throttled(thermal=100)))
    assert (fade.drop, fade.cause) == (pytest.approx(0.3, abs=0.01), "thermal")
    assert (fade.drop_began_s, fade.still_falling) == (pytest.approx(100, abs=8), False)


def wandering(seed, spread=0.1, memory_s=3.0):
    """A steady rate with noise that lingers, as a busy neighbour's does."""
    rng, level, then_s = random.Random(seed), 0.0, -math.inf

    def rate(t):
        nonlocal level, then_s
        kept, then_s = math.exp((then_s - t) / memory_s), t
        level = kept * level + math.sqrt(1 - kept**2) * rng.gauss(0, spread)
        return 1000 * math.exp(level)

    return rate


def test_a_noisy_steady_machine_passes_the_gate():
    fades = [fade_of(trace_of(wandering(n), 120, noise=0.1, seed=n)) for n in range(150)]
    assert sum(fade.drop > 0.2 for fade in fades) <= 1
    assert abs(statistics.fmean(fade.drop for fade in fades)) < 0.02


def test_noise_does_not_hide_a_real_drop():
    def fade(seed):
        steady = wandering(seed)
        return fade_of(trace_of(lambda t: steady(t) * (1 if t < 200 else 0.65), noise=0.1))

    assert all(fade(seed).drop > 0.2 for seed in range(20))


@pytest.mark.parametrize("trace", [SoakTrace(), fading(duration_s=1.0)])
def test_too_short_a_soak_has_no_figures_and_fails_its_gate(trace):
    result = soaked(trace, max_drop=0.2)
    assert (result.soak.fade.burst_calls_per_s, result.soak.fade.drop) == (None, None)
    assert "could not be measured" in over_limit(result)
    assert "too short" in over_limit(result)


def test_columns_that_disagree_give_no_figures():
    trace = fading()
    assert fade_of(replace(trace, calls=trace.calls[1:])).drop is None


def test_ragged_traces_give_figures_that_agree():
    rng = random.Random(0)
    for _ in range(300):
        now_s, found = 2.0, []
        for _ in range(rng.randint(8, 30)):
            now_s += rng.choice([0, 0.01, 1, 500])
            reasons = ("thermal",) * rng.randint(0, 1)
            found.append(
                Stretch(now_s, rng.uniform(0.01, 1), rng.randint(1, 999), throttle=reasons)
            )
        trace = built(found)
        fade = fade_of(trace)
        rates = [calls / busy for calls, busy in zip(trace.calls, trace.busy_s, strict=True)]
        for rate in (fade.burst_calls_per_s, fade.settled_calls_per_s):
            assert 0.999 * min(rates) <= rate <= 1.001 * max(rates)
        assert fade.cause or fade.reason


def test_the_gate():
    trace = fading(drop=0.25)
    assert over_limit(soaked(trace, max_drop=0.2)) == (
        "the rate dropped 25.0%, over the limit of 20% (thermal)"
    )
    assert over_limit(soaked(trace, max_drop=0.3)) is None
    assert over_limit(soaked(trace)) is None
