import contextlib
import itertools
import math
import random
import shlex
import time

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flopwatt.sensors.base import Absence, SensorError
from flopwatt.sensors.meter import open_meter, parse_watts
from flopwatt.sensors.meter_lines import lines_per_reading

SECRET = "hunter2"
TICKS = "while :; do printf '{}'; sleep 0.15; done"


def shell(script):
    return shlex.join(["/bin/sh", "-c", script, f"--password={SECRET}"])


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def outcome(channel):
    try:
        return channel.read().watts
    except SensorError as error:
        return str(error)


@pytest.fixture
def started():
    with contextlib.ExitStack() as stack:

        def start(script, **options):
            channel = open_meter(shell(script), **options)
            stack.callback(channel.close)
            return channel

        yield start


@pytest.mark.parametrize("line", [b"12.5", b" 12.5 W\r", b"12.5w", b"+1.25e1 watts"])
def test_a_figure_may_carry_its_unit(line):
    assert parse_watts(line) == 12.5


@pytest.mark.parametrize(
    "line",
    [b"-3", b"0", b"nan", b"inf", b"1e999", b"12,5", b"12 mW", b"1_0", b"5 12", b"\xff", b"1" * 99],
)
def test_anything_else_is_refused(line):
    assert parse_watts(line) is None


@given(st.floats(0.01, 1e6), st.sampled_from(["{}", "{:.2f} W", " {:e}w\r", "+{:.3f} Watts"]))
def test_any_printed_figure_reads_back(watts, form):
    assert parse_watts(form.format(watts).encode()) == pytest.approx(watts, rel=1e-6, abs=0.0051)


@given(st.one_of(st.binary(max_size=99), st.text("0123456789.,e+- W", max_size=8).map(str.encode)))
def test_any_line_gives_its_own_positive_figure_or_none(line):
    if (watts := parse_watts(line)) is not None:
        assert 0 < watts < math.inf and watts == float(line.strip().lower().partition(b"w")[0])


PERIOD_S = st.sampled_from([0.001, 0.01, 0.1, 1, 5])


@given(st.integers(2, 16), PERIOD_S, st.sampled_from([0, 0.01]), st.integers(5, 20))
def test_bursts_are_devices_even_if_they_draw_the_same(devices, period_s, apart, readings):
    times = [(n + apart * d) * period_s for n in range(readings) for d in range(devices)]
    assert lines_per_reading(times, [70.0] * len(times)) == devices


