"""What the user pays and emits. Nothing here has a default: what was not given is null."""

from msgspec import Struct


class Site(Struct, frozen=True, kw_only=True):
    """Values for the whole site, which a `[[hardware]]` entry can override."""

    electricity_price_per_kwh: float | None = None
    pue: float | None = None
    grid_g_per_kwh: float | None = None


class Entry(Site, frozen=True, kw_only=True):
    """A `[[hardware]]` table. It applies to the targets that match all of its selectors."""

    # Whole words of the device's name: its card's, or the CPU's if it runs on the CPU.
    name: str | None = None
    # `cpu`, `npu`, `cuda` or `cuda:1`.
    device: str | None = None
    # `Machine.hardware`.
    machine: str | None = None
    host: str | None = None
    # `KEY=VALUE`.
    tag: str | None = None
    # Electricity included.
    price_per_hour: float | None = None
    purchase_price: float | None = None
    lifetime_years: float | None = None
    embodied_kg: float | None = None
    # How many devices the prices and the embodied carbon are for.
    devices: int = 1

    @property
    def selectors(self) -> dict[str, str]:
        return {key: value for key in SELECTORS if (value := getattr(self, key)) is not None}


SELECTORS = ("name", "device", "machine", "host", "tag")


class Costs(Site, frozen=True, kw_only=True):
    """A costs file. `Costs()` means that none was given."""

    currency: str | None = None
    hardware: tuple[Entry, ...] = ()
