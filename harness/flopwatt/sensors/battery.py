"""The power that a Linux laptop draws from its batteries: all of it, display included."""

from pathlib import Path

from flopwatt.hardware.sysfs import read
from flopwatt.schema.power import Reading, Scope, Source
from flopwatt.sensors.base import Absence, Channel, SensorError
from flopwatt.sensors.files import integer, optional, tried

_SOURCE = Source(
    name="battery",
    sensor="battery",
    scope=Scope.SYSTEM,
    covers="the whole machine, display included",
    counter=False,
    # Linux caches the value for a second, and the battery averages it over several more.
    period_s=2.0,
    lag_s=5.0,
    on_battery=True,
)
_POLL_S = 0.5
# A battery sets all 16 bits for "unknown", and Linux scales that from milli to micro.
_UNKNOWN = 0xFFFF * 1000
# More than any laptop's battery can give.
_MOST_WATTS = 500.0


def _micro(file: Path) -> float:
    # Some drivers count a discharge as negative.
    value = abs(integer(file))
    if value == _UNKNOWN:
        raise SensorError(f"{file.parent.name} does not know its {file.name}")
    return value / 1e6


def _watts(battery: Path) -> float:
    if (battery / "power_now").exists():
        watts = _micro(battery / "power_now")
    else:
        watts = _micro(battery / "voltage_now") * _micro(battery / "current_now")
    if not 0 < watts < _MOST_WATTS:
        raise SensorError(f"{battery.name} reads {watts:g} W while it discharges")
    return watts


class Battery:
    def open(self, sysfs: Path) -> list[Channel | Absence]:
        # A mouse's battery has the scope `Device`.
        supplies = sorted((sysfs / "class/power_supply").glob("*"))
        supplies = [supply for supply in supplies if read(supply / "scope") != "Device"]
        batteries = [
            supply
            for supply in supplies
            if read(supply / "type") == "Battery" and optional(supply / "present") != 0
        ]
        if not batteries:
            return [Absence(reason="no battery", present=False)]
        chargers = [s for s in supplies if read(s / "type").startswith(("Mains", "USB"))]

        def draining() -> list[Path]:
            # With a weak charger the battery also discharges, but supplies only part of the power.
            if any(optional(charger / "online") for charger in chargers):
                return []
            states = {battery: read(battery / "status") for battery in batteries}
            if not all(states.values()):
                raise SensorError("a battery's state cannot be read")
            return [battery for battery, state in states.items() if state == "Discharging"]

        def reading() -> Reading:
            if not (drained := draining()):
                raise SensorError(
                    "the machine is on mains power, so its battery does not show what it draws"
                )
            return Reading(watts=sum(map(_watts, drained)))

        channel = Channel(source=_SOURCE, read=reading, poll_s=_POLL_S)
        opened = tried(channel, "/sys/class/power_supply/*/*_now")
        if isinstance(opened, Absence) and any(optional(c / "online") for c in chargers):
            remedy = "Unplug it to measure the whole machine. It may then run slower."
            return [Absence(reason=opened.reason, remedy=remedy, source=_SOURCE)]
        return [opened]


sensor = Battery()
