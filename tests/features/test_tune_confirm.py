"""The choice of rates for the load test that confirms a setting, and the pooling of instances."""

import numpy as np
import pytest

from flopwatt.analysis.queueing import Policy
from flopwatt.analysis.queueing.rates import modelled_rate
from flopwatt.analysis.queueing.simulation import simulate
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.timing import Timer
from flopwatt.core.measure.verified import verify
from flopwatt.core.measure.whole_request import served
from flopwatt.features.load.server import BatchServer, OfferLoad, together
from flopwatt.features.tune.confirm import (
    Verdict,
    cannot_confirm,
    confirm_seconds,
    rival_rate,
    try_rates,
)
from flopwatt.schema.tune import Figures, Objective
from support.clocks import FakeClock, FakeDevice

TARGET_S, CALL_S = 0.05, 0.005
MODELLED = modelled_rate({1: [CALL_S]}, TARGET_S)


def tried(slowdown=1.0, seconds=100.0, rival_per_s=0.0):
    """Where calls take `slowdown` times as long as the model was told."""
    points = []

    def offer(rate, requests):
        points.append(simulate({1: [CALL_S * slowdown]}, rate, Policy(), requests))
        return points[-1]

    def left_s():
        return seconds - sum(point.duration_s for point in points)

    found = try_rates(
        offer,
        left_s,
        served_per_s=MODELLED,
        rival_per_s=rival_per_s,
        target_p99_s=TARGET_S,
        places=1,
    )
    return found, points


@pytest.mark.parametrize("slowdown", [1.0, 1.3])
def test_an_honest_winner_passes_at_once_in_the_estimated_time(slowdown):
    found, (point,) = tried(slowdown)
    assert (found.verdict, found.reason) == (Verdict.CONFIRMED, None)
    assert found.confirmed_per_s == point.offered_per_s < found.served_per_s == MODELLED
    assert point.duration_s < confirm_seconds(MODELLED) < point.duration_s + 2


def test_a_lower_rate_is_tried_only_while_it_could_still_win():
    found, (first, second) = tried(1.7, rival_per_s=MODELLED / 2)
    assert found.confirmed_per_s == found.served_per_s == second.offered_per_s < first.offered_per_s
    assert found.lowered and "the queue model's rate is too high" in found.reason
    found, (_,) = tried(1.7, rival_per_s=0.95 * MODELLED)
    assert (found.verdict, found.confirmed_per_s) == (Verdict.MISSED, None)
    found, points = tried(12)
    assert (found.verdict, len(points)) == (Verdict.MISSED, 3)


@pytest.mark.parametrize(("by", "rate"), [("throughput", 90), ("cost", 80), ("latency", 0)])
def test_the_rate_at_which_a_rival_would_win(by, rate):
    best, rival = (
        Figures(latency_s=1, items_per_s=200, served_per_s=served, cost_per_million=cost)
        for served, cost in ((100, 4), (90, 5))
    )
    assert rival_rate(Objective(by), best, rival) == rate
    assert rival_rate(Objective(by), best, None) == 0


def test_too_few_requests_for_a_p99_confirm_nothing():
    found, points = tried(seconds=4)
    assert (found.verdict, found.confirmed_per_s, points) == (Verdict.UNTESTED, None, [])
    assert found.reason == cannot_confirm(MODELLED, 4) and "needs 662 requests" in found.reason
    assert cannot_confirm(MODELLED, 10) is None
    found, (_,) = tried(1.7, seconds=8)
    assert found.verdict == Verdict.MISSED and "needs 662 requests" in found.reason


def shared(calls_s, rate, requests, batch=1):
    parts, proof = [], Proof(device="cuda:0", precision="fp32", error=lambda _: 0.0, tolerance=1e-4)
    for number, call_s in enumerate(calls_s):
        clock = FakeClock()
        timer, call = Timer(clock, clock.pass_time), FakeDevice(clock, call_s).call()
        server = BatchServer(verify(iter([served(call, on_cpu=False)]), proof, timer))
        server.calibrate(batch)
        task = OfferLoad(
            sizes=(batch,),
            rate=rate,
            requests=requests,
            policy=Policy(max_batch=batch),
            share=(number, len(calls_s)),
        )
        parts.append(task.serve({batch: server}, timer))
    return together(parts, rate).point, parts


@pytest.mark.parametrize("batch", [1, 4])
def test_instances_share_the_requests_and_pool_their_latencies(batch):
    point, parts = shared([0.002, 0.002, 0.02], 90, 700, batch)
    assert point.requests == 700 and all(part.point.p99_s is None for part in parts)
    assert point.achieved_per_s == pytest.approx(90, rel=0.02)
    every = np.sort(np.concatenate([np.frombuffer(part.latencies) for part in parts]))
    assert point.p99_s == every[692] > 0.02 > point.median_s
    assert point.utilisation == pytest.approx(
        np.mean([part.point.utilisation for part in parts]), rel=0.03
    )


def test_one_instance_that_falls_behind_overloads_them_all():
    point, _ = shared([0.002, 0.03], 100, 700)
    assert point.overloaded and point.p99_s is None
