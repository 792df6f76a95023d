import pytest

from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.slices import SliceTimer
from flopwatt.core.measure.timing import Timer
from flopwatt.core.measure.trial import complete_round, measure
from flopwatt.core.measure.verified import verify
from support.clocks import FakeClock, fake_call

PROOF = Proof(device="cpu", precision="fp32", error=lambda _: 0.0, tolerance=1.0)


def verified_call(clock, call_s, **fields):
    call = fake_call(lambda: clock.pass_time(call_s), **fields)
    return verify(iter([call]), PROOF, Timer(clock, clock.pass_time))


def in_turns(verified, clock):
    timer = SliceTimer(verified)
    timer.warm_up()
    for _ in range(4):
        clock.pass_time(1)  # frozen
        timer.time_slice()
    return complete_round(verified, timer.timed(in_turns=True), HostPeak(), None, False).round


@pytest.mark.parametrize("call_s", [0.0007, 0.007, 0.03, 0.3])
def test_turns_give_every_figure_of_an_unbroken_loop(call_s):
    clock = FakeClock()
    alone = measure(verified_call(clock, call_s), HostPeak()).round
    turns = in_turns(verified_call(clock, call_s), clock)
    for name in ("median_s", "p90_s", "p99_s", "calls_per_s", "first_call_s", "throughput_method"):
        assert getattr(turns, name) == pytest.approx(getattr(alone, name)), name
    assert turns.count >= 5


@pytest.mark.parametrize(("times", "made"), [([0.1] * 9, 2), ([0.4, 0.2] + [0.1] * 7, 4)])
def test_a_long_call_warms_up_until_one_is_no_faster(times, made):
    clock, left = FakeClock(), [1.0, *times]
    call = fake_call(lambda: clock.pass_time(left.pop(0)))
    timer = SliceTimer(verify(iter([call]), PROOF, Timer(clock)))
    assert timer.warm_up() == pytest.approx(0.1)
    assert len(times) - len(left) == made


def test_a_faster_pipeline_gives_the_throughput():
    clock = FakeClock()
    pipeline = fake_call(lambda: clock.pass_time(0.005), wait=lambda _: None)
    measured = in_turns(verified_call(clock, 0.01, pipeline=lambda: pipeline), clock)
    assert (measured.median_s, measured.calls_per_s) == pytest.approx((0.01, 200))
    assert measured.throughput_method == "asynchronous requests"