@given(PERIOD_S, st.sampled_from([1, 400]), st.integers(2, 512), st.integers(0, 999))
def test_a_fast_or_buffered_meter_is_one_meter(period_s, buffered, lines, seed):
    rng = random.Random(seed)
    late = [rng.uniform(0, 0.3) for _ in range(lines)]
    times = [(n // buffered * buffered + late[n // buffered]) * period_s for n in range(lines)]
    watts = [rng.gauss(100 if n < 20 else 400, 3) for n in range(lines)]
    assert lines_per_reading(times, watts) == 1


@pytest.mark.parametrize(
    "gap_s",
    [
        lambda rng: 0.2 + rng.lognormvariate(-2.5, 1),
        lambda rng: 1 + 3 * (rng.random() < 0.15),
        lambda rng: rng.lognormvariate(-2.5, 0.8),
    ],
    ids=["slow answers", "retries", "no pause"],
)
def test_a_plug_that_answers_unevenly_is_one_meter(gap_s):
    rng = random.Random(0)
    for _ in range(10):
        times = list(itertools.accumulate(gap_s(rng) for _ in range(40)))
        assert {lines_per_reading(times[:n], [70.0] * n) for n in range(1, 41)} == {1}


def test_plugs_that_are_polled_in_turn_are_suspected_at_once_and_known_later():
    times = [1.2 * n + 0.1 * plug for n in range(7) for plug in range(2)]
    assert lines_per_reading(times[:4], [70.0] * 4, suspected=True) == 2
    assert lines_per_reading(times, [70.0] * 14) == 2


def test_an_early_stall_does_not_refuse_the_meter(started):
    pair = "echo 40; sleep 0.1; echo 40; sleep {}"
    script = f"{pair.format(0.8)}; {pair.format(0.3)}; while :; do echo 40; sleep 0.1; done"
    assert outcome(started(script)) == 40


def test_devices_that_take_even_turns_show_in_their_figures():
    assert lines_per_reading(range(9), [300, 50, 52, 290, 51, 50, 305, 50, 49]) == 3


def test_devices_that_show_only_later_end_the_readings(started, tmp_path):
    file = tmp_path / "lines"
    file.write_text("40\n")
    channel = started(f"while cat {file}; do sleep 0.05; done")
    assert outcome(channel) == 40
    file.write_text("40\n" * 8)
    until(lambda: "8 lines for each reading" in str(outcome(channel)))


def test_the_advised_command_prints_the_total(started):
    remedy = open_meter(shell(r"printf '300\n50\n'")).remedy
    _, _, script = shlex.split(remedy[remedy.index("sh -c") :])
    assert started(script.replace("PROGRAM", r"printf '300 W\n50 W\n'")).read().watts == 350


def test_readings_follow_a_header_and_give_the_period(started):
    script = r"printf 'power (W)\r\n'; while :; do printf '12.5 W\r\n\r\n'; sleep 0.02; done"
    # Each look at this clock finds it half a second on.
    channel = started(script, clock=itertools.count(step=0.5).__next__)
    source = channel.source
    assert (source.scope, source.counter, source.period_s) == ("system", False, 0.5)
    assert source.covers == "the whole system, by the meter sh" and SECRET not in repr(source)
    assert channel.read().watts == 12.5


def test_rubbish_and_an_exit_in_mid_run_are_errors(started, tmp_path):
    file = tmp_path / "line"
    file.write_text("40\n")
    channel = started(f"while cat {file}; do sleep 0.02; done", clock=lambda: 0.0)
    file.write_text(f"login failed: {SECRET}\n")
    until(lambda: outcome(channel) != 40)
    assert "not a positive figure" in outcome(channel) and SECRET not in outcome(channel)
    file.write_text("55\n")
    until(lambda: outcome(channel) == 55)
    file.unlink()
    until(lambda: outcome(channel) == "the meter's program exited")


def test_a_meter_that_goes_quiet_is_an_error(started, tmp_path):
    flag = tmp_path / "quiet"
    channel = started(f"until [ -e {flag} ]; do echo 40; sleep 0.02; done; sleep 60")
    flag.touch()
    until(lambda: outcome(channel) == "the meter stopped printing")


def test_close_ends_the_program_and_its_children(started, tmp_path):
    channel = started(f"sleep 60 & echo $$ $! > {tmp_path}/ids; exec yes 40")
    processes = [psutil.Process(int(pid)) for pid in (tmp_path / "ids").read_text().split()]

    def ended(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    assert not any(map(ended, processes))
    channel.close()
    until(lambda: all(map(ended, processes)))
    assert "exited" in outcome(channel)


@pytest.mark.parametrize(
    ("command", "wait_s", "reason", "remedy"),
    [
        (" ", 20, "empty", "Name a program"),
        (f"plug '{SECRET}", 20, "open quote", "Quote"),
        (f"/{SECRET}/no-plug -p {SECRET}", 20, "the meter no-plug cannot be started", "executable"),
        (f"PASSWORD={SECRET} plug", 20, "the meter cannot be started", "sh -c"),
        (f"'plug -p {SECRET}'", 20, "the meter cannot be started", "executable"),
        (shell("sleep 60"), 0.1, "printed no line in 0.1 s", "buffered"),
        (shell("echo $0; echo $0 >&2"), 20, "printed no figure", "12.5"),
        (shell("echo 40"), 20, "exited", "keep running"),
        (shell(r"printf '300\n50\n'"), 20, "exited after several lines", "one total"),
        (shell(TICKS.format(r"300 W\n50 W\n")), 20, "2 lines for each reading", "one total"),
        (shell(TICKS.format(r"[N/A]\n70\n70\n")), 20, "3 lines for each reading", "one total"),
    ],
)
def test_a_bad_meter_is_absent_and_keeps_its_password(command, wait_s, reason, remedy, capfd):
    absence = open_meter(command, wait_s)
    assert isinstance(absence, Absence) and reason in absence.reason and remedy in absence.remedy
    assert SECRET not in repr(absence) + "".join(capfd.readouterr())
