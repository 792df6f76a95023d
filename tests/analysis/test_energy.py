import random

import msgspec
import pytest
from msgspec.structs import replace

from flopwatt.analysis.energy import (
    cautions_of,
    sources_for,
    trace_of,
    watts_over,
    window_needed,
)
from flopwatt.analysis.summary import summarize
from flopwatt.schema.cautions import Caution
from flopwatt.schema.power import Energy, Reading, Source, Throttle, Trace
from flopwatt.schema.result import Round, Work
from support.energy import window_energy
from support.records import bare


def source(name, scope, **fields):
    fields = {"counter": True, "period_s": 0.1, **fields}
    return Source(name=name, sensor=name.partition(":")[0], scope=scope, covers="", **fields)


CARD = source("nvml:a", "device", uuids=("GPU-a", "MIG-a1"), pci="0000:3b:00.0")
TWIN = source("nvml:b", "device", uuids=("GPU-b",), pci="0000:5e:00.0")
RAPL = source("rapl", "package", period_s=0.001, kinds=("cpu", "gpu", "npu"))
PSYS = source("rapl:psys", "system", period_s=0.001)
METER = source("meter", "system", counter=False, period_s=1.0)


def counting(joules, times=None):
    times = times or [n / 100 for n in range(201)]
    return [(t, Reading(joules=joules(t))) for t in times]


def stepping(t):
    return 30 * int(t * 10 + 0.35)


def test_the_window_suits_the_sensor():
    assert window_needed(CARD)[1] == pytest.approx(1.5)
    assert window_needed(RAPL)[1] == 0.5
    ramp_s, window_s = window_needed(replace(METER, lag_s=3.0))
    assert ramp_s > 3
    assert window_s > window_needed(METER)[1] >= 4


def test_a_stepping_counter_gives_its_rate():
    energy = window_energy(CARD, counting(stepping), 0.21, 1.81, 400, 50.0)
    assert (energy.watts, energy.joules_per_call) == pytest.approx((300, 1.2))
    assert (energy.idle_watts, energy.method, energy.reason) == (50.0, "counter slope", None)


def test_a_late_step_that_catches_up_is_no_stall():
    late = counting(lambda t: stepping(0.8 if 0.8 < t < 1.07 else t))
    assert watts_over(CARD, late, 0, 2) == pytest.approx(300, rel=0.01)


def test_uneven_polls_do_not_bend_a_fast_counter():
    rng = random.Random(1)
    times = sorted(n / 20 + rng.uniform(0, 0.04) for n in range(14))
    assert watts_over(RAPL, counting(lambda t: 45 * t, times), 0.1, 0.6) == pytest.approx(45)


def test_power_is_integrated_over_time_and_only_without_a_counter():
    samples = [(t, Reading(watts=10 + t)) for t in (0, 0.1, 0.2, 0.3, 2, 4)]
    energy = window_energy(METER, samples, 0, 4, 8, None)
    assert (energy.watts, energy.method) == (pytest.approx(12), "integrated power")
    both = [(t, replace(reading, watts=1.0)) for t, reading in counting(stepping)]
    assert watts_over(CARD, both, 0, 2) == pytest.approx(300)


@pytest.mark.parametrize(
    ("samples", "reason"),
    [
        ([], "no readings"),
        (counting(stepping)[:120], "gap"),
        (counting(stepping)[:50] + counting(stepping)[120:], "gap"),
        (counting(lambda t: 7), "frozen"),
        (counting(lambda t: stepping(min(t, 1.2))), "frozen"),
        (counting(lambda t: stepping(min(t, 0.8) + max(t - 1.1, 0))), "frozen"),
        (counting(lambda t: int(t / 0.45)), "too few steps"),
        (counting(lambda t: stepping(t) % 400), "backward"),
        (counting(lambda t: stepping(t) + 900 * (t > 1)), "jumped"),
        (counting(lambda t: stepping(t) * 1000), "implausible"),
    ],
)
def test_a_doubtful_counter_gives_null_with_a_reason(samples, reason):
    energy = window_energy(CARD, samples, 0, 2, 100, 50.0)
    assert (energy.joules_per_call, energy.watts, energy.source) == (None, None, "nvml:a")
    assert reason in energy.reason


@pytest.mark.parametrize("values", [(0, 0, 0, 0), (9, -1, 9, 9), (9, float("nan"), 9, 9)])
def test_implausible_power_gives_no_figure(values):
    samples = [(t, Reading(watts=watts)) for t, watts in enumerate(values)]
    assert "implausible" in watts_over(METER, samples, 0, 4)


def test_only_idle_power_may_have_a_short_window():
    assert "too short" in watts_over(CARD, counting(stepping), 0, 0.4)
    assert watts_over(CARD, counting(stepping), 0, 0.4, idle=True) == pytest.approx(300)


