"""What the user asks of a load test, and how many requests each rate is given."""

import math
from dataclasses import dataclass, field

from flopwatt.analysis.queueing import MAX_REQUESTS, Policy, requests_needed
from flopwatt.analysis.queueing.arrivals import LEAST_S
from flopwatt.analysis.stats import SAMPLES_NEEDED
from flopwatt.schema.errors import UserError
from flopwatt.schema.load import POISSON

P99_REQUESTS = SAMPLES_NEEDED[99]
# Without --duration, a rate is held for at most this long, unless a sensor needs longer.
LONGEST_S = 120.0
# A single request cannot queue behind another, and gives no rate.
_FEWEST = 2
# A queue that starts empty takes several batches to reach its usual length.
_PROBE_BATCHES = 20
# The rates that a typical search tries, as shares of capacity. They estimate its time.
_USUAL_PROBES = (0.7, 0.85, 0.8, 0.75, 0.75, 0.75, 0.45, 0.25)


def batch_sizes(most: int) -> list[int]:
    """The sizes to prepare. They double, so padding is at most half of a batch."""
    return [*(2**power for power in range((most - 1).bit_length())), most]


def fewest_requests(places: int) -> int:
    """To judge a p99 by, where full batches have so many places."""
    return max(P99_REQUESTS, _PROBE_BATCHES * places)


@dataclass(frozen=True, kw_only=True)
class Demand:
    rates: tuple[float, ...] = ()
    target_p99_s: float | None = None
    policy: Policy = field(default_factory=Policy)
    # How long each rate is held. With None, it is chosen to suit the rate.
    duration_s: float | None = None

    def __post_init__(self) -> None:
        if not self.rates and self.target_p99_s is None:
            raise UserError(
                "A load test needs a rate to offer, or a latency to search for.",
                "Give --rate 300, or --p99 33ms for the highest rate within that, or both.",
            )
        for rate in self.rates:
            if rate * self._longest_s < _FEWEST:
                raise UserError(
                    f"At {rate:g} a second, under {_FEWEST} requests arrive in "
                    f"{self._longest_s:g} s.",
                    "Give a higher --rate or a longer --duration.",
                )
            if self.target_p99_s is not None and self.requests(rate) < P99_REQUESTS:
                raise UserError(f"--p99 cannot be judged: {self._shortfall(rate)}.", _remedy(rate))

    @property
    def sizes(self) -> list[int]:
        return batch_sizes(self.policy.max_batch)

    @property
    def options(self) -> dict[str, str]:
        """The settings that distinguish this result from others of the same case and target."""
        policy = self.policy
        found = {
            "arrivals": policy.arrivals != POISSON and policy.arrivals,
            "max_batch": policy.max_batch > 1 and str(policy.max_batch),
            "max_wait": policy.max_wait_s > 0 and f"{policy.max_wait_s * 1e3:.9g}ms",
        }
        return {name: value for name, value in found.items() if value}

    @property
    def lowest_probe_per_s(self) -> float:
        """Below this rate, a probe would take too long to collect enough requests for a p99."""
        return P99_REQUESTS / max(self._longest_s, LONGEST_S)

    def requests(self, rate: float, capacity: float | None = None, sensor_s: float = 0.0) -> int:
        """How many requests to offer at `rate`. `sensor_s` is how long the sensors need."""
        if self.duration_s is not None:
            wanted = rate * self.duration_s
        else:
            needed = requests_needed(rate, self.policy, capacity, max(LEAST_S, sensor_s))
            wanted = min(needed, rate * max(LONGEST_S, sensor_s))
        return math.ceil(round(min(wanted, MAX_REQUESTS), 6))

    def probe_requests(self, rate: float, capacity: float, sensor_s: float = 0.0) -> int:
        fewest = fewest_requests(self.policy.max_batch)
        return max(fewest, self.requests(rate, capacity, sensor_s))

    def seconds(self, capacity: float, sensor_s: float = 0.0) -> float:
        """About how long all the rates and the search take, on a device of that capacity."""
        seconds = sum(self._held_s(r, self.requests(r, capacity, sensor_s)) for r in self.rates)
        if self.target_p99_s is not None:
            floor = min(self.lowest_probe_per_s, _USUAL_PROBES[0] * capacity)
            probes = (max(share * capacity, floor) for share in _USUAL_PROBES)
            seconds += sum(
                self._held_s(r, self.probe_requests(r, capacity, sensor_s)) for r in probes
            )
        return seconds

    def notes(self, sensor_s: float) -> list[str]:
        """Warnings, given before the test starts, about figures that will be missing."""
        notes = []
        for rate in self.rates:
            if self.requests(rate) < P99_REQUESTS:
                notes.append(f"p99 will be null: {self._shortfall(rate)}. {_remedy(rate)}")
            elif rate * (self.duration_s or max(LEAST_S, sensor_s)) > MAX_REQUESTS:
                notes.append(
                    f"At {rate:,g} a second the load ends after {MAX_REQUESTS / rate:.3g} s: "
                    f"a rate is given at most {MAX_REQUESTS:,} requests."
                )
        if self.duration_s is not None and self.duration_s < sensor_s:
            notes.append(
                f"Power may be null: its sensor needs --duration {math.ceil(sensor_s)}s or more."
            )
        return notes

    def _held_s(self, rate: float, requests: int) -> float:
        """How long the requests take, including the last batch's wait to fill."""
        return requests / rate + min(self.policy.max_wait_s, self.policy.max_batch / rate)

    @property
    def _longest_s(self) -> float:
        return self.duration_s or LONGEST_S

    def _shortfall(self, rate: float) -> str:
        return (
            f"a p99 needs {P99_REQUESTS} requests, and {self.requests(rate):,} arrive in "
            f"{self._longest_s:g} s at {rate:g} a second"
        )


def _remedy(rate: float) -> str:
    return f"Give --duration {math.ceil(P99_REQUESTS / rate)}s or more."
