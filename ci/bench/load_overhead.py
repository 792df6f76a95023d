"""What the load loop adds to a request: the latency of a call that does nothing."""

import statistics
import sys

from flopwatt.analysis.queueing import Policy
from flopwatt.core.measure.requests import offer
from flopwatt.core.measure.timing import Timer
from flopwatt.schema.load import FIXED, POISSON

RATE = 5000
ROUNDS = 3
MOST_S = 50e-6


def main() -> int:
    missed = False
    for arrivals in (POISSON, FIXED):
        points = [
            offer({1: lambda: None}, RATE, RATE, Policy(arrivals), Timer()).point
            for _ in range(ROUNDS)
        ]
        # An overloaded round has no latency, and counts as the worst.
        median_s = statistics.median(point.median_s or float("inf") for point in points)
        p99_s = statistics.median(point.p99_s or float("inf") for point in points)
        spin = statistics.median(point.spin_share or 0.0 for point in points)
        missed |= median_s >= MOST_S
        print(
            f"load, {RATE:,} {arrivals} arrivals a second: adds {median_s * 1e6:.1f} µs at the "
            f"median (goal: under {MOST_S * 1e6:.0f}), {p99_s * 1e6:.0f} µs at p99; "
            f"spins {spin:.1%} of the time{'' if median_s < MOST_S else '  MISSED'}"
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
