import pytest
from msgspec.structs import replace

from flopwatt.backends.base import Device
from flopwatt.features.tune.applied.read_back import clocks_of, read_limits
from flopwatt.features.tune.view.read_back import read_back_notes
from flopwatt.hardware.nvidia import survey
from flopwatt.schema.power import Trace
from flopwatt.schema.result import Round
from flopwatt.schema.tune import Figures, Setting, Snippet, Trial
from support.hardware import h100, nvml_of, plug, write
from support.records import timed
from support.sensor_files import rapl_zone


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOPWATT_SYSFS", str(tmp_path / "sys"))
    return tmp_path


def test_each_device_has_its_own_power_limit(root):
    plug(root, "0000:3b:00.0", "10de:2330", "nvidia")
    plug(root, "0000:5e:00.0", "1002:74a1", "amdgpu", files={"hwmon/hwmon3/power1_cap": 4 * 10**8})
    zones = {"0": "package-0", "0:0": "dram", "1": "package-1", "2": "psys"}
    for zone, name in zones.items():
        counter = rapl_zone(root / "sys", f"intel-rapl:{zone}", name)
        write(counter.parent, {"constraint_0_power_limit_uw": 65 * 10**6, "enabled": 1})
    limits = read_limits(root, lambda: survey(nvml_of(h100(EnforcedPowerLimit=300_000))))
    assert limits.watts_of(Device(slot="cuda:0", uuid="GPU-aaaa")) == 300
    assert limits.watts_of(Device(slot="rocm:0", pci="0000:5e:00.0")) == 400
    assert limits.watts_of(Device(slot="cpu")) == 130
    assert limits.watts_of(Device(slot="npu")) is None


def test_clocks_are_the_limits_and_the_median_after_the_ramp(root):
    files = {
        "devices/system/cpu/cpufreq/policy0/scaling_max_freq": 1_497_600,
        "class/devfreq/15340000.vic/max_freq": 729_600_000,
        "class/devfreq/17000000.gpu/max_freq": 612_000_000,
    }
    write(root / "sys", files)
    trace = Trace(time_s=(-2, -1, 0, 1, 2), clock_hz=(1e8, 1e8, 6e8, None, 6e8))
    result = replace(timed(), rounds=(Round(count=1, median_s=1, trace=trace),))
    expected = {"cpu_limit": 1.4976e9, "gpu_limit": 6.12e8, "under_load": 6e8}
    assert clocks_of(read_limits(root), result) == expected


def trial(value, watts=None, clock=None):
    same = {"threads": 1, "batch": 1, "instances": 1, "precision": "fp32", "case": "gemm"}
    return Trial(
        setting=Setting(backend="torch", device="cuda:0", options={"w": value}, **same),
        figures=Figures(latency_s=1, items_per_s=1),
        snippet=Snippet(machine={"w": value}),
        power_limit_watts=watts,
        clocks_hz={"under_load": clock} if clock else {},
    )


@pytest.mark.parametrize(
    ("trials", "words"),
    [
        ([trial("1", 300, 1e9), trial("2", 301, 1e9)], None),
        ([trial("1", 700, 1e9), trial("2", 700, 1.1e9)], None),
        ([trial("1", 700), trial("1", 700)], None),
        ([trial("1", 300), trial("2", 700, 1e9), trial("3", 700, 1.01e9)], "for w=2 as for 3."),
        ([trial("1"), trial("2")], "nothing shows that --apply set w"),
    ],
)
def test_values_that_read_back_alike_are_noted(trials, words):
    notes = read_back_notes(trials)
    assert [words in note for note in notes] == ([True] if words else [])
