"""Energy over the devices of a case's ranks."""

import pytest
from msgspec.structs import replace

from flopwatt import Device, Reading
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.sustain import Window
from flopwatt.core.power.coverage import coverage_of
from flopwatt.core.power.groups import MeteredRank, with_total_energy
from flopwatt.core.power.metering import with_energy
from flopwatt.schema.cautions import Caution
from flopwatt.schema.power import Throttle
from flopwatt.schema.result import Round, Status
from flopwatt.sensors.poller import Readings, SensorReport, SourceSamples
from support import planted_sensors

HOST = planted_sensors.steady.source
WALL = replace(HOST, name="wall", scope="system", kinds=())
CPU = Device(slot="cpu")
GPUS = [Device(slot=f"cuda:{n}", pci=f"0000:3{n}:00.0") for n in range(3)]
CARDS = [
    replace(HOST, name=f"card{n}", scope="device", kinds=(), pci=GPUS[n].pci) for n in range(3)
]
WATTS = {"card0": 100.0, "card1": 200.0, "card2": 400.0, "steady": 50.0, "wall": 1000.0}
# 50 calls a second.
TIMED = Outcome(status=Status.OK, round=Round(count=1, median_s=1.0), window=Window(100, 10, 12))


def level(**reading):
    return SourceSamples(samples=tuple((9 + n / 10, Reading(**reading)) for n in range(31)))


def metered(device, sources, **series):
    coverage = coverage_of(device, [SensorReport(name="planted", sources=tuple(sources))])
    series = {name: level(watts=watts) for name, watts in WATTS.items()} | series
    idle = {name: watts / 10 for name, watts in WATTS.items()}
    return with_energy(TIMED, coverage, Readings(series=series), idle), coverage


def together(members, sources, **series):
    return metered(Device(slot="group", members=tuple(members)), sources, **series)[0]


def across_nodes(*nodes):
    """Each node is given as its ranks' devices and its sources."""
    ranks = []
    for number, (devices, sources) in enumerate(nodes):
        for device in devices:
            outcome, coverage = metered(device, sources)
            ranks.append(
                MeteredRank(f"n{number}", outcome.round, coverage.own and coverage.own.origin)
            )
    return with_total_energy(ranks[0].round, ranks)


def test_a_group_draws_what_its_own_cards_draw():
    measured = together(GPUS[:2], [*CARDS, HOST, WALL]).round
    energy = measured.energy
    assert (energy.watts, energy.joules_per_call, energy.idle_watts) == pytest.approx((300, 6, 30))
    assert (energy.scope, measured.trace) == ("device", None)
    assert [each.source for each in measured.other_energy] == ["steady", "wall"]


SECOND_DIE = replace(CARDS[1], same_as="card0")


@pytest.mark.parametrize(
    ("devices", "sources", "watts"),
    [
        ([CPU] * 3, [HOST], 50),
        (GPUS, [CARDS[0], CARDS[2], WALL], 1000),
        (GPUS, [CARDS[0], SECOND_DIE, CARDS[2]], 600),
    ],
)
def test_no_power_is_counted_twice(devices, sources, watts, monkeypatch):
    monkeypatch.setitem(WATTS, "card0", WATTS["card1"])
    assert together(devices, sources).round.energy.watts == pytest.approx(watts)
    node = (devices, sources)
    assert across_nodes(node).energy.watts == pytest.approx(watts)
    assert across_nodes(node, node).energy.watts == pytest.approx(2 * watts)


def test_a_device_with_no_reading_leaves_the_group_with_none():
    absent = together(GPUS, CARDS[:2]).round.energy
    assert (absent.watts, absent.reason) == (None, "cuda:2: no power sensor for this device")
    failed = together(GPUS, CARDS, card1=SourceSamples(failure="it hung")).round.energy
    assert (failed.watts, failed.reason) == (None, "1 of 3 sources gave no figure: steady: it hung")
    assert across_nodes((GPUS, CARDS), (GPUS, CARDS[:2])).energy.watts is None


def test_cards_on_one_node_are_not_added_to_the_whole_of_another():
    energy = across_nodes((GPUS, CARDS), (GPUS, [WALL])).energy
    assert (energy.watts, energy.reason) == (None, "the ranks' sensors cover different things")


def test_sources_beside_are_added_only_if_every_node_has_them():
    measured = across_nodes((GPUS, [*CARDS, HOST, WALL]), (GPUS, [*CARDS, HOST]))
    assert measured.energy.watts == pytest.approx(1400)
    assert [(e.source, round(e.watts)) for e in measured.other_energy] == [("steady", 100)]


def test_any_card_that_is_held_down_warns():
    hot = level(watts=400.0, throttle=(Throttle.THERMAL,))
    assert together(GPUS, CARDS, card2=hot).warnings == (Caution.THERMAL,)
