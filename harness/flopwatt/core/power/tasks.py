"""What the polling process does. `Polling` is the parent's side."""

from msgspec import Struct

from flopwatt.hardware.sysfs import sysfs_root
from flopwatt.sensors.opening import open_all, openers
from flopwatt.sensors.poller import Poller, Readings, SensorReport

# Holds the one that `OpenSensors` makes.
_POLLERS: list[Poller] = []


class OpenSensors(Struct, frozen=True):
    """Open the sensor plugins that are named, or all of them, and the meter."""

    sensors: tuple[str, ...] | None
    meter: str | None

    def perform(self) -> list[SensorReport]:
        _POLLERS.append(Poller(open_all(openers(self.sensors, self.meter, sysfs_root()))))
        return list(_POLLERS[-1].reports)


class Poll(Struct, frozen=True):
    """Poll these sources and no others."""

    sources: tuple[str, ...]

    def perform(self) -> None:
        _POLLERS[-1].watch(self.sources)


class TakeReadings(Struct, frozen=True):
    sources: tuple[str, ...]
    start_s: float
    end_s: float
    lead_s: float

    def perform(self) -> Readings:
        return _POLLERS[-1].take(self.sources, self.start_s, self.end_s, self.lead_s)


class CloseSensors(Struct, frozen=True):
    def perform(self) -> None:
        _POLLERS.pop().close()
