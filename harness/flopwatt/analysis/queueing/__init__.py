"""One device behind a queue: the same rules whether the device is real or simulated."""

from flopwatt.analysis.queueing.arrivals import MAX_REQUESTS, Policy, requests_needed, schedule
from flopwatt.analysis.queueing.point import meets

__all__ = ["MAX_REQUESTS", "Policy", "meets", "requests_needed", "schedule"]
