"""Ratios between two results of one run, as that run's own table has them."""

import math
from collections import Counter

from flopwatt.analysis.ratios import Ratio, Ratios, ratios_in
from flopwatt.schema.metric import Metric
from flopwatt.schema.run import Run
from flopwatt.series.current import Current


def shared_run(one: Current, other: Current) -> Run | None:
    """The run that both figures come from, if neither is a median of several runs."""
    alone = len(one.repeats) == len(other.repeats) == 1
    return one.latest.run if alone and one.latest.run is other.latest.run else None


class RunRatios:
    """Works out each run's noise once."""

    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        self._runs: dict[int, _Ranked] = {}

    def of(self, one: Current, base: Current, scope: str | None) -> Ratio | None:
        """None for results of different runs, and for a metric that a run does not rank by."""
        run = shared_run(one, base)
        if run is None or self._metric not in (Metric.LATENCY, Metric.ENERGY):
            return None
        if id(run) not in self._runs:
            self._runs[id(run)] = _Ranked(ratios_in(run, self._metric))
        ranked = self._runs[id(run)]
        a, b = (ranked.places.get((id(state.latest.result), scope)) for state in (one, base))
        if a is None or b is None or a == b:
            return None
        return ranked.ratios.of(a, b, math.comb(ranked.rivals[one.latest.result.case, scope], 2))


class _Ranked:
    def __init__(self, ratios: Ratios) -> None:
        self.ratios = ratios
        self.places = {(id(each.result), each.method): n for n, each in enumerate(ratios.series)}
        self.rivals = Counter((each.result.case, each.method) for each in ratios.series)
