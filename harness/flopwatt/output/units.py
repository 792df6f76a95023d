"""Figures with three significant digits, in units that people use."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from flopwatt.schema.errors import abridged as abridged
from flopwatt.schema.precision import multiplies_integers


class Unit(NamedTuple):
    size: float
    name: str

    def number(self, value: float) -> str:
        return significant(value / self.size)

    def show(self, value: float) -> str:
        return f"{self.number(value)} {self.name}"


def _decimal(name: str) -> tuple[Unit, ...]:
    return tuple(Unit(1e3**i, prefix + name) for i, prefix in enumerate(("", *"kMGTP")))


SECONDS = (Unit(1e-9, "ns"), Unit(1e-6, "µs"), Unit(1e-3, "ms"), Unit(1, "s"))
FLOP_RATE = _decimal("FLOP/s")
BYTE_RATE = _decimal("B/s")
ITEM_RATE = (Unit(1, "items/s"), Unit(1e6, "M items/s"))
WATTS = (Unit(1, "W"),)
JOULES = (Unit(1e-9, "nJ"), Unit(1e-6, "µJ"), Unit(1e-3, "mJ"), Unit(1, "J"))
FLOPS_PER_JOULE = (Unit(1e6, "MFLOP/J"), Unit(1e9, "GFLOP/J"))
ITEMS_PER_JOULE = (Unit(1, "items/J"), Unit(1e6, "M items/J"))
MEMORY = (Unit(2**10, "KiB"), Unit(2**20, "MiB"), Unit(2**30, "GiB"), Unit(2**40, "TiB"))


def rate_of(unit: str) -> tuple[Unit, ...]:
    """For items that have a name, such as `tokens`."""
    return (Unit(1, f"{unit}/s"), Unit(1e6, f"M {unit}/s"))


def significant(value: float) -> str:
    """Three significant digits, with an exponent only at the extremes."""
    if value == 0:
        return "0"
    if not 1e-4 <= abs(value) < 1e7:
        return f"{value:.2e}"
    exponent = math.floor(math.log10(abs(float(f"{value:.2e}"))))
    return f"{value:.{max(0, 2 - exponent)}f}"


def common_unit(values: Iterable[float], units: Sequence[Unit]) -> Unit:
    """One unit for figures that are to be compared.

    It is the largest in which the greatest figure is at least 1 and the least at least 0.1.
    """
    positive = [value for value in values if value > 0] or [0.0]
    limit = min(max(positive), 10 * min(positive))
    # From 0.9995, a figure rounds to 1.00.
    return next((unit for unit in reversed(units) if limit / unit.size >= 0.9995), units[0])


def quantity(value: float, units: Sequence[Unit]) -> str:
    return common_unit([value], units).show(value)


def column(values: Sequence[float | None], units: Sequence[Unit]) -> list[str]:
    """Figures in one unit, with empty text for those that are absent."""
    unit = common_unit(filter(None, values), units)
    return ["" if value is None else unit.show(value) for value in values]


def for_precision(scale: Sequence[Unit], precision: str) -> Sequence[Unit]:
    """Integer work is counted in operations, which are not floating-point ones."""
    if not multiplies_integers(precision):
        return scale
    return [Unit(unit.size, unit.name.replace("FLOP", "OP")) for unit in scale]


def duration(seconds: float) -> str:
    """A rough length of time, in whole seconds or minutes."""
    whole = max(1, round(seconds))
    if whole < 100:
        return f"{whole} s"
    minutes = round(whole / 60)
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
