"""Apart from `schema.tune`, so that --help need not load the records."""

from enum import StrEnum


class Objective(StrEnum):
    """What a search makes best. Latency is that of one call, and the others are for each item."""

    LATENCY = "latency"
    THROUGHPUT = "throughput"
    ENERGY = "energy"
    COST = "cost"
