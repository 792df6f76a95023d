"""Opens the sensors in parallel, so that one which fails or hangs does not stop the others."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import msgspec

from flopwatt import plugins
from flopwatt.schema.power import Source
from flopwatt.sensors.base import Absence, Channel, Sensor, SensorError

Opened = Sequence[Channel | Absence]
Opener = Callable[[], Opened]

METER = "meter"
# Without persistence mode, NVML takes a second or two to wake each card.
OPEN_TIMEOUT_S = 30.0


def openers(names: Sequence[str] | None, meter: str | None, sysfs: Path) -> dict[str, Opener]:
    """A function that opens each named plugin (by default, all), and one for the meter."""
    found: dict[str, Opener] = {
        name: partial(_open_plugin, name, sysfs)
        for name in plugins.registered(plugins.SENSORS)
        if name != METER and (names is None or name in names)
    }
    if meter is not None:
        found[METER] = partial(_open_meter, meter)
    return found


def open_all(sensors: Mapping[str, Opener], timeout_s: float = OPEN_TIMEOUT_S) -> dict[str, Opened]:
    late = Absence(reason=f"no answer within {timeout_s:g} s", remedy="Check its driver.")
    found: dict[str, Opened] = dict.fromkeys(sensors, (late,))

    def attempt(name: str) -> None:
        try:
            found[name] = _checked(sensors[name]())
        except SensorError as error:
            found[name] = [Absence(reason=str(error))]
        except (Exception, SystemExit) as error:
            reason = f"it failed to load: {type(error).__name__}: {error}"
            found[name] = [Absence(reason=reason, remedy="Repair or reinstall its package.")]

    run_in_threads([partial(attempt, name) for name in sensors], timeout_s)
    return dict(found)


def run_in_threads(tasks: Sequence[Callable[[], None]], timeout_s: float) -> None:
    """Run each in a thread, and leave behind those that have not ended in time."""
    threads = [threading.Thread(target=task, daemon=True) for task in tasks]
    deadline = time.monotonic() + timeout_s
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))


def _open_plugin(name: str, sysfs: Path) -> Opened:
    sensor = plugins.registered(plugins.SENSORS)[name].load()
    if not isinstance(sensor, Sensor) or isinstance(sensor, type):
        raise TypeError("the entry point is not an object with open")
    return sensor.open(sysfs)


def _open_meter(command: str) -> Opened:
    from flopwatt.sensors.meter import open_meter

    return [open_meter(command)]


def _checked(opened: Opened) -> Opened:
    """Check that the records can be sent to the parent.

    One bad record would spoil the message for every sensor.
    """
    opened = list(opened)
    for each in opened:
        if isinstance(each, Channel):
            msgspec.json.decode(msgspec.json.encode(each.source), type=Source)
        else:
            msgspec.json.decode(msgspec.json.encode(each), type=Absence)
    return opened or [Absence(reason="it found nothing", present=False)]
