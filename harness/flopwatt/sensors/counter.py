"""Turns the raw readings of an energy counter into cumulative joules."""

import time
from collections.abc import Callable

from flopwatt.sensors.base import SensorError

# More than any one package or card draws. A wrap that implies more is a reset or a fault.
_MOST_WATTS = 5000.0
# A reading can be this old, so a step may cover more than the time between two readings.
_STALE_S = 1.0


class Counter:
    """`span` is the count at which it wraps, in its own units; None if it never does.

    After a `SensorError`, counting continues from the reading that was refused.
    """

    def __init__(
        self,
        joules_per_count: float,
        span: int | None = None,
        *,
        name: str = "the energy counter",
        most_watts: float = _MOST_WATTS,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._joules_per_count = joules_per_count
        self._span = span
        self._name = name
        self._most_watts = most_watts
        self._clock = clock
        self._last: tuple[int, float] | None = None
        self._counts = 0

    def joules(self, raw: int) -> float:
        """The energy since the first reading."""
        now = self._clock()
        before, then = self._last or (raw, now)
        self._last = raw, now
        step = raw - before
        if step < 0:
            step += self._span or 0
            most_joules = self._most_watts * (now - then + _STALE_S)
            if step < 0 or step * self._joules_per_count > most_joules:
                raise SensorError(f"{self._name} ran backwards")
        self._counts += step
        return self._counts * self._joules_per_count
