"""Ranks whose clocks disagree still make the same calls."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from flopwatt.core.measure.sustain import Lengths, burst, sustain, sustain_for
from flopwatt.core.measure.timing import MAX_CALLS, Timer, sample, warm_up
from support.clocks import FakeClock, fake_call


def on_ranks(call_seconds, loop):
    """Each rank's result of `loop`, and how many calls it had made at each agreement."""
    values = [0.0] * len(call_seconds)
    barrier = threading.Barrier(len(call_seconds), timeout=10)

    def rank(index):
        clock, made, counts = FakeClock(), [], []
        clock.pass_time(1000.1 * index)

        def run():
            clock.pass_time(call_seconds[index](len(made)))
            made.append(None)

        def largest(value):
            counts.append(len(made))
            values[index] = value
            barrier.wait()
            found = max(values)
            barrier.wait()
            return found

        result = loop(fake_call(run, largest=largest), Timer(clock, clock.pass_time))
        return result, [*counts, len(made)]

    with ThreadPoolExecutor(len(call_seconds)) as pool:
        return list(pool.map(rank, range(len(call_seconds))))


UNEVEN = (lambda _: 0.001, lambda n: 0.0005 + 0.01 * 0.97**n, lambda n: 0.0002 * (1 + n % 7))


@pytest.mark.parametrize(
    "loop",
    [
        lambda call, timer: sample(call, 0.5, 5, timer.clock),
        lambda call, timer: warm_up(call, timer.clock),
        lambda call, timer: sustain(call, 100 + timer.clock() / 1e10, timer),
        lambda call, timer: sustain_for(call, 100.0, timer, Lengths(0.01, 2.0)),
        lambda call, timer: burst(call, 100 + timer.clock() / 1e9, timer),
    ],
)
def test_every_loop_makes_the_same_calls_on_each_rank(loop):
    first, *others = (counts for _, counts in on_ranks(UNEVEN, loop))
    assert first[-1] > 1
    assert others == [first, first]


def test_sampling_lasts_as_long_as_was_asked_on_the_slowest_rank():
    ranks = on_ranks((lambda _: 0.001, lambda _: 0.004), lambda c, t: sample(c, 0.5, 5, t.clock))
    (fast, _), (slow, _) = ranks
    assert fast.elapsed_s == slow.elapsed_s == pytest.approx(0.5, abs=0.005)
    assert (set(fast.nanoseconds), set(slow.nanoseconds)) == ({1_000_000}, {4_000_000})


def test_the_shortest_window_holds_on_the_fastest_rank_too():
    ranks = on_ranks(UNEVEN, lambda call, timer: sustain_for(call, 100.0, timer, Lengths(0.1, 2.0)))
    assert min(window.seconds for window, _ in ranks) >= 2.0


def test_a_call_that_takes_no_time_is_sampled_up_to_the_limit():
    ((samples, _),) = on_ranks((lambda _: 0,), lambda call, t: sample(call, 1, 5, t.clock))
    assert len(samples.nanoseconds) == MAX_CALLS
