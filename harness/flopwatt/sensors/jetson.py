"""The power rails of a Jetson, from its INA3221 monitors. Each rail is a source of its own."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from flopwatt.hardware.sysfs import number, read
from flopwatt.schema.power import Reading, Scope, Source
from flopwatt.sensors.base import Absence, Channel, SensorError
from flopwatt.sensors.files import integer, tried

# Each reading crosses a slow I2C bus.
_POLL_S = 0.1
# If the driver does not report its averaging time, assume a long one.
_UNKNOWN_INTERVAL_S = 1.0
_GPU = ("cuda", "tensorrt")
# By label: scope, kinds of device, what it covers. Other rails feed neither CPU nor GPU.
_RAILS: dict[str, tuple[Scope, tuple[str, ...], str]] = {
    **dict.fromkeys(("VDD_IN", "POM_5V_IN"), (Scope.SYSTEM, (), "the whole module")),
    **dict.fromkeys(
        ("GPU", "VDD_GPU", "VDD_SYS_GPU", "POM_5V_GPU"), (Scope.DEVICE, _GPU, "the GPU")
    ),
    **dict.fromkeys(("CPU", "VDD_SYS_CPU", "POM_5V_CPU"), (Scope.PACKAGE, ("cpu",), "the CPU")),
    "VDD_GPU_SOC": (Scope.DEVICE, _GPU, "the GPU and the chip's core logic"),
    "VDD_CPU_CV": (Scope.PACKAGE, ("cpu",), "the CPU and the vision engines"),
    "VDD_CPU_SOC_MSS": (Scope.PACKAGE, ("cpu",), "the CPU, core logic and memory controller"),
    "VDD_CPU_GPU_CV": (Scope.PACKAGE, ("cpu", *_GPU), "the CPU, the GPU and the vision engines"),
}
_FILES = "/sys/bus/i2c/drivers/ina3221*/*/{hwmon/hwmon,iio:device}*/*"


def _product(millivolts: Path, milliamps: Path) -> float:
    return integer(millivolts) * integer(milliamps) / 1e6


def _milliwatts(file: Path) -> float:
    return integer(file) / 1e3


def _rails(sysfs: Path) -> Iterator[tuple[Path, Callable[[], float]]]:
    """Each rail's label file, and what reads its watts."""
    drivers = sysfs / "bus/i2c/drivers"
    # Inputs above 3 are shunt voltages and sums.
    for label in sorted(drivers.glob("ina3221/*/hwmon/hwmon*/in[1-3]_label")):
        index = label.name[2]
        volts, amps = label.with_name(f"in{index}_input"), label.with_name(f"curr{index}_input")
        yield label, partial(_product, volts, amps)
    # JetPack 4's own driver.
    for label in sorted(drivers.glob("ina3221x/*/iio:device*/rail_name_[0-2]")):
        yield label, partial(_milliwatts, label.with_name(f"in_power{label.name[-1]}_input"))


def _open_rail(name: str, folder: Path, watts: Callable[[], float]) -> Channel | Absence:
    scope, kinds, covers = _RAILS[name]
    milliseconds = number(folder, "update_interval")
    interval_s = milliseconds / 1e3 if milliseconds else _UNKNOWN_INTERVAL_S
    source = Source(
        name=f"jetson:{name}",
        sensor="jetson",
        scope=scope,
        covers=covers,
        counter=False,
        period_s=max(interval_s, _POLL_S),
        lag_s=interval_s,
        kinds=kinds,
    )

    def reading() -> Reading:
        drawn = watts()
        # A GPU that is switched off does draw 0 W, but the whole module never does.
        if drawn < 0 or (drawn == 0 and scope == Scope.SYSTEM):
            raise SensorError(f"the rail {name} reads {drawn:g} W")
        return Reading(watts=drawn)

    return tried(Channel(source=source, read=reading, poll_s=_POLL_S), _FILES)


class Jetson:
    def open(self, sysfs: Path) -> list[Channel | Absence]:
        rails = list(_rails(sysfs))
        if not rails:
            return [Absence(reason="no Jetson power rails", present=False)]
        named = {read(label): (label.parent, watts) for label, watts in rails}
        found = [_open_rail(name, *rail) for name, rail in named.items() if name in _RAILS]
        if not found and "" in named:
            remedy = f"Run as root, or allow it until the next boot: sudo chmod a+r {_FILES}"
            return [Absence(reason="the names of the power rails cannot be read", remedy=remedy)]
        return found or [Absence(reason="no power rail is known to feed the CPU or the GPU")]


sensor = Jetson()
