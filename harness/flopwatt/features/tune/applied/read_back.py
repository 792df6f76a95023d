"""What the drivers say while a --setting is in force, which shows whether it took effect."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from flopwatt.backends.base import Device
from flopwatt.core.runner.drivers import survey_nvidia
from flopwatt.hardware.census import Survey, accelerators
from flopwatt.hardware.sysfs import number, read, sysfs_root
from flopwatt.schema.accelerator import Accelerator, card_of, is_host
from flopwatt.schema.result import Result
from flopwatt.schema.tune import CPU_LIMIT, GPU_LIMIT, UNDER_LOAD

# A Jetson's GPU, by the names that its generations have.
_JETSON_GPUS = ("gpu", "ga10b", "gv11b", "gp10b")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The machine's limits at one time."""

    cards: Sequence[Accelerator]
    # The long-term limits of the CPU packages, together.
    cpu_watts: float | None
    clocks_hz: Mapping[str, float]

    def watts_of(self, device: Device) -> float | None:
        if is_host(device.slot):
            return self.cpu_watts
        card = card_of(self.cards, device.uuid, device.pci)
        return card.power_limit_watts if card else None


def read_limits(root: Path = Path("/"), survey: Survey = survey_nvidia) -> Limits:
    sysfs = sysfs_root(root)
    packages = [
        number(zone, "constraint_0_power_limit_uw") or 0
        for zone in sysfs.glob("class/powercap/intel-rapl:*")
        if read(zone / "name").startswith("package-") and read(zone / "enabled") != "0"
    ]
    policies = sysfs.glob("devices/system/cpu/cpufreq/policy*")
    kilohertz = max((number(policy, "scaling_max_freq") or 0 for policy in policies), default=0)
    gpu_hertz = number(sysfs / "class/devfreq", *(f"*.{name}/max_freq" for name in _JETSON_GPUS))
    clocks = {CPU_LIMIT: kilohertz * 1e3, GPU_LIMIT: gpu_hertz}
    return Limits(
        cards=accelerators(root, None, survey),
        cpu_watts=sum(packages) / 1e6 if packages and all(packages) else None,
        clocks_hz={name: float(hertz) for name, hertz in clocks.items() if hertz},
    )


def clocks_of(limits: Limits, result: Result) -> dict[str, float]:
    """The limits, and the median clock that the power sensor read after each ramp."""
    readings = [
        hertz
        for each in result.rounds
        if each.trace
        for time_s, hertz in zip(each.trace.time_s, each.trace.clock_hz, strict=False)
        if hertz and time_s >= 0
    ]
    return {**limits.clocks_hz, **({UNDER_LOAD: statistics.median(readings)} if readings else {})}
