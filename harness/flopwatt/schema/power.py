"""Power sources, their readings, and the energy figures computed from them."""

from enum import StrEnum

from msgspec import Struct, field


class Scope(StrEnum):
    DEVICE = "device"
    PACKAGE = "package"
    SYSTEM = "system"


class Throttle(StrEnum):
    POWER = "power cap"
    THERMAL = "thermal"


# NVIDIA's reasons for a clock that the hardware holds down. Heat also sets the second.
POWER_BRAKE, HARDWARE_SLOWDOWN = "power brake", "hardware slowdown"


class Source(Struct, frozen=True, kw_only=True):
    """What one series of readings covers. Series may overlap: only different cards' are added."""

    # Unique on the machine, and free of UUIDs: `nvml:0000:3b:00.0`, `rapl`, `rapl:psys`.
    name: str
    # The plugin's name.
    sensor: str
    # A `Scope`.
    scope: str
    # In words: `2 CPU packages and their memory`.
    covers: str
    # Whether readings have `joules`. If not, they have `watts`.
    counter: bool
    # How often its value changes.
    period_s: float
    # How long its value takes to follow a change of load, if it is an average.
    lag_s: float = 0.0
    # A card is matched by one of these. The UUIDs of its MIG slices count too.
    uuids: tuple[str, ...] = ()
    pci: str | None = None
    # The kinds of device (`cpu`, `npu`, `mps`) whose power it includes, where they have no address.
    # A `system` source includes every device.
    kinds: tuple[str, ...] = ()
    # It also covers other devices, as with a MIG slice or one die of two.
    shared: bool = False
    # The name of another source whose readings these are, as with a card's second die.
    same_as: str | None = None
    on_battery: bool = False

    @property
    def origin(self) -> str:
        """Equal for sources that read the same power."""
        return self.same_as or self.name


class Reading(Struct, frozen=True, kw_only=True):
    """One reading of a source. Values that the source does not report are null."""

    # Cumulative from an arbitrary start, and corrected for wrap-around.
    joules: float | None = None
    watts: float | None = None
    clock_hz: float | None = None
    temperature_c: float | None = None
    # Why the clock is held down: a `Throttle`, or the driver's own words.
    throttle: tuple[str, ...] = ()


class Energy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One source's energy over the sustained window, or the reason why there is no figure."""

    # A file leaves out null fields, except those with a factory: this, `watts`, `reason`.
    joules_per_call: float | None = field(default_factory=lambda: None)
    # Its 95% interval, from the rounds.
    low: float | None = None
    high: float | None = None
    # All that the source drew, idle power included.
    watts: float | None = field(default_factory=lambda: None)
    idle_watts: float | None = None
    flops_per_joule: float | None = None
    items_per_joule: float | None = None
    # The name of the `Source`.
    source: str | None = None
    sensor: str | None = None
    scope: str | None = None
    # `counter slope` or `integrated power`.
    method: str | None = None
    reason: str | None = field(default_factory=lambda: None)


class Trace(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Downsampled readings for plots, in columns. A column that was never read is empty."""

    # From the start of the sustained window; negative during the ramp.
    time_s: tuple[float, ...] = ()
    watts: tuple[float | None, ...] = ()
    clock_hz: tuple[float | None, ...] = ()
    temperature_c: tuple[float | None, ...] = ()
    # The reasons at each time, joined by `, `.
    throttle: tuple[str, ...] = ()
    # Of the whole machine, from 0 to 1.
    cpu_load: tuple[float | None, ...] = ()
    memory_bytes: tuple[int | None, ...] = ()
