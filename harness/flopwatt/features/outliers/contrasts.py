"""How a device differs from most of its peers: where to look for the cause."""

from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import median

from flopwatt.features.outliers.digest import DeviceReading, FleetDevice
from flopwatt.features.outliers.nodes import NodeHistory, PeerGroup
from flopwatt.features.outliers.records import Contrast

# Healthy cards differ by less than this, depending on their place in the airflow.
_HOTTER_C = 8
_LOWER_CLOCK = 0.03


class UsualValues:
    """What is usual in a group."""

    def __init__(self, peers: PeerGroup) -> None:
        self._members = peers.members
        self._facts: dict[str, Counter[str]] = {}
        readings: dict[tuple[str, str], list[float]] = {}
        for node, device in peers.members:
            for name, value in _facts(node, device).items():
                self._facts.setdefault(name, Counter())[value] += 1
            for key, figure in _soak_readings(device):
                readings.setdefault(key, []).append(figure)
        self._medians = {key: median(values) for key, values in readings.items()}

    def contrasts(self, row: int) -> tuple[Contrast, ...]:
        node, device = self._members[row]
        found = []
        for name, value in _facts(node, device).items():
            others = self._facts[name] - Counter([value])
            for usual, count in others.most_common(1):
                if usual != value and 2 * count > others.total():
                    found.append(Contrast(name=name, value=value, peers=usual))
        from_soaks: dict[str, Contrast] = {}
        for (name, case), own in _soak_readings(device):
            normal = self._medians[name, case]
            if name == "peak temperature" and own - normal >= _HOTTER_C:
                from_soaks[name] = Contrast(
                    name=name, value=f"{own:.0f} °C", peers=f"{normal:.0f} °C"
                )
            if name == "settled clock" and own <= normal * (1 - _LOWER_CLOCK):
                from_soaks[name] = Contrast(name=name, value=_mhz(own), peers=_mhz(normal))
        return (*found, *from_soaks.values())


def _soak_readings(device: FleetDevice) -> Iterator[tuple[tuple[str, str], float]]:
    for task, reading in device.readings.items():
        if reading.fade and reading.fade.peak_temperature_c is not None:
            yield ("peak temperature", task.case), reading.fade.peak_temperature_c
        if reading.fade and reading.fade.settled_clock_hz:
            yield ("settled clock", task.case), reading.fade.settled_clock_hz


def _facts(node: NodeHistory, device: FleetDevice) -> dict[str, str]:
    facts: dict[str, object] = {}
    if card := device.card:
        facts |= {
            "driver": card.driver_version,
            "power limit": card.power_limit_watts and f"{card.power_limit_watts:.0f} W",
            "PCIe width": card.pcie and card.pcie.width and f"x{card.pcie.width}",
            # The highest generation, since the current one drops whenever the card is idle.
            "PCIe generation": card.pcie and card.pcie.max_generation,
            "memory": card.memory_bytes and _gib(card.memory_bytes),
            "ECC": None if card.ecc is None else "on" if card.ecc else "off",
            "highest core clock": card.max_core_clock_hz and _mhz(card.max_core_clock_hz),
            "highest memory clock": card.max_memory_clock_hz and _mhz(card.max_memory_clock_hz),
        }
    if fades := [reading.fade for reading in device.readings.values() if reading.fade]:
        causes = sorted({fade.cause for fade in fades if fade.cause})
        facts["throttle cause"] = ", ".join(causes) or "none recorded"
    facts["link"] = links(device.readings.values())
    machine = node.newest.machine
    facts |= {
        "usable cores": machine.usable_cores,
        "host memory": machine.memory_bytes and _gib(machine.memory_bytes),
        "governor": machine.governor,
        "operating system": machine.os,
    }
    return {name: str(value) for name, value in (facts | device.software).items() if value}


def links(readings: Iterable[DeviceReading]) -> str:
    return ", ".join(sorted({each.link for each in readings if each.link and each.calls_per_s}))


def _gib(size: int) -> str:
    return f"{size / 2**30:.0f} GiB"


def _mhz(hertz: float) -> str:
    return f"{hertz / 1e6:.0f} MHz"