def test_cautions_follow_what_lasted_in_the_window():
    def held(t):
        return (Throttle.POWER,) if t < 1.02 else (Throttle.THERMAL,)

    samples = [(n / 100, Reading(throttle=held(n / 100))) for n in range(200)]
    assert cautions_of(CARD, samples, 0, 1) == [Caution.POWER_CAPPED]
    assert cautions_of(CARD, samples, 1, 2) == [Caution.THERMAL]
    flagged = replace(CARD, shared=True, on_battery=True)
    assert cautions_of(flagged, [], 0, 1) == [Caution.ON_BATTERY, Caution.SHARED_SENSOR]


@pytest.mark.parametrize(
    ("device", "sources", "own", "others"),
    [
        (("cuda", "MIG-a1", None), [TWIN, CARD, PSYS, RAPL], CARD, [RAPL, PSYS]),
        (("cuda", None, "0000:5E:00.0"), [CARD, TWIN], TWIN, []),
        (("cuda", "GPU-c", "0000:01:00.0"), [CARD, RAPL], None, [RAPL]),
        (("cuda", None, "0000:01:00.0"), [RAPL, PSYS], None, [RAPL, PSYS]),
        (("cuda", None, "0000:01:00.0"), [PSYS, METER], METER, [PSYS]),
        (("gpu", None, "0000:00:02.0"), [RAPL, PSYS], PSYS, [RAPL]),
        (("npu", None, None), [RAPL], None, [RAPL]),
        (("npu", None, None), [RAPL, PSYS, METER], METER, [RAPL, PSYS]),
        (("cpu", None, None), [CARD, METER, RAPL], RAPL, [METER]),
        (("cpu", None, None), [CARD], None, []),
    ],
)
def test_a_device_gets_the_source_nearest_to_it(device, sources, own, others):
    assert sources_for(*device, sources) == (own, others)


def test_a_trace_is_small_and_keeps_a_brief_throttle():
    samples = counting(stepping, [n / 100 for n in range(1001)])
    samples[500] = (5.0, replace(samples[500][1], throttle=(Throttle.THERMAL,)))
    trace = trace_of(samples, [(t / 2, 0.5, 2**30) for t in range(21)], 1.0, 10.0)
    assert len(trace.time_s) == len(trace.watts) == len(trace.cpu_load) == 48
    assert trace.time_s[0] < 0 < trace.time_s[-1] <= 9
    assert set(trace.watts) == {300}
    assert (trace.throttle.count("thermal"), trace.clock_hz) == (1, ())
    assert set(trace.memory_bytes) == {2**30, None}
    assert len(msgspec.json.encode(trace)) < 1500
    assert trace_of([], [], 0, 1) == Trace()


def read(of, joules):
    return window_energy(of, counting(lambda t: 100 * t), 0, 2, 200 / joules, 20.0)


def summary(*rounds, **fields):
    rounds = [Round(count=1, median_s=1, energy=own, other_energy=rest) for own, *rest in rounds]
    return summarize(bare(rounds=tuple(rounds), work=Work(flops=1000, items=4), **fields))


def test_each_source_is_summarized_by_itself():
    beside = read(RAPL, 0.5), read(PSYS, 3), read(source("wall", "system"), 4)
    result = summary(*((read(CARD, j), *beside) for j in (1.9, 2, 2.1)))
    own, (host, platform, system) = result.energy, result.other_energy
    assert own.low < own.joules_per_call < own.high
    assert own.joules_per_call == pytest.approx(2, rel=1e-3)
    assert (own.flops_per_joule, own.items_per_joule) == pytest.approx((500, 2), rel=1e-3)
    assert (own.watts, own.idle_watts) == pytest.approx((100, 20))
    assert (host.joules_per_call, host.flops_per_joule) == (pytest.approx(0.5), None)
    assert (platform.joules_per_call, platform.flops_per_joule) == (pytest.approx(3), None)
    assert system.flops_per_joule == pytest.approx(250)


def test_a_source_that_fails_in_one_round_has_no_figure_and_the_others_stand():
    failed = window_energy(CARD, [], 0, 2, 1, None)
    result = summary((read(CARD, 2), read(RAPL, 1)), (failed, read(RAPL, 1)))
    assert (result.energy.watts, result.energy.reason) == (None, failed.reason)
    assert result.other_energy[0].watts == pytest.approx(100)
    assert result.latency_s.median == 1


def test_another_source_never_stands_in_for_one_that_vanished():
    result = summary((read(CARD, 2), read(PSYS, 4)), (read(PSYS, 4),))
    assert (result.energy.watts, result.energy.reason) == (None, "nvml was not read in every round")
    assert [energy.source for energy in result.other_energy] == ["rapl:psys"]


def test_a_result_without_a_sensor_keeps_its_reason_and_stays_small():
    energy = summary((None,), energy=Energy(reason="none")).energy
    assert msgspec.json.encode(energy) == b'{"joules_per_call":null,"watts":null,"reason":"none"}'
