"""The figures that can be compared. A separate module, so that `--help` loads no records."""

from enum import StrEnum


class Metric(StrEnum):
    LATENCY = "latency"
    DEVICE_TIME = "device-time"
    THROUGHPUT = "throughput"
    ENERGY = "energy"
    MEMORY = "memory"
