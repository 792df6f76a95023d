"""Which sources are read for a target, idle power, and a polling process that dies."""

import os

import pytest
from msgspec.structs import replace

from flopwatt import Absence, Device, Reading, UserError
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.sustain import Window
from flopwatt.core.plan.records import Target
from flopwatt.core.power import metering
from flopwatt.core.power.coverage import coverage_of
from flopwatt.core.power.polling import Polling, idle_watts
from flopwatt.core.runner.request import Request
from flopwatt.features.inventory.view import devices_data, devices_document
from flopwatt.output.text import to_text
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Round, Status
from flopwatt.schema.run import Machine, Selection
from flopwatt.sensors.poller import Readings, SensorReport, SourceSamples, now
from support import planted_sensors
from support.shell import Shell, wait_until

CPU, GPU = Device(slot="cpu"), Device(slot="cuda:0", pci="0000:3b:00.0")
HOST = planted_sensors.steady.source
CARD = replace(HOST, name="card", scope="device", kinds=(), pci=GPU.pci, period_s=0.5)
BATTERY = replace(HOST, name="battery", scope="system", period_s=10.0)
DENIED = SensorReport(
    name="rapl", absences=(Absence(reason="permission denied", remedy="Use chmod.", source=HOST),)
)
TIMED = Outcome(status=Status.OK, round=Round(count=1, median_s=1.0), window=Window(100, 10, 12))


def found(*sources):
    return [SensorReport(name="planted", sources=sources)]


def test_the_window_suits_the_slowest_source_that_is_worth_the_wait():
    assert coverage_of(CPU, found(CARD)).lengths is None
    assert coverage_of(CPU, found(CARD, HOST, BATTERY)).lengths.window_s == pytest.approx(0.8)
    assert coverage_of(GPU, found(CARD, HOST, BATTERY)).lengths.window_s == pytest.approx(2)
    assert coverage_of(CPU, found(BATTERY)).lengths.window_s == pytest.approx(40)


def test_a_missing_figure_says_why_and_costs_no_process(monkeypatch):
    monkeypatch.setattr(metering, "Polling", None)
    targets = [Target(backend="torch", device=device) for device in (CPU, GPU)]
    coverage = {target.name: coverage_of(target.device, [DENIED]) for target in targets}
    denied, off = metering.Metering(coverage, (), None), metering.Metering({}, (), None)
    assert denied.begin(targets[0]).lengths is None
    assert [denied.finish(target, TIMED).round.energy.reason for target in targets] == [
        "rapl: permission denied",
        "no power sensor for this device",
    ]
    assert off.finish(targets[0], TIMED).round.energy.reason == "sensors were turned off"


def level(reading):
    return SourceSamples(samples=tuple((9 + n / 10, reading) for n in range(31)))


@pytest.mark.parametrize("device", [CPU, GPU])
@pytest.mark.parametrize(("watts", "shown"), [(0.12, None), (48.0, 48), (120.0, 120)])
def test_a_system_cannot_draw_far_less_than_its_part(device, watts, shown):
    wall = replace(HOST, name="wall", scope="system", kinds=())
    series = {"wall": level(Reading(watts=watts)), "steady": level(Reading(watts=50.0))}
    coverage = coverage_of(device, found(HOST, wall))
    measured = metering.with_energy(TIMED, coverage, Readings(series=series), {}).round
    read = {energy.source: energy for energy in (measured.energy, *measured.other_energy)}
    assert (read["wall"].watts, read["steady"].watts) == pytest.approx((shown, 50))
    assert ("check its unit" in (read["wall"].reason or "")) == (shown is None)


def test_a_round_takes_each_source_apart_and_the_warnings_of_its_own():
    capped = Reading(watts=500.0, throttle=("power cap",))
    readings = Readings(series={"card": level(capped), "steady": level(Reading(watts=50.0))})
    coverage = coverage_of(GPU, found(CARD, HOST))
    outcome = metering.with_energy(TIMED, coverage, readings, {"card": 70.0})
    own, (host,) = outcome.round.energy, outcome.round.other_energy
    assert (own.joules_per_call, host.joules_per_call) == pytest.approx((10, 1))
    assert (own.idle_watts, host.idle_watts) == (70, None)
    assert outcome.warnings == (Caution.POWER_CAPPED,)


class Cooling:
    def __init__(self, watts):
        self.watts, self.time_s = watts, 0.0

    def watch(self, sources):
        pass

    def sleep(self, seconds):
        self.time_s += seconds

    def take(self, sources, start_s, end_s):
        times = [start_s + (end_s - start_s) * n / 4 for n in range(5)]
        samples = tuple((t, Reading(watts=self.watts(t))) for t in times)
        return Readings(series={HOST.name: SourceSamples(samples=samples)})


@pytest.mark.parametrize(
    ("watts", "idle"),
    [(lambda t: max(70, 300 - 100 * t), {"steady": 70}), (lambda t: 900 * 0.7**t, {})],
)
def test_idle_power_is_taken_only_once_it_has_stopped_falling(watts, idle):
    card = Cooling(watts)
    assert idle_watts(card, [HOST], lambda: card.time_s, card.sleep) == pytest.approx(idle)


def test_a_polling_process_that_dies_gives_a_reason_and_is_replaced(tmp_path, monkeypatch):
    shell, fault = Shell(tmp_path), tmp_path / "fault"
    shell.register("sensors", crashes="support.planted_sensors:crashes")
    monkeypatch.setitem(os.environ, "PYTHONPATH", shell.env["PYTHONPATH"])
    monkeypatch.setitem(os.environ, "PLANTED_FAULT", str(fault))
    with Polling(["crashes"]) as polling:
        sources, start_s = polling.reports()[0].sources, now()

        def series():
            return polling.take(sources, start_s, now()).series["crashes"]

        fault.touch()
        polling.watch(sources)
        wait_until(lambda: series().failure)
        assert "the polling process failed" in series().failure
        fault.unlink()
        polling.watch(sources)
        wait_until(lambda: series().samples)
        assert series().failure is None


@pytest.mark.parametrize(
    "fields", [{"meter": " "}, {"meter": "a\0"}, {"meter": "plug", "energy": False}]
)
def test_a_meter_that_makes_no_sense_is_refused(fields):
    with pytest.raises(UserError):
        Request(selection=Selection(), **fields)


def test_devices_lists_sources_remedies_and_absent_hardware():
    none = (Absence(reason="no such thing", present=False),)
    sensors = [*found(CARD), DENIED, *(SensorReport(name=n, absences=none) for n in ("a", "b"))]
    parts = Machine(host="h", hardware="h"), [], [], sensors
    text = " ".join(to_text(devices_document(*parts)).split())
    assert "card the CPU; device scope, power every 0.5 s" in text
    assert "not read: permission denied Use chmod. no hardware a, b" in text
    data = devices_data(*parts)
    assert data["sensors"] == [CARD]
    assert [absent["present"] for absent in data["absent_sensors"]] == [True, False, False]
