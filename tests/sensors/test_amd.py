import os
import shutil
import sys

import pytest

from flopwatt.schema.power import Reading
from flopwatt.sensors.amd import AmdSensor
from flopwatt.sensors.base import Absence, SensorError
from support.hardware import plug, write

PCI, HWMON = "0000:c1:00.0", "hwmon/hwmon3"


class Smi:
    """The `amdsmi` module and a clock. A card is its answers, and the watts its counter shows."""

    def __init__(self, cards):
        self.cards, self.now = cards, 0.0

    def sleep(self, seconds):
        self.now += seconds

    def amdsmi_init(self):
        pass

    def amdsmi_get_processor_handle_from_bdf(self, pci):
        return self.cards[pci]

    def amdsmi_get_power_info(self, card):
        return card["power"]

    def amdsmi_get_gpu_metrics_info(self, card):
        return card["metrics"]

    def amdsmi_get_energy_count(self, card):
        count = card.get("count", 10**12 + round(card["rate"] * self.now * 2**16))
        key = card.get("key", "energy_accumulator")
        return {key: count, "counter_resolution": 15.300000190734863, "timestamp": 1}


def mi300(**changes):
    power = {"current_socket_power": 500, "average_socket_power": "N/A"}
    return {"power": power, "rate": 500, **changes}


def card(root, pci=PCI, ids="1002:74a1", **hwmon):
    return plug(root, pci, ids, "amdgpu", files={f"{HWMON}/{k}": v for k, v in hwmon.items()})


def opened(root, cards=None):
    smi = Smi(cards or {})
    return smi, *AmdSensor(smi, lambda: smi.now, smi.sleep).open(root / "sys")


@pytest.mark.parametrize("key", ["power", "energy_accumulator"])
def test_the_counter_is_read_under_either_key_in_its_exact_unit(tmp_path, key):
    card(tmp_path)
    smi, channel = opened(tmp_path, {PCI: mi300(key=key)})
    assert channel.source.counter and channel.source.pci == PCI and not channel.source.shared
    channel.read()
    smi.sleep(2)
    assert channel.read().joules == pytest.approx(1000)


@pytest.mark.parametrize(
    "fault", [{"rate": 0}, {"rate": -500}, {"rate": 7600}, {"count": "N/A"}, {"count": 2**64 - 1}]
)
def test_an_implausible_counter_gives_way_to_power(tmp_path, fault):
    card(tmp_path)
    _, channel = opened(tmp_path, {PCI: mi300(**fault)})
    assert not channel.source.counter and channel.read() == Reading(watts=500)


@pytest.mark.parametrize(("count", "reason"), [(5, "backwards"), ("N/A", "stopped")])
def test_a_counter_that_fails_later_is_an_error(tmp_path, count, reason):
    card(tmp_path)
    smi, channel = opened(tmp_path, {PCI: mi300()})
    channel.read()
    smi.cards[PCI]["count"] = count
    with pytest.raises(SensorError, match=reason):
        channel.read()


@pytest.mark.parametrize(
    ("power", "watts", "lag_s"),
    [
        ({"current_socket_power": 310, "average_socket_power": 300}, 310, 0),
        ({"current_socket_power": "N/A", "average_socket_power": 300}, 300, 1),
        ({"current_socket_power": 0xFFFF, "socket_power": 290}, 290, 1),
        ({"current_socket_power": 0xFFFFFFFF, "average_socket_power": 0}, 42, 1),
    ],
)
def test_power_is_the_first_figure_that_is_no_sentinel(tmp_path, power, watts, lag_s):
    card(tmp_path, power1_average=42_000_000)
    _, channel = opened(tmp_path, {PCI: {"power": power}})
    assert (channel.read().watts, channel.source.lag_s) == (watts, lag_s)


