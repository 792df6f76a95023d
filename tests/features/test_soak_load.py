import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from flopwatt import Ran
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.timing import Timer
from flopwatt.core.measure.verified import verify
from flopwatt.features.soak.loop import SoakLoop
from flopwatt.schema.cautions import Caution
from support.clocks import FakeClock, FakeDevice, fake_call

RIGHT = np.linspace(1, 2, 1000, dtype=np.float32)
# As for a large case, the reference holds only a sample.
PROOF = Proof(
    device="cuda:0",
    precision="fp32",
    error=lambda outputs: float(np.abs(outputs[0][:10] - RIGHT[:10]).max()),
    tolerance=1e-4,
)


def soak(duration_s, output=lambda _: RIGHT, call_s=0.002, fetch_s=0.0, capped=1.0):
    """`output` is given the seconds since the start, which are negative before it."""
    clock, start_s = FakeClock(), 100.0
    device = FakeDevice(clock, call_s, capped=capped)

    def fetch(_):
        clock.pass_time(fetch_s)
        return [output(clock.now / 1e9 - start_s)]

    load = SoakLoop(verify(iter([device.call(fetch=fetch)]), PROOF, Timer(clock, clock.pass_time)))
    assert load.warmed_up.outcome.status == "ok"
    return load.steps(start_s, duration_s)


def changed(index, by):
    values = RIGHT.copy()
    values[index] += by
    return values


def test_stretches_catch_the_burst_grow_and_leave_no_gap():
    windows = [step.window for step in soak(120, capped=1.25)]
    assert windows[0].start_s == pytest.approx(100, abs=0.003)
    assert windows[0].seconds < 0.03 and windows[0].calls_per_s == pytest.approx(500)
    assert windows[-2].seconds == pytest.approx(1) and windows[-2].calls_per_s == pytest.approx(400)
    assert all(a.end_s == b.start_s for a, b in pairwise(windows))
    assert 220 <= windows[-1].end_s < 220.1


def test_checks_are_frequent_cheap_and_out_of_the_rate():
    steps = list(soak(600, fetch_s=0.1))
    assert 0.97 < sum(step.window.seconds for step in steps) / 600 < 0.99
    assert steps[-1].checks > 90 and steps[-1].checks > steps[-2].checks
    assert {round(step.window.calls_per_s) for step in steps} == {500}


@pytest.mark.parametrize(
    ("index", "by", "words"),
    [
        (0, 1, "relative error"),
        (0, np.nan, "NaN"),
        (500, 1, "differs by 1 "),
        (500, np.nan, "diff"),
    ],
)
def test_corruption_is_found_inside_and_outside_the_references_sample(index, by, words):
    *_, last = soak(600, lambda t: changed(index, by) if t > 300 else RIGHT)
    assert last.last and last.outcome.status == "wrong"
    assert last.outcome.reason.startswith("after 300.") and words in last.outcome.reason


def test_a_change_within_rounding_is_a_warning():
    steps = list(soak(10, lambda t: changed(500, 1e-6) if t > 5 else RIGHT))
    (outcome,) = [step.outcome for step in steps if step.outcome]
    assert (outcome.status, outcome.warnings) == ("ok", (Caution.UNREPEATED,))
    assert steps[-1].window.end_s >= 110


def test_a_backends_warning_outlasts_the_checks():
    clock, warnings = FakeClock(), ("slow-build: it lacks AVX2; build it again",)
    call = replace(FakeDevice(clock, 0.002).call(fetch=lambda _: [RIGHT]), warnings=warnings)
    load = SoakLoop(verify(iter([call]), PROOF, Timer(clock, clock.pass_time)))
    assert load.warmed_up.outcome.warnings == warnings


def test_outputs_that_never_repeat_are_judged_by_the_reference_alone():
    rng = np.random.default_rng(0)
    *early, last = soak(10, lambda t: changed(0 if t > 5 else 500, 1 + rng.random()))
    assert not any(step.outcome for step in early) and early[-1].checks
    assert last.outcome.reason.startswith("after 5.")


def test_the_checked_output_is_of_the_copy_that_ran_last_under_load():
    clock, fetched, made = FakeClock(), [], []

    def copy(number):
        def run():
            clock.pass_time(0.003)
            made.append(number)
            return number, len(made)

        def fetch(handle):
            fetched.append(handle == (number, len(made)))
            return [RIGHT]

        return fake_call(run, fetch=fetch, inspect=lambda: Ran(device="cuda:0", precision="fp32"))

    load = SoakLoop(verify(map(copy, range(7)), PROOF, Timer(clock, clock.pass_time)))
    before = len(made)
    steps = list(load.steps(50, 5))
    assert len(fetched) > 20 and all(fetched)
    # One more wakes the device.
    assert len(made) - before == 1 + sum(step.window.calls for step in steps)


def test_a_day_of_load_leaves_nothing_behind():
    steps = soak(86_400, call_s=1.0, fetch_s=10)
    while next(steps).window.end_s < 80_000:
        pass
    tracemalloc.start()
    count = sum(1 for _ in steps)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count > 6000 and kept < 20_000
