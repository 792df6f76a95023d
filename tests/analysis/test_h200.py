"""The recording of an H200, through the real sensor and the energy code."""

import functools
import statistics

import pytest

from flopwatt.analysis.energy import cautions_of, trace_of, watts_over, window_needed
from flopwatt.schema.cautions import Caution
from support.energy import window_energy
from support.replay import BURSTS, COPY, GEMM, Replay, calls_between, span

# When polling starts, which shifts it against the counter's steps, and how late a poll may be.
POLLING = [(0.0, 0.0), (0.005, 0.0), (0.01, 0.0), (0.0, 0.005)]


@functools.cache
def recorded(offset_s=0.0, late_s=0.0):
    replay = Replay(offset_s)
    return replay.channel.source, replay.poll_until(51.5, late_s)


def windows(phase, polling, after_s):
    """The energy of each 1.5 s window from `after_s` into a phase, 20 ms apart."""
    source, samples = recorded(*polling)
    first_s, last_s = span(phase)
    samples = [sample for sample in samples if first_s <= sample[0] <= last_s]
    start_s = first_s + after_s
    while (end_s := start_s + 1.5) <= last_s:
        calls = calls_between(phase, start_s, end_s)
        yield window_energy(source, samples, start_s, end_s, calls, None)
        start_s += 0.02


@pytest.mark.parametrize("polling", POLLING)
@pytest.mark.parametrize(("phase", "watts", "joules"), [(GEMM, 692.7, 1.168), (COPY, 649.4, 0.334)])
def test_every_steady_window_is_within_two_percent(phase, watts, joules, polling):
    energies = list(windows(phase, polling, after_s=2))
    assert len(energies) > 200
    assert {energy.reason for energy in energies} == {None}
    assert max(abs(energy.watts / watts - 1) for energy in energies) < 0.02
    assert max(abs(energy.joules_per_call / joules - 1) for energy in energies) < 0.02


@pytest.mark.parametrize("polling", POLLING)
@pytest.mark.parametrize(("phase", "watts", "joules"), [(GEMM, 692.7, 1.168), (COPY, 649.4, 0.334)])
def test_the_ramp_is_long_enough(phase, watts, joules, polling):
    ramp_s, window_s = window_needed(recorded()[0])
    energy = next(windows(phase, polling, after_s=ramp_s))
    assert window_s == pytest.approx(1.5)
    assert (energy.watts, energy.joules_per_call) == pytest.approx((watts, joules), rel=0.02)


def test_the_idle_card():
    assert watts_over(*recorded(), 3.0, 5.0, idle=True) == pytest.approx(124, rel=0.02)
    assert cautions_of(*recorded(), 3.0, 5.0) == []


def test_the_power_cap_is_reported_and_traced():
    source, samples = recorded()
    first_s, _ = span(GEMM)
    for second in range(1, 18):
        start_s = first_s + second
        assert cautions_of(source, samples, start_s, start_s + 1.5) == [Caution.POWER_CAPPED]
    trace = trace_of([s for s in samples if s[0] > first_s - 0.2], [], first_s + 0.5, first_s + 2)
    assert (trace.throttle[0], trace.throttle[-1]) == ("", "power cap")
    assert trace.clock_hz[-1] < 1.6e9 < trace.clock_hz[0]
    assert trace.watts[0] == pytest.approx(124, rel=0.02)
    # Under the cap, instant power swings between 530 and 760 W from one step to the next.
    steady = [watts for t, watts in zip(trace.time_s, trace.watts, strict=True) if t >= 0]
    assert statistics.fmean(steady) == pytest.approx(692.7, rel=0.05)


@pytest.mark.parametrize("phase", BURSTS)
def test_a_burst_gives_null_with_a_reason(phase):
    energy = window_energy(*recorded(), *span(phase), calls_between(phase, *span(phase)), None)
    assert (energy.watts, energy.joules_per_call) == (None, None)
    assert energy.reason == "the load was too short for nvml, which needs 2 s"
