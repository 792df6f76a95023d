"""One device behind a queue: the same rules whether the device is real or simulated."""

from flopwatt.analysis.queueing.arrivals import MAX_REQUESTS, Policy, requests_needed, schedule
from flopwatt.analysis.queueing.search import Search, highest_rate, meets
from flopwatt.analysis.queueing.simulation import capacity, simulate

__all__ = [
    "MAX_REQUESTS",
    "Policy",
    "Search",
    "capacity",
    "highest_rate",
    "meets",
    "requests_needed",
    "schedule",
    "simulate",
]
