"""Throughput, device time and cold caches, on a device that keeps a clock of its own."""

from dataclasses import replace

import numpy as np
import pytest

from flopwatt import Device, Job, NoProfile, Profile
from flopwatt.backends.numpy import backend
from flopwatt.backends.spans import Span, profile_of
from flopwatt.core.measure.cold import prepare_copies, rotating
from flopwatt.core.measure.device_time import (
    NO_PROFILER,
    NOT_REACHED,
    awaiting_profiler,
    profile_call,
)
from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.timing import Timer
from flopwatt.core.measure.trial import measure
from flopwatt.core.measure.verified import verify
from flopwatt.graph.data import generate
from flopwatt_kernels.gemm import gemm
from support.clocks import FakeClock, FakeDevice


def measured(clock, *calls):
    proof = Proof(device="cuda:0", precision="fp32", error=sum, tolerance=0.5)
    return measure(verify(iter(calls), proof, Timer(clock, clock.pass_time)), HostPeak())


def test_latency_waits_for_the_device_and_throughput_hides_the_launch():
    clock = FakeClock()
    found = measured(clock, FakeDevice(clock, busy_s=1e-3, launch_s=4e-4).call())
    assert found.round.median_s == pytest.approx(1.4e-3)
    assert found.round.calls_per_s == pytest.approx(1000, rel=0.002)
    assert found.round.throughput_method == "queued calls"
    assert found.round.device_time_reason == NO_PROFILER


def test_burst_and_sustained_rates_are_kept_apart():
    clock = FakeClock()
    found = measured(clock, FakeDevice(clock, busy_s=1e-3, capped=1.25).call())
    assert (found.round.burst_calls_per_s, found.round.calls_per_s) == pytest.approx((1000, 800))


def test_a_pipeline_gives_the_throughput_and_is_checked_too():
    clock = FakeClock()
    lanes = FakeDevice(clock, busy_s=5e-4).call(depth=4)
    single = FakeDevice(clock, busy_s=1e-3)
    found = measured(clock, single.call(pipeline=lambda: lanes))
    assert (found.round.median_s, found.round.calls_per_s) == pytest.approx((1e-3, 2000))
    assert found.round.throughput_method == "asynchronous requests"
    slow = FakeDevice(clock, busy_s=2e-3).call(depth=4)
    found = measured(clock, single.call(pipeline=lambda: slow))
    assert found.round.calls_per_s == pytest.approx(1000)
    assert found.round.throughput_method == "queued calls"
    found = measured(clock, single.call(pipeline=lambda: replace(lanes, fetch=lambda _: [1])))
    assert (found.status, found.round) == ("wrong", None)


def test_a_cold_run_shares_its_calls_among_the_copies_and_checks_them():
    clock = FakeClock()
    device, used = FakeDevice(clock, busy_s=1e-3), []
    copies = [
        replace(device.call(), run=lambda i=i: (used.append(i), device.run())) for i in range(3)
    ]
    assert measured(clock, *copies).status == "ok"
    assert used[3:12] == [0, 1, 2] * 3
    found = measured(clock, copies[0], replace(copies[1], fetch=lambda _: [1]))
    assert (found.status, found.reason[:9]) == ("wrong", "on a copy")


def test_copies_share_no_memory():
    graph = gemm.build({"m": 4, "n": 4, "k": 4, "batch": 1})
    data = generate(graph, "fp32")
    job = Job(graph=graph, data=data, precision="fp32", device=Device(slot="cpu"), threads=1)
    first, second = prepare_copies(backend, job, 2)
    expected = first.fetch(first.run())[0].copy()
    for value in data.values():
        value[:] = 0
    both = rotating([first, second])
    assert not first.fetch(both.run())[0].any()
    np.testing.assert_array_equal(second.fetch(both.run())[0], expected)


def test_profiling_waits_until_it_is_asked_for():
    clock, asked = FakeClock(), []

    def profile(run, calls):
        asked.append(calls)
        return Profile(seconds=9e-4, method="profiler")

    def refuse(run, calls):
        raise NoProfile("not permitted")

    device = FakeDevice(clock, busy_s=1e-3)
    calls = [device.call(profile=each) for each in (profile, refuse)]
    for call in calls:
        found = awaiting_profiler(measured(clock, call), call)
        assert (found.held, found.round.device_time_reason, asked) == (True, NOT_REACHED, [])
    timer = Timer(clock, clock.pass_time)
    assert (profile_call(calls[0], 1e-3, timer).seconds, asked) == (9e-4, [20])
    assert profile_call(calls[1], 1e-3, timer) == "not permitted"


def test_busy_time_counts_overlaps_once_and_gaps_not_at_all():
    spans = [Span("a", 0, 100), Span("b", 50, 100), Span("a", 1000, 100), Span("b", 1020, 30)]
    found = profile_of(spans[::-1], 2)
    assert (found.seconds, found.kernels) == (pytest.approx(125e-9), ("a", "b"))


@pytest.mark.parametrize("spans", [[], [Span("a", 0, 5)] * 3, [Span("a", 0, 0)] * 2])
def test_a_trace_that_is_empty_or_lost_events_gives_no_figure(spans):
    with pytest.raises(NoProfile):
        profile_of(spans, 2)
