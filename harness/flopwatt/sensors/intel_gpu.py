"""The energy counter of an Intel graphics card, from the i915 or xe driver's hwmon."""

from pathlib import Path

from msgspec.structs import replace

from flopwatt.hardware.sysfs import read
from flopwatt.schema.power import Reading, Scope, Source
from flopwatt.sensors.base import Absence, Channel
from flopwatt.sensors.counter import Counter
from flopwatt.sensors.files import bound_to, count, optional, tried

_DRIVERS = ("i915", "xe")
_POLL_S = 0.05
# Where Intel puts the GPU that is built into a CPU.
_INTEGRATED = "0000:00:02.0"
_CLOCKS = ("drm/card*/gt_act_freq_mhz", "tile0/gt0/freq0/act_freq")


def _open_card(card: Path) -> Channel | Absence:
    monitors = {read(folder / "name"): folder for folder in card.glob("hwmon/hwmon*")}
    tiles = sum(name.startswith("i915_gt") for name in monitors) or len(list(card.glob("tile*")))
    source = Source(
        name=f"intel_gpu:{card.name}",
        sensor="intel_gpu",
        scope=Scope.DEVICE,
        covers="the GPU",
        counter=True,
        period_s=_POLL_S,
        pci=card.name,
        # A runtime may show each tile as a device.
        shared=tiles > 1,
    )
    # `i915_gtN` is a tile of `i915`, and xe's second counter is a part of its first.
    whole = [monitors[name] for name in _DRIVERS if name in monitors]
    files = [file for folder in whole for file in sorted(folder.glob("energy[12]_input"))]
    if not files:
        reason = "the driver gives no energy counter for this Intel GPU"
        if card.name == _INTEGRATED:
            reason = "an integrated Intel GPU has no counter of its own: RAPL's package includes it"
        return Absence(reason=reason, source=source)
    # A counter that the board does not wire up stays at 0.
    energy = next((file for file in files if optional(file)), files[0])
    label = read(energy.with_name(energy.name.replace("input", "label")))
    if label == "card":
        source = replace(source, covers="the whole card")
    elif label == "pkg":
        source = replace(source, covers="the GPU chip, without the rest of its card")
    # The driver widens the register, so the count never wraps.
    counter = Counter(1e-6, name="the Intel GPU's energy counter")
    clock = next((file for pattern in _CLOCKS for file in card.glob(pattern)), None)
    thermometer = min(energy.parent.glob("temp[12]_input"), default=None)

    def reading() -> Reading:
        joules = counter.joules(count(energy))
        megahertz = optional(clock) if clock else None
        millidegrees = optional(thermometer) if thermometer else None
        return Reading(
            joules=joules,
            clock_hz=megahertz * 1e6 if megahertz else None,
            temperature_c=millidegrees / 1e3 if millidegrees else None,
        )

    pattern = f"/sys/bus/pci/devices/{card.name}/hwmon/hwmon*/energy*_input"
    return tried(Channel(source=source, read=reading, poll_s=_POLL_S), pattern)


class IntelGpu:
    def open(self, sysfs: Path) -> list[Channel | Absence]:
        cards = [card for driver in _DRIVERS for card in bound_to(sysfs, driver)]
        # Skip virtual functions: each is part of a card that is already listed.
        found = [_open_card(card) for card in cards if not (card / "physfn").exists()]
        return found or [Absence(reason="no Intel GPU", present=False)]


sensor = IntelGpu()
