from functools import partial

import pynvml
import pytest

from flopwatt.core.runner.machine import describe_host, describe_machine
from flopwatt.hardware.census import accelerators, apple_gpu, make_up
from flopwatt.hardware.nvidia import survey
from flopwatt.output.labels import machine_summary
from flopwatt.schema.accelerator import Accelerator, Link, Slice, card_of
from support.hardware import H100, h100, nvml_of, plug, write

LOST = pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)


@pytest.fixture(autouse=True)
def own_sysfs(monkeypatch):
    monkeypatch.delenv("FLOPWATT_SYSFS", raising=False)


def census(root, *cards):
    return accelerators(root, None, lambda: survey(nvml_of(*cards)))


def plug_h100(root, bus=0x3B):
    plug(root, f"0000:{bus:02x}:00.0", "10de:2330", "nvidia", "030200")


def link(speed, width):
    speeds = dict.fromkeys(("current_link_speed", "max_link_speed"), speed)
    return speeds | dict.fromkeys(("current_link_width", "max_link_width"), width)


def test_an_h100(tmp_path):
    plug_h100(tmp_path)
    assert census(tmp_path, h100()) == (
        Accelerator(
            vendor="NVIDIA",
            name=H100,
            model="h100-80gb-hbm3",
            uuid="GPU-aaaa",
            pci="0000:3b:00.0",
            pci_id="10de:2330",
            driver="nvidia",
            driver_version="580.95.05",
            memory_bytes=80 * 2**30,
            cores=16896,
            memory_bus_bits=5120,
            max_core_clock_hz=1_980_000_000,
            max_memory_clock_hz=2_619_000_000,
            power_limit_watts=700,
            pcie=Link(generation=4, width=8, max_generation=5, max_width=16),
            ecc=True,
            mig=False,
        ),
    )


@pytest.mark.parametrize("query", h100())
def test_each_query_may_fail_alone(tmp_path, query):
    plug_h100(tmp_path)
    (card,) = census(tmp_path, h100(**{query: LOST}))
    assert card.cores == (None if query == "NumGpuCores" else 16896)
    assert card.uuid == (None if query == "UUID" else "GPU-aaaa")


def test_a_lost_card_is_counted_once_beside_its_twin(tmp_path):
    plug_h100(tmp_path, 1)
    plug_h100(tmp_path, 2)
    write(tmp_path, {"proc/driver/nvidia/gpus/0000:01:00.0/information": f"Model: \t\t {H100}"})
    cards = census(tmp_path, LOST, h100(2))
    assert [card.reason for card in cards] == ["NVML failed: GPU is lost", None]
    assert make_up(cards) == ["2x-h100-80gb-hbm3"]


def test_a_sandbox_with_no_bus(tmp_path):
    write(tmp_path, {"dev/nvidiactl": "", "dev/nvidia3": ""})
    assert [card.name for card in census(tmp_path, h100())] == [H100]
    module = nvml_of()
    module.nvmlInit.side_effect = pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
    (card,) = accelerators(tmp_path, None, partial(survey, module))
    assert card.reason == "NVML failed: Driver Not Loaded"


def test_results_find_their_card_by_slice_or_address(tmp_path):
    plug_h100(tmp_path, 1)
    plug_h100(tmp_path, 2)

    def instance(index):
        if index != 2:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return {"UUID": "MIG-cccc", "Name": f"{H100} MIG 1g.10gb"}

    split = h100(2, "GPU-bbbb", MigMode=[1, 1], MaxMigDeviceCount=7)
    first, second = cards = census(tmp_path, split | {"MigDeviceHandleByIndex": instance}, h100(1))
    assert second.slices == (Slice(uuid="MIG-cccc", name=f"{H100} MIG 1g.10gb"),)
    assert card_of(cards, "MIG-cccc", None) is second
    assert card_of(cards, "another library's", "0000:01:00.0") is first
    assert card_of(cards, None, None) is None


def test_twins_have_one_hardware_name_whatever_a_job_is_given(tmp_path):
    machines = []
    for name, buses, given in [("a", (1, 2), 2), ("b", (7, 9), 1)]:
        for bus in buses:
            plug_h100(tmp_path / name, bus)
        module = nvml_of(*(h100(bus, f"GPU-{bus}") for bus in buses[:given]))
        machines.append(describe_machine(tmp_path / name, partial(survey, module)))
    expected = f"{describe_host(tmp_path).hardware}-2x-h100-80gb-hbm3"
    assert [machine.hardware for machine in machines] == [expected] * 2
    assert machine_summary(machines[0]).endswith(f", 2 × {H100}")
    assert machine_summary(machines[1]).endswith(f", 1 of 2 × {H100}")