def test_a_limit_is_reported_while_its_residency_grows(tmp_path):
    card(tmp_path)
    metrics = {"current_gfxclk": 2100, "temperature_hotspot": 71, "ppt_residency_acc": 9}
    metrics |= {"socket_thm_residency_acc": 4, "hbm_thm_residency_acc": "N/A"}
    smi, channel = opened(tmp_path, {PCI: mi300(metrics=metrics)})
    assert channel.read() == Reading(joules=0, clock_hz=2.1e9, temperature_c=71)
    metrics["ppt_residency_acc"] += 100
    for throttle in (("power cap",), ()):
        smi.sleep(1)
        assert channel.read().throttle == throttle


def test_each_die_of_an_mi250_reads_its_own_module(tmp_path):
    addresses = [f"0000:{bus}:00.0" for bus in ("c1", "c6", "c9", "ce")]
    cards = {}
    for pci, watts in zip(addresses, (400, 0, 90, 0), strict=True):
        card(tmp_path, pci, "1002:740c")
        cards[pci] = {"power": {"average_socket_power": watts}, "rate": watts}
    smi, *channels = opened(tmp_path, cards)
    assert [channel.source.pci for channel in channels] == addresses
    assert all(channel.source.shared and channel.read().joules == 0 for channel in channels)
    smi.sleep(1)
    assert [channel.read().joules for channel in channels] == pytest.approx([400, 400, 90, 90])
    assert [c.source.origin for c in channels] == [f"amd:{addresses[n]}" for n in (0, 0, 2, 2)]


def test_hwmon_stands_in_for_a_package_that_prints_and_fails(tmp_path, monkeypatch, capsys):
    write(tmp_path, {"site/amdsmi.py": "print('no library')\nraise KeyError('libamd_smi.so')"})
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.delitem(sys.modules, "amdsmi", raising=False)
    folder = card(tmp_path, power1_input=212_500_000, temp1_input=61_000, freq1_input=2 * 10**9)
    (channel,) = AmdSensor().open(tmp_path / "sys")
    assert channel.read() == Reading(watts=212.5, clock_hz=2e9, temperature_c=61)
    assert channel.source.lag_s == 0 and capsys.readouterr().out == ""
    shutil.rmtree(folder)
    with pytest.raises(SensorError, match="stopped"):
        channel.read()


def test_an_apu_includes_the_cpu_unless_it_is_one_of_several(tmp_path):
    card(tmp_path, ids="1002:15bf", power1_input=15_000_000, in1_label="vddnb")
    _, channel = opened(tmp_path)
    assert channel.source.kinds == ("cpu",) and "CPU" in channel.source.covers
    card(tmp_path, "0001:02:00.0", "1002:74a0", power1_input=300_000_000)
    _, *channels = opened(tmp_path)
    assert [(c.source.kinds, c.source.shared) for c in channels] == [((), True)] * 2


def test_a_sleeping_card_is_read_once_it_wakes(tmp_path):
    folder = card(tmp_path, power1_average="")
    write(folder, {"power/runtime_status": "suspended"})
    _, channel = opened(tmp_path)
    assert channel.read() == Reading()
    write(folder, {"power/runtime_status": "active", f"{HWMON}/power1_average": 80_000_000})
    assert channel.read().watts == 80


@pytest.mark.parametrize("text", [0, "N/A", 2**32 - 1, 0xFFFF * 10**6])
def test_a_card_without_a_figure_is_absent(tmp_path, text):
    card(tmp_path, power1_average=text)
    _, absence = opened(tmp_path)
    assert "neither amdsmi nor hwmon" in absence.reason and absence.source.pci == PCI


def test_denied_permission_is_named(tmp_path, monkeypatch):
    card(tmp_path, power1_average=80_000_000)
    # A file's mode does not stop root.
    monkeypatch.setattr(os, "access", lambda *_: False)
    _, absence = opened(tmp_path)
    assert "denied" in absence.reason and "read access" in absence.remedy


def test_other_makers_cards_and_unbound_cards(tmp_path):
    plug(tmp_path, "0000:3b:00.0", "10de:2330")
    assert opened(tmp_path)[1:] == (Absence(reason="no AMD GPU", present=False),)
    plug(tmp_path, PCI, "1002:74a1", "vfio-pci")
    assert "amdgpu driver" in opened(tmp_path)[1].reason
