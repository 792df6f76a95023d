"""What the drivers say while a --setting is in force, which shows whether it took effect."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from flopwatt.backends.base import Device
from flopwatt.core.runner.drivers import survey_nvidia
from flopwatt.hardware.census import Survey, accelerators
from flopwatt.hardware.sysfs import number, read, sysfs_root
from flopwatt.schema.accelerator import Accelerator, card_of, is_host
from flopwatt.schema.errors import abridged
from flopwatt.schema.result import Result
from flopwatt.schema.tune import Trial

# The keys of `Trial.clocks_hz`.
CPU_LIMIT, GPU_LIMIT, UNDER_LOAD = "cpu_limit", "gpu_limit", "under_load"
# A clock under load wanders by about this much with temperature alone.
_ALIKE = 0.02
# A Jetson's GPU, by the names that its generations have.
_JETSON_GPUS = ("gpu", "ga10b", "gv11b", "gp10b")

# A device, and what was read of it.
_Reading = tuple[str, str]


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


def read_back_notes(trials: Iterable[Trial], names: Iterable[str]) -> list[str]:
    """For each --setting, the values that no reading tells apart."""
    measured = [trial for trial in trials if trial.figures]
    notes = []
    for name in names:
        readings: dict[str, list[dict[_Reading, float]]] = {}
        for trial in measured:
            readings.setdefault(trial.setting.options[name], []).append(_readings(trial))
        if len(readings) < 2:
            continue
        if not any(any(each) for each in readings.values()):
            notes.append(
                f"No power limit or clock could be read back, so nothing shows that --apply set "
                f"{name}."
            )
            continue
        medians = {value: _medians(each) for value, each in readings.items()}
        alike = [
            f"{name}={one} as for {other}"
            for one, other in combinations(medians, 2)
            if _alike(medians[one], medians[other])
        ]
        if alike:
            notes.append(
                f"The same power limit and clocks were read back for {abridged(alike, 3)}. "
                "Check that --apply acts on this device, and accepts each value."
            )
    return notes


def _readings(trial: Trial) -> dict[_Reading, float]:
    found = {"watts": trial.power_limit_watts, **trial.clocks_hz}
    return {(trial.setting.device, key): value for key, value in found.items() if value}


def _medians(readings: Sequence[Mapping[_Reading, float]]) -> dict[_Reading, float]:
    keys = {key for each in readings for key in each}
    return {k: statistics.median(each[k] for each in readings if k in each) for k in keys}


def _alike(one: Mapping[_Reading, float], other: Mapping[_Reading, float]) -> bool:
    shared = one.keys() & other.keys()
    return bool(shared) and all(
        abs(one[key] / other[key] - 1) <= (_ALIKE if key[1] == UNDER_LOAD else 0) for key in shared
    )