def test_consoles_and_other_chips_are_no_accelerators_and_wake_no_driver(tmp_path):
    others = {
        **dict.fromkeys(("1a03:2000", "102b:0536", "1234:1111", "15ad:0405"), "030000"),
        "1002:515e": "030000",
        "10de:22a3": "068000",  # NVSwitch
        "10de:22ba": "040300",  # a card's audio
        "1ae0:0042": "020000",  # Google's network adapter
        "8086:0b30": "120000",  # an FPGA
    }
    for bus, (ids, category) in enumerate(others.items()):
        plug(tmp_path, f"0000:{bus:02x}:00.0", ids, category=category)
    machine = describe_machine(tmp_path, lambda: pytest.fail("NVML was asked"))
    assert machine == describe_host(tmp_path)


def test_a_radeon_behind_its_own_switch(tmp_path):
    bridge = partial(plug, tmp_path, category="060400")
    slot = bridge("0000:00:01.1", "1022:14db")
    upper = bridge("0000:01:00.0", "1002:1478", files=link("8.0 GT/s PCIe", 4), under=slot)
    lower = bridge("0000:02:00.0", "1002:1479", under=upper)
    files = {
        **link("16.0 GT/s PCIe", 16),
        "revision": "0xc8",
        "mem_info_vram_total": 24 * 2**30,
        "pp_dpm_sclk": "0: 500Mhz *\n1: 2371Mhz",
        "pp_dpm_mclk": "0: 96Mhz *\n3: 1249Mhz",
        "hwmon/hwmon3/power1_cap": 303_000_000,
        "ras/features": "feature mask: 0x00000101",
    }
    plug(tmp_path, "0000:03:00.0", "1002:744c", "amdgpu", files=files, under=lower)
    names = "#\n1002  AMD\n\t744c  Navi 31 [Radeon RX 7900]\n1003  Other\n\t744c  Else"
    write(tmp_path, {"usr/share/misc/pci.ids": names, "sys/module/amdgpu/version": "6.10.5"})
    (card,) = census(tmp_path)
    assert (card.name, card.model) == ("AMD Radeon RX 7900", "amd-gpu-744c-c8")
    assert (card.memory_bytes, card.power_limit_watts, card.ecc) == (24 * 2**30, 303, True)
    assert (card.max_core_clock_hz, card.max_memory_clock_hz) == (2371e6, 1249e6)
    assert card.pcie == Link(generation=3, width=4, max_generation=3, max_width=4)
    assert card.driver_version == "6.10.5"


def test_intel_and_google_under_another_sysfs(tmp_path, monkeypatch):
    built_in = {**link("Unknown", 255), "drm/card0/gt_RP0_freq_mhz": 2250}
    plug(tmp_path, "0000:00:02.0", "8086:7d55", "i915", files=built_in)
    plug(tmp_path, "0000:00:02.1", "8086:7d55", files={"physfn/vendor": "0x8086"})
    plug(tmp_path, "0000:00:05.0", "1ae0:0063", "vfio-pci", "ff0000")
    npu = {"npu_max_frequency_mhz": 1400}
    plug(tmp_path, "0000:00:0b.0", "8086:7d1d", "intel_vpu", "120000", npu)
    monkeypatch.setenv("FLOPWATT_SYSFS", str(tmp_path / "sys"))
    assert [(c.name, c.max_core_clock_hz, c.pcie) for c in census(tmp_path / "elsewhere")] == [
        ("Intel GPU 7d55", 2250e6, None),
        ("Google TPU v5e", None, None),
        ("Intel NPU 7d1d", 1400e6, None),
    ]


@pytest.mark.parametrize(
    ("ids", "name"),
    [
        ("1ae0:0083", "Google TPU 8i"),
        ("1ae0:007c", "Google TPU 8t"),
        ("8086:fd3e", "Intel NPU fd3e"),
    ],
)
def test_recent_chips_are_known_without_a_driver(tmp_path, ids, name):
    plug(tmp_path, "0000:00:05.0", ids, category="120000")
    assert [card.name for card in census(tmp_path)] == [name]


def test_apple_silicon():
    card = apple_gpu("Apple M2 Max", '  {\n    "gpu-core-count" = 38\n  }')
    assert (card.name, card.cores, card.model) == ("Apple M2 Max GPU", 38, "apple-gpu-38c")
    assert apple_gpu("Apple M2 Max", "").cores is None
