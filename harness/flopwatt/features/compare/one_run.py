"""Ratios between two results of one run, as that run's own table has them."""

from flopwatt.analysis.ranking import Standing, among_pairs, rivals_among, standings_among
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
        return ranked.between(a, b)


class _Ranked:
    def __init__(self, ratios: Ratios) -> None:
        self._ratios = ratios
        series = ratios.series
        self.places = {(id(each.result), each.method): n for n, each in enumerate(series)}
        self._rivals = {n: rivals for rivals in rivals_among(series) for n in rivals}
        self._standings: dict[int, dict[int, Standing]] = {}

    def between(self, a: int, b: int) -> Ratio:
        """A pair with the case's best has the interval, and so the verdict, of the run's table."""
        rivals, series = self._rivals[a], self._ratios.series
        if b not in rivals:
            # Cold caches against warm ones, which the table does not rank together.
            return self._ratios.of(a, b, 1)
        if rivals[0] not in self._standings:
            found = standings_among(self._ratios, rivals)
            self._standings[rivals[0]] = {id(each.result): each for each in found}
        own, base = (self._standings[rivals[0]][id(series[n].result)] for n in (a, b))
        if own.against is base.result:
            return Ratio(own.ratio, own.low, own.high, own.rounds, own.in_turns)
        if base.against is own.result:
            low, high = (bound and 1 / bound for bound in (base.high, base.low))
            return Ratio(1 / base.ratio, low, high, base.rounds, base.in_turns)
        return self._ratios.of(a, b, among_pairs(len(rivals) - 1))
