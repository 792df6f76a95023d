"""The energy of Apple silicon's CPU, GPU and Neural Engine, as macOS models it."""

import importlib
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flopwatt.schema.power import Reading, Scope, Source
from flopwatt.sensors.base import Absence, Channel, SensorError
from flopwatt.sensors.counter import Counter

# Each reading samples every channel of the chip, so it is polled slowly.
_POLL_S = 0.2
# Name, field of the library's metrics, what it covers, scope, kinds of device.
_PARTS = (
    ("cpu", "cpu_total_mj", "the CPU cores", Scope.PACKAGE, ("cpu",)),
    ("gpu", "gpu_mj", "the GPU", Scope.DEVICE, ("mps",)),
    # Core ML spreads a model over all three parts, so its device is not matched to this one.
    ("ane", "ane_mj", "the Neural Engine", Scope.DEVICE, ("npu",)),
)


def _is_apple_silicon() -> bool:
    return (sys.platform, platform.machine()) == ("darwin", "arm64")


def _open_part(monitor: Any, field: str, source: Source) -> Channel | Absence:
    counter = Counter(1e-3, name=f"the counter {source.name}")

    def reading() -> Reading:
        try:
            millijoules = getattr(monitor.get_cumulative_energy(), field)
        except RuntimeError as error:
            raise SensorError(f"macOS gave no energy reading: {error}") from error
        if millijoules is None:
            raise SensorError(f"this chip does not report {field}")
        return Reading(joules=counter.joules(millijoules))

    try:
        reading()
    except SensorError as error:
        return Absence(reason=str(error), source=source)
    return Channel(source=source, read=reading, poll_s=_POLL_S)


class Apple:
    def __init__(
        self,
        load: Callable[[str], Any] = importlib.import_module,
        is_present: Callable[[], bool] = _is_apple_silicon,
    ) -> None:
        self._load = load
        self._is_present = is_present

    def open(self, sysfs: Path) -> list[Channel | Absence]:
        if not self._is_present():
            return [Absence(reason="not Apple silicon", present=False)]
        sources = {
            field: Source(
                name=f"apple:{name}",
                sensor="apple",
                scope=scope,
                covers=f"{covers}, without memory, as macOS estimates it",
                counter=True,
                period_s=_POLL_S,
                kinds=kinds,
            )
            for name, field, covers, scope, kinds in _PARTS
        }
        try:
            monitor = self._load("zeus_apple_silicon").AppleEnergyMonitor()
        except ModuleNotFoundError:
            reason, remedy = "zeus-apple-silicon is not installed", "pip install zeus-apple-silicon"
        except (ImportError, RuntimeError) as error:
            reason = f"zeus-apple-silicon does not start: {error}"
            remedy = "pip install --upgrade zeus-apple-silicon"
        else:
            return [_open_part(monitor, field, source) for field, source in sources.items()]
        return [Absence(reason=reason, remedy=remedy, source=part) for part in sources.values()]


sensor = Apple()
