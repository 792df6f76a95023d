"""The sensor protocol: how a power source is found and read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from msgspec import Struct

from flopwatt.schema.power import Reading, Source


class SensorError(Exception):
    """A reading is unavailable, or cannot be trusted. The message says why."""


@dataclass(frozen=True, kw_only=True)
class Channel:
    """An open power source."""

    source: Source
    # Called again and again from one thread. Raises `SensorError`.
    read: Callable[[], Reading]
    # How often to call it. This limits how precisely a counter's updates are timed.
    poll_s: float
    close: Callable[[], None] | None = None


class Absence(Struct, frozen=True, kw_only=True):
    """Why a sensor gives no readings, at all or for one device."""

    reason: str
    remedy: str | None = None
    # False where the machine has no such hardware, so that there is nothing to fix.
    present: bool = True
    # What it would have covered.
    source: Source | None = None


@runtime_checkable
class Sensor(Protocol):
    """A kind of power source, found through the `flopwatt.sensors` entry points.

    Only the polling process loads it.
    """

    def open(self, sysfs: Path) -> Sequence[Channel | Absence]:
        """Return at least one `Channel` or `Absence`. `sysfs` is the path to use for /sys."""
