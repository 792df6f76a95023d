"""The rates of one prepared test: those that were given, then the search's."""

import statistics
from collections.abc import Callable

from flopwatt.features.load.budget import probe_requests, rate_requests
from flopwatt.features.load.demand import P99_REQUESTS, Demand, fewest_requests
from flopwatt.features.load.rate_search import OutOfTime, highest_rate
from flopwatt.features.load.record import LoadRecord
from flopwatt.schema.load import LoadPoint


class Rates:
    def __init__(
        self,
        demand: Demand,
        record: LoadRecord,
        offer: Callable[[float, int, float | None], LoadPoint],
        capacity: float,
        sensor_s: float,
        left_s: Callable[[], float],
    ) -> None:
        """`offer` is as `Serving.offer`. `left_s` gives what remains of the test's time."""
        self._demand, self._record, self._offer = demand, record, offer
        self._capacity, self._sensor_s, self._left_s = capacity, sensor_s, left_s
        self._probes = 0

    @property
    def seconds(self) -> float:
        return min(self._demand.seconds(self._capacity, self._sensor_s), self._left_s())

    def run(self) -> None:
        self._given()
        self._search()

    def _given(self) -> None:
        """They run to their end, even where they miss the target."""
        demand, capacity = self._demand, self._capacity
        wanted = [(rate, demand.requests(rate, capacity, self._sensor_s)) for rate in demand.rates]
        searches = demand.target_p99_s is not None
        for number, rate in enumerate(demand.rates):
            if requests := rate_requests(
                self._left_s(), wanted[number:], capacity, searches=searches
            ):
                self._offer(rate, requests, None)

    def _search(self) -> None:
        demand, record = self._demand, self._record
        if demand.target_p99_s is None:
            return
        search = highest_rate(
            self._probe,
            demand.target_p99_s,
            self._capacity,
            policy=demand.policy,
            service_s=min(statistics.median(s.samples_s) for s in record.calibration.values()),
            lowest_per_s=demand.lowest_probe_per_s,
        )
        record.conclude(search)

    def _probe(self, rate: float) -> LoadPoint:
        demand, capacity = self._demand, self._capacity
        fewest = fewest_requests(demand.policy.max_batch)
        most = demand.probe_requests(rate, capacity, self._sensor_s)
        requests = probe_requests(
            self._left_s(), rate, capacity, fewest=fewest, most=most, done=self._probes
        )
        if requests is not None:
            self._probes += 1
            return self._offer(rate, requests, demand.target_p99_s)
        # Too few requests to judge the target by still give a median.
        if not self._record.measured and (
            few := rate_requests(
                self._left_s(), [(rate, P99_REQUESTS - 1)], capacity, searches=False
            )
        ):
            self._offer(rate, few, None)
        raise OutOfTime
