"""The energy counters of Intel's and AMD's CPUs, through Linux's powercap."""

import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from flopwatt.hardware.sysfs import number, read
from flopwatt.schema.power import Reading, Scope, Source
from flopwatt.sensors.base import Absence, Channel, SensorError
from flopwatt.sensors.counter import Counter
from flopwatt.sensors.cpu_state import CpuState
from flopwatt.sensors.files import absence, count, optional, tried

_POLL_S = 0.05
# Every zone updates each millisecond. One that is unchanged for this many polls has stopped.
_FROZEN_POLLS = 3
_FILES = "/sys/class/powercap/intel-rapl*/energy_uj"
_PACKAGE = re.compile(r"(package-\d+)(-die-\d+)?")

_PACKAGES = Source(
    name="rapl",
    sensor="rapl",
    scope=Scope.PACKAGE,
    covers="the CPU packages",
    counter=True,
    period_s=0.001,
    kinds=("cpu",),
)
_PLATFORM = replace(
    _PACKAGES,
    name="rapl:psys",
    scope=Scope.SYSTEM,
    covers="the platform, as its maker wired it",
    kinds=(),
)


class _Zone:
    def __init__(self, folder: Path) -> None:
        # Names repeat from socket to socket; folders do not.
        self.folder = folder
        self.name = read(folder / "name")
        self.file = folder / "energy_uj"
        self.span = number(folder, "max_energy_range_uj")
        self.label = f"RAPL zone {folder.name} ({self.name})"
        self._counter = Counter(1e-6, self.span, name=self.label)
        self.joules = 0.0
        self.still_polls = 0

    def advance(self) -> bool:
        """Reads the counter, and tells whether it has moved."""
        raw = count(self.file)
        if self.span and raw > self.span:
            raise SensorError(f"{self.label} reads beyond its own range")
        before, self.joules = self.joules, self._counter.joules(raw)
        return self.joules > before

    def mirrors(self, other: "_Zone") -> bool:
        """Whether both zones show the same counter.

        If so, a value read between two reads of the other zone lies between their values.
        """
        first, own, last = count(other.file), count(self.file), count(other.file)
        return first <= own <= last if first <= last else not last < own < first


def _total(zones: list[_Zone]) -> float:
    moved = [zone.advance() for zone in zones]
    if any(moved):
        for zone, has_moved in zip(zones, moved, strict=True):
            zone.still_polls = 0 if has_moved else zone.still_polls + 1
    for zone in zones:
        if zone.still_polls >= _FROZEN_POLLS:
            raise SensorError(f"{zone.label} is frozen while other zones count")
    return sum(zone.joules for zone in zones)


def _channel(source: Source, zones: list[_Zone], state: Callable[[], Reading]) -> Channel | Absence:
    def reading() -> Reading:
        joules = _total(zones)
        return replace(state(), joules=joules)

    return tried(Channel(source=source, read=reading, poll_s=_POLL_S), _FILES)


def _packages(zones: list[_Zone], state: CpuState) -> Channel | Absence:
    sockets: dict[str, list[_Zone]] = {}
    try:
        for zone in zones:
            if named := _PACKAGE.fullmatch(zone.name):
                dies = sockets.setdefault(named[1], [])
                # Each die of an AMD package shows the whole package's counter. Intel's differ.
                if not any(zone.mirrors(die) for die in dies):
                    dies.append(zone)
    except SensorError as error:
        return absence(error, _PACKAGES, _FILES)
    packages = [die for dies in sockets.values() for die in dies]
    parents = {package.folder.name for package in packages}
    # `core` and `uncore` are parts of the package. Memory is not, and stays at 0 if not wired up.
    memory = [
        zone
        for zone in zones
        if zone.name == "dram"
        and zone.folder.name.rpartition(":")[0] in parents
        and optional(zone.file) != 0
    ]
    covers = "the CPU package" if len(sockets) == 1 else f"{len(sockets)} CPU packages"
    if len(memory) >= len(packages):
        covers += " and its memory" if len(sockets) == 1 else " and their memory"
    elif memory:
        covers += " and part of the memory"
    return _channel(replace(_PACKAGES, covers=covers), packages + memory, state.read)


class Rapl:
    def open(self, sysfs: Path) -> list[Channel | Absence]:
        def zones_of(interface: str) -> list[_Zone]:
            folders = (sysfs / "class/powercap").glob(f"{interface}:*")
            return [_Zone(folder) for folder in sorted(folders)]

        def has_package(zones: list[_Zone]) -> bool:
            return any(_PACKAGE.fullmatch(zone.name) for zone in zones)

        zones = zones_of("intel-rapl")
        # The MMIO interface has the same counters.
        if not has_package(zones):
            zones += zones_of("intel-rapl-mmio")
        # A zone without a name could be a socket, and a sum without it would be too low.
        if not all(zone.name for zone in zones):
            remedy = "In a container, mount the host's /sys and set FLOPWATT_SYSFS to it."
            return [Absence(reason="RAPL's zones are hidden", remedy=remedy, source=_PACKAGES)]
        platform = [zone for zone in zones if zone.name.startswith("psys")][:1]
        found: list[Channel | Absence] = []
        if has_package(zones):
            found.append(_packages(zones, CpuState(sysfs)))
        if platform:
            found.append(_channel(_PLATFORM, platform, Reading))
        reason = "no RAPL counters: virtual machines and Arm CPUs have none"
        return found or [Absence(reason=reason, present=False)]


sensor = Rapl()
