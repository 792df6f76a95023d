"""The CPU's clock, temperature and thermal throttling, to go with its energy."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from flopwatt.hardware.sysfs import read
from flopwatt.schema.power import Reading, Throttle
from flopwatt.sensors.files import optional

# Reading a file for each of hundreds of cores at every poll would take too much CPU time.
_MOST_CORES = 16
_REFRESH_S = 0.25
# After a longer pause, a throttle count may have risen under some other load.
_PAUSE_S = 2.0
# In these drivers, the first temperature is that of the package.
_THERMOMETERS = ("coretemp", "k10temp", "zenpower")


class CpuState:
    """The highest clock of up to 16 evenly spread cores, and the hottest package."""

    def __init__(self, sysfs: Path, clock: Callable[[], float] = time.monotonic) -> None:
        cores = list((sysfs / "devices/system/cpu").glob("cpu[0-9]*"))
        cores.sort(key=lambda core: (len(core.name), core.name))
        cores = cores[:: math.ceil(len(cores) / _MOST_CORES) or 1]

        def of_cores(*names: str) -> list[Path]:
            return [core / name for core in cores for name in names if (core / name).exists()]

        self._clocks = of_cores("cpufreq/scaling_cur_freq")
        self._counts = of_cores(
            "thermal_throttle/package_throttle_count", "thermal_throttle/core_throttle_count"
        )
        self._temperatures = [
            folder / "temp1_input"
            for folder in (sysfs / "class/hwmon").glob("hwmon*")
            if read(folder / "name") in _THERMOMETERS
        ]
        self._clock = clock
        self._read_at = -math.inf
        self._events: dict[Path, int] = {}
        self._state = Reading()

    def read(self) -> Reading:
        now = self._clock()
        age = now - self._read_at
        if age < _REFRESH_S:
            return self._state
        before, self._events = self._events, _values(self._counts)
        rose = any(events > before.get(file, events) for file, events in self._events.items())
        kilohertz = max(_values(self._clocks).values(), default=0)
        millidegrees = max(_values(self._temperatures).values(), default=0)
        self._read_at = now
        self._state = Reading(
            clock_hz=kilohertz * 1e3 or None,
            temperature_c=millidegrees / 1e3 or None,
            throttle=(Throttle.THERMAL,) if rose and age < _PAUSE_S else (),
        )
        return self._state


def _values(files: list[Path]) -> dict[Path, int]:
    return {file: value for file in files if (value := optional(file)) is not None}
