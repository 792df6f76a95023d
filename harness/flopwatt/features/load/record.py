"""One case's result on one target, as it grows."""

import math
from collections.abc import Iterable, Sequence
from statistics import median

from msgspec.structs import replace

from flopwatt.analysis.queueing import meets
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.requests import KEPT_SAMPLES
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.results import blank
from flopwatt.features.load.demand import Demand
from flopwatt.features.load.rate_search import RateSearch
from flopwatt.features.load.server import Calibration, Offered
from flopwatt.schema.cautions import Caution
from flopwatt.schema.load import Load, LoadPoint, Miss, Service
from flopwatt.schema.power import Energy
from flopwatt.schema.result import Result, Status

# If fewer batches of a size ran under load, its calibration describes its times better.
_ENOUGH_BATCHES = 64
# Only rates this near the highest are compared: elsewhere, rests also change a call's time.
_NEAR, _UNSTEADY = 1.35, 1.2
_UNFINISHED = "the search was not finished"


class LoadRecord:
    def __init__(self, item: Item, demand: Demand) -> None:
        self.item, self._demand = item, demand
        self.outcome = Outcome(status=item.skip_status, reason=item.skip)
        # The times of calls made one after another, by batch size.
        self.calibration: dict[int, Service] = {}
        self._served: dict[int, list[Service]] = {}
        self._points: dict[float, LoadPoint] = {}
        # Each stretch's rate, and its batches' time divided by their time in calibration.
        self._paces: list[tuple[float, float]] = []
        self._transfers = True
        self._warnings: dict[str, None] = {}
        self._search: RateSearch | None = None

    @property
    def ok(self) -> bool:
        return self.outcome.status == Status.OK

    @property
    def measured(self) -> bool:
        return bool(self._points)

    @property
    def searched(self) -> bool:
        """Whether a search came to its own end."""
        return self._search is not None and not self._search.cut_short

    def add_calibration(self, batch: int, calibrated: Calibration) -> None:
        if not self.calibration:
            self.outcome = calibrated.outcome
        self._judge(calibrated.outcome, f"at batch {batch}, " * (batch > 1))
        self._transfers &= calibrated.transfers
        if calibrated.service is not None:
            self.calibration[batch] = calibrated.service

    def add(self, offered: Offered) -> None:
        """The search's short trials never replace the point of a rate that the user gave."""
        rate = offered.point.offered_per_s
        for batch, verdict in offered.verdicts.items():
            self._judge(verdict, under_load(rate) + f"at batch {batch}, " * (batch > 1))
        self.warn(offered.warnings)
        if rate not in self._points or rate not in self._demand.rates:
            self._points[rate] = offered.point
        for service in offered.service:
            self._served.setdefault(service.batch, []).append(service)
        usual_s = sum(
            s.count * median(self.calibration[s.batch].samples_s) for s in offered.service
        )
        if usual_s:
            taken_s = sum(s.count * median(s.samples_s) for s in offered.service)
            self._paces.append((rate, taken_s / usual_s))

    def conclude(self, search: RateSearch) -> None:
        self._search = search
        if highest := search.highest_per_s:
            near = [pace for rate, pace in self._paces if 1 / _NEAR < rate / highest < _NEAR]
            if near and max(near) > _UNSTEADY * min(near):
                self.warn([Caution.UNSTEADY])

    def fail(self, status: Status, reason: str) -> None:
        self.outcome = replace(self.outcome, status=status, reason=reason)

    def warn(self, warnings: Iterable[str]) -> None:
        self._warnings.update(dict.fromkeys(warnings))

    def result(self) -> Result:
        options = {**self.item.result_options, **self._demand.options}
        result = replace(blank(self.item, self.outcome), kind="load", options=options)
        if not result.ok:
            return result
        return replace(
            result,
            load=self._load(),
            energy=Energy(reason="a load test has a figure for each rate"),
            warnings=tuple(self._warnings),
        )

    def _judge(self, seen: Outcome, where: str) -> None:
        """The result takes the worst outcome of all batch sizes and checks."""
        if not self.ok and self.calibration:
            return
        if seen.status != Status.OK:
            self.outcome = replace(seen, reason=f"{where}{seen.reason}", work=self.outcome.work)
            return
        self.warn(seen.warnings)
        outcome = self.outcome
        if (seen.relative_error or 0.0) > (outcome.relative_error or 0.0):
            outcome = replace(outcome, relative_error=seen.relative_error, tolerance=seen.tolerance)
        if outcome.ran and seen.ran and seen.ran.emulated:
            outcome = replace(outcome, ran=replace(outcome.ran, emulated=True))
        self.outcome = outcome

    def _load(self) -> Load:
        demand, policy = self._demand, self._demand.policy
        highest, reason = self._highest()
        # A target with no highest rate reads as "no rate meets it", so leave an untested one out.
        unjudged = not self.searched and highest is None and not demand.rates
        return Load(
            arrivals=policy.arrivals,
            max_batch=policy.max_batch,
            max_wait_s=policy.max_wait_s,
            transfers=self._transfers,
            rates_per_s=demand.rates,
            target_p99_s=None if unjudged else demand.target_p99_s,
            highest_per_s=highest,
            reason=reason,
            points=tuple(self._points[rate] for rate in sorted(self._points)),
            service=tuple(
                _pooled(self._served.get(batch, ()), calibration)
                for batch, calibration in self.calibration.items()
            ),
        )

    def _highest(self) -> tuple[float | None, str | None]:
        target_s, search = self._demand.target_p99_s, self._search
        if target_s is None:
            return None, None
        met = [rate for rate, point in self._points.items() if meets(point, target_s)]
        if search is None:
            return (max(met), f"a lower bound: {_UNFINISHED}") if met else (None, _UNFINISHED)
        given = [rate for rate in self._demand.rates if rate in met]
        if search.highest_per_s is None:
            lower = "a lower bound: the search found no rate that meets the target but those given"
            if search.cut_short:
                lower = f"a lower bound: {search.reason}"
            return (max(given), lower) if given else (None, search.reason)
        highest = search.highest_per_s
        if search.cut_short:
            # Its bracket is wide, so a given rate may lie inside it.
            missed = [point.offered_per_s for point in search.points if not meets(point, target_s)]
            ceiling = min((rate for rate in missed if rate > highest), default=math.inf)
            highest = max([highest, *(rate for rate in given if rate < ceiling)])
        judged = [
            rate
            for rate, point in self._points.items()
            if rate in self._demand.rates and point.miss(target_s) is not Miss.UNTOLD
        ]
        if any((rate in met) != (rate <= highest) for rate in judged):
            doubt = "a rate that was given disagrees with the search; try a longer --duration"
            return highest, "; ".join(filter(None, (search.reason, doubt)))
        return highest, search.reason


def under_load(rate: float) -> str:
    return f"under a load of {rate:,.6g} a second, "


def _pooled(stretches: Sequence[Service], calibration: Service) -> Service:
    """Each stretch's samples, in proportion to its batches."""
    count = sum(each.count for each in stretches)
    if count < min(_ENOUGH_BATCHES, calibration.count):
        return calibration
    samples: list[float] = []
    for each in stretches:
        have = len(each.samples_s)
        kept = min(have, KEPT_SAMPLES * each.count // count)
        samples += (each.samples_s[index * have // kept] for index in range(kept))
    mean_s = sum(each.count * each.mean_s for each in stretches) / count
    return Service(batch=calibration.batch, count=count, mean_s=mean_s, samples_s=tuple(samples))
