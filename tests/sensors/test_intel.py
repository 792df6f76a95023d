import pytest

from flopwatt.schema.power import Reading
from flopwatt.sensors import intel_gpu, intel_npu
from flopwatt.sensors.base import SensorError
from support.hardware import plug, write
from support.sensor_files import deny, spend

PCI = "0000:03:00.0"
XE = {
    "hwmon/hwmon4/name": "xe",
    "hwmon/hwmon4/energy1_label": "card",
    "hwmon/hwmon4/energy1_input": 9 * 10**9,
    "hwmon/hwmon4/energy2_label": "pkg",
    "hwmon/hwmon4/energy2_input": 5 * 10**9,
    "hwmon/hwmon4/temp2_input": 64000,
    "tile0/gt0/freq0/act_freq": 2850,
}


def test_xe_reads_the_card_and_not_its_package_too(tmp_path):
    card = plug(tmp_path, PCI, "8086:e20b", "xe", files=XE)
    (channel,) = intel_gpu.sensor.open(tmp_path / "sys")
    spend(190, card / "hwmon/hwmon4/energy1_input")
    spend(120, card / "hwmon/hwmon4/energy2_input")
    assert channel.read() == Reading(joules=190, clock_hz=2.85e9, temperature_c=64)
    source = channel.source
    assert (source.pci, source.covers, source.shared) == (PCI, "the whole card", False)


@pytest.mark.parametrize("unwired", [{}, {"hwmon/hwmon4/energy1_input": 0}])
def test_xe_falls_back_on_the_package_and_says_so(tmp_path, unwired):
    files = {name: text for name, text in XE.items() if "energy1" not in name} | unwired
    card = plug(tmp_path, PCI, "8086:56a0", "xe", files=files)
    (channel,) = intel_gpu.sensor.open(tmp_path / "sys")
    spend(120, card / "hwmon/hwmon4/energy2_input")
    assert channel.read().joules == 120
    assert "without the rest of its card" in channel.source.covers


def test_i915_tiles_are_not_added_and_an_integrated_gpu_has_no_counter(tmp_path):
    files = {}
    for index, name in enumerate(("i915_gt0", "i915", "i915_gt1")):
        files |= {f"hwmon/hwmon{index}/name": name, f"hwmon/hwmon{index}/energy1_input": 1}
    card = plug(tmp_path, PCI, "8086:0bd5", "i915", files=files)
    plug(tmp_path, "0000:00:02.0", "8086:46a6", "i915")
    integrated, channel = intel_gpu.sensor.open(tmp_path / "sys")
    spend(200, *card.glob("hwmon/*/energy1_input"))
    spend(250, card / "hwmon/hwmon1/energy1_input")
    assert channel.read().joules == 450 and channel.source.shared
    assert "RAPL" in integrated.reason and integrated.source.pci == "0000:00:02.0"


def test_a_gpu_counter_that_is_reset_gone_or_forbidden(tmp_path, monkeypatch):
    energy = plug(tmp_path, PCI, "8086:e20b", "xe", files=XE) / "hwmon/hwmon4/energy1_input"
    (channel,) = intel_gpu.sensor.open(tmp_path / "sys")
    energy.write_text("5\n")
    with pytest.raises(SensorError, match="backwards"):
        channel.read()
    energy.unlink()
    with pytest.raises(SensorError, match="cannot read"):
        channel.read()
    other = energy.with_name("energy2_input")
    deny(monkeypatch, other)
    (absent,) = intel_gpu.sensor.open(tmp_path / "sys")
    assert "chmod" in absent.remedy and absent.source.pci == PCI


def npu_with(root, guid):
    """Returns the telemetry file, which lies behind a region of another kind."""
    plug(root, "0000:00:0b.0", "8086:7d1d", "intel_vpu", "120000")
    write(root / "sys/class/intel_pmt", {"telem0/guid": "0x1a067102", "telem1/guid": guid})
    telemetry = root / "sys/class/intel_pmt/telem1/telem"
    telemetry.write_bytes(bytes(4096))
    return telemetry


def set_count(telemetry, offset, count, neighbour=0):
    telemetry.write_bytes(bytes(offset) + (neighbour << 32 | count).to_bytes(8, "little"))


@pytest.mark.parametrize(
    ("guid", "offset"),
    [
        ("0x130670b2", 0x628),
        ("0x1306a0b3", 0x628),
        ("0x3072005", 0x5D0),
        ("0x3086000", 0x670),
        ("0x308d000", 0x670),
    ],
)
def test_the_npu_counter_is_32_bits_of_fixed_point_and_wraps(tmp_path, guid, offset):
    telemetry = npu_with(tmp_path, guid)
    set_count(telemetry, offset, 2**32 - 2**14)
    (channel,) = intel_npu.sensor.open(tmp_path / "sys")
    set_count(telemetry, offset, 2**13, neighbour=77)
    assert channel.read().joules == 1.5
    assert (channel.source.pci, channel.source.kinds) == ("0000:00:0b.0", ("npu",))
    set_count(telemetry, offset, 0)
    with pytest.raises(SensorError, match="backwards"):
        channel.read()


@pytest.mark.parametrize("content", [bytes(16), b"\xff" * 4096], ids=["short", "all ones"])
def test_telemetry_without_a_count_is_refused(tmp_path, content):
    npu_with(tmp_path, "0x130670b2").write_bytes(content)
    (absent,) = intel_npu.sensor.open(tmp_path / "sys")
    assert "no energy count" in absent.reason


def test_forbidden_telemetry_gives_the_remedy(tmp_path, monkeypatch):
    deny(monkeypatch, npu_with(tmp_path, "0x130670b2"))
    (absent,) = intel_npu.sensor.open(tmp_path / "sys")
    assert absent.remedy.endswith("chmod a+r /sys/class/intel_pmt/telem1/telem")


def test_an_unknown_layout_is_not_guessed(tmp_path):
    npu_with(tmp_path, "0x1234")
    (absent,) = intel_npu.sensor.open(tmp_path / "sys")
    assert "not known" in absent.reason and absent.present


def test_an_npu_without_telemetry_needs_its_driver(tmp_path):
    plug(tmp_path, "0000:00:0b.0", "8086:7d1d", "intel_vpu", "120000")
    (absent,) = intel_npu.sensor.open(tmp_path / "sys")
    assert "modprobe" in absent.remedy
