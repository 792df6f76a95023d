"""The name and units of each metric that can be compared."""

import math
from collections.abc import Sequence

from flopwatt.analysis.verdicts import Metric
from flopwatt.output import units

NAMES = {
    Metric.LATENCY: "latency",
    Metric.DEVICE_TIME: "device time",
    Metric.THROUGHPUT: "throughput",
    Metric.ENERGY: "energy a call",
    Metric.MEMORY: "peak memory",
}
_SCALES = {
    Metric.LATENCY: units.SECONDS,
    Metric.DEVICE_TIME: units.SECONDS,
    Metric.THROUGHPUT: (units.Unit(1, "/s"), units.Unit(1e3, "k/s"), units.Unit(1e6, "M/s")),
    Metric.ENERGY: units.JOULES,
    Metric.MEMORY: units.MEMORY,
}


def finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def figures(values: Sequence[float | None], metric: Metric) -> list[str]:
    """Figures in one unit, and empty text for those that are absent."""
    return units.column([finite(value) for value in values], _SCALES[metric])


def ratio(value: float) -> str:
    """Near 1, a third decimal tells which side of a threshold a bound lies on."""
    if not math.isfinite(value):
        return "inf"
    return f"{value:.3f}" if 0.1 <= value < 2 else units.significant(value)
