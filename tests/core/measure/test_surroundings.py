"""The window that sensors ask for, and the warnings that need no sensor."""

import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.surroundings import Usage, on_battery, others_loaded, usage
from flopwatt.core.measure.sustain import Lengths, sustain_for
from flopwatt.core.measure.timing import Timer
from flopwatt.core.measure.trial import measure
from flopwatt.core.measure.verified import verify
from support.clocks import FakeClock, fake_call


def test_a_window_reaches_its_length_though_the_calls_speed_up():
    clock, ends = FakeClock(), []

    def run():
        clock.pass_time(0.01 if clock.now < 0.7e9 else 0.002)
        ends.append(clock.now / 1e9)

    window = sustain_for(fake_call(run), 100, Timer(clock, clock.pass_time), Lengths(0.5, 1.5))
    assert window.start_s >= 0.5 and 1.5 <= window.seconds < 1.7
    assert window.calls == sum(end > window.start_s + 1e-6 for end in ends)


def test_a_cpu_takes_a_window_only_for_a_sensor():
    def measured(*more):
        clock = FakeClock()
        proof = Proof(device="cpu", precision="fp32", error=sum, tolerance=0.5)
        calls = iter([fake_call(lambda: clock.pass_time(0.001))])
        found = measure(verify(calls, proof, Timer(clock, clock.pass_time)), HostPeak(), *more)
        return found, clock.now / 1e9

    plain, plain_s = measured()
    metered, metered_s = measured(Lengths(1.0, 2.0), lambda: lambda: ["seen"])
    assert plain.window is None and metered.window.seconds >= 2
    assert metered_s - plain_s == pytest.approx(3, rel=0.15)
    assert (metered.round.calls_per_s, metered.warnings) == (metered.window.calls_per_s, ("seen",))


@pytest.mark.parametrize(
    ("cores", "needed", "busy", "own", "loaded"),
    [
        (2, 2, 2.0, 1.9, False),
        (2, 2, 2.0, 1.3, True),
        (64, 2, 22.0, 2.0, False),
        (64, 2, 60.0, 2.0, True),
        (64, None, 22.0, 2.0, True),
        # A sandbox whose counters stand still.
        (8, 8, 0.0, 8.0, False),
    ],
)
def test_other_load_is_what_our_processes_did_not_use(cores, needed, busy, own, loaded):
    before = Usage(wall_s=5, busy_s=100, own_s=10, cores=cores)
    after = Usage(wall_s=6, busy_s=100 + busy, own_s=10 + own, cores=cores)
    assert others_loaded(before, after, needed) is loaded


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux gives the time of ended children")
@pytest.mark.parametrize("is_worker", [True, False])
def test_a_program_is_our_own_load_only_if_a_worker_ran_it(is_worker):
    busy = "import time\nwhile time.process_time() < 0.2: pass"
    child = ["sh", "-c", '"$0" -S -c "$1"; echo; read line', sys.executable, busy]
    before = usage(whole_machine=True, in_worker=False)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(child, start_new_session=is_worker, **pipes) as process:
        process.stdout.readline()
        own_s = usage(whole_machine=True, in_worker=False).own_s - before.own_s
    assert (own_s > 0.15) is is_worker


def test_the_work_of_a_fellow_rank_is_our_own_load(monkeypatch):
    times = SimpleNamespace(user=0.0, system=0.0, children_user=0.0, children_system=0.0)
    fellow = SimpleNamespace(cpu_times=lambda: SimpleNamespace(**{**vars(times), "user": 500.0}))
    me = psutil.Process()
    monkeypatch.setattr(psutil, "Process", lambda pid=None: fellow if pid else me)
    monkeypatch.setattr(me, "parents", list)
    monkeypatch.setattr(me, "children", lambda recursive: [])
    alone = usage(whole_machine=True).own_s
    assert usage(whole_machine=True, fellows=[7]).own_s - alone == pytest.approx(500, abs=1)


@pytest.mark.skipif(not psutil.LINUX, reason="reads sysfs")
@pytest.mark.parametrize(
    ("scope", "plugged", "warned"),
    [("System", False, True), ("System", True, False), ("Device", False, False)],
)
def test_only_the_machines_own_battery_counts(tmp_path, monkeypatch, scope, plugged, warned):
    supply = tmp_path / "class/power_supply/BAT0"
    supply.mkdir(parents=True)
    (supply / "type").write_text("Battery\n")
    (supply / "scope").write_text(f"{scope}\n")
    monkeypatch.setattr(psutil, "sensors_battery", lambda: SimpleNamespace(power_plugged=plugged))
    assert on_battery(tmp_path) is warned
