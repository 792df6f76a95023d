"""Carries out a load test: one case on one target at a time, each in a fresh worker."""

import math
import statistics
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

from msgspec.structs import replace

from flopwatt.core.measure.outcome import after_running
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.case_worker import CaseFailed, CaseWorker
from flopwatt.core.runner.results import with_fidelity
from flopwatt.core.runner.runner import Runner
from flopwatt.features.load.planning import LoadPlan
from flopwatt.features.load.power import LoadPower
from flopwatt.features.load.rate_search import highest_rate
from flopwatt.features.load.record import LoadRecord, under_load
from flopwatt.features.load.server import Calibrate, Calibration, OfferLoad
from flopwatt.models.judging import judge
from flopwatt.schema.cautions import Caution
from flopwatt.schema.errors import UserError
from flopwatt.schema.load import LoadPoint
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run
from flopwatt.sensors.poller import now

# Added to the time-out: well over the time that it takes to detect an overload.
_PATIENCE_S, _PATIENT_BATCHES = 20.0, 20


@dataclass(frozen=True)
class Started:
    item: Item


@dataclass(frozen=True)
class Calibrated:
    """The rate with every batch full and the device never idle, and the time still needed."""

    capacity_per_s: float
    seconds: float


# A `Result` is the last message about the item that was started.
LoadEvent = Started | Calibrated | LoadPoint | Result
Report = Callable[[LoadEvent], None]


class _Rejected(Exception):
    """The case failed. Its record says how."""


def execute(plan: LoadPlan, report: Report = lambda _: None) -> Run:
    """The run, which is not `complete` if it was interrupted. Its file holds the same."""
    session = _LoadSession(plan, report)
    with suppress(KeyboardInterrupt), session.runner:
        for trial in plan.trials:
            session.measure(trial)
        session.add_fidelity()
    return session.runner.run


class _LoadSession:
    def __init__(self, plan: LoadPlan, report: Report) -> None:
        self._plan, self._report = plan, report
        # A result enters once it has a point, or has ended.
        self._results: dict[LoadRecord, Result] = {}
        self.runner = Runner(plan.base, self._results.values)

    def measure(self, trial: tuple[Item, ...]) -> None:
        record = LoadRecord(trial[0], self._plan.demand)
        if record.item.skip is None:
            self._report(Started(record.item))
            (worker,) = self.runner.open([record.item])
            record.warn([Caution.SHARED_DEVICE] * worker.shared)
            with closing(worker), suppress(_Rejected):
                self._prepare(worker, trial, record)
                self._load(worker, record)
            if record.ok and self.runner.was_shared(worker):
                record.warn([Caution.SHARED_DEVICE])
        self._report(self._keep(record))

    def add_fidelity(self) -> None:
        """Of each model at its smallest batch."""
        served = {record.item.identity: record for record in self._results if record.ok}
        items = [record.item for record in served.values()]
        for item, verdict in judge(self._plan.base, self.runner, items):
            record = served[item.identity]
            self._results[record] = with_fidelity(record.result(), verdict.fidelity, verdict.reason)

    def _keep(self, record: LoadRecord) -> Result:
        self._results[record] = result = record.result()
        if record.item.skip is None:
            self.runner.save()
        return result

    def _prepare(self, worker: CaseWorker, trial: tuple[Item, ...], record: LoadRecord) -> None:
        # Now, so that a slow sensor has readings from before the first stretch.
        self.runner.metering.begin(record.item.target)
        with suppress(UserError):  # it comes again below, and fails the case
            self.runner.compute_references(trial)
        for batch, item in zip(self._plan.demand.sizes, trial, strict=True):
            try:
                preparation = worker.preparation(item, batch, serve=True)
                calibrated = worker.ask_after(preparation, Calibrate(batch))
            except CaseFailed as failure:
                calibrated = Calibration(failure.outcome)
            record.add_calibration(batch, calibrated)
            if not record.ok:
                raise _Rejected

    def _load(self, worker: CaseWorker, record: LoadRecord) -> None:
        demand, sensor_s = self._plan.demand, self._plan.sensor_s(record.item)
        policy, target_s = demand.policy, demand.target_p99_s
        capacity = policy.max_batch / record.calibration[policy.max_batch].mean_s
        self._report(Calibrated(capacity, demand.seconds(capacity, sensor_s)))
        # The user's own rates run in full, even where they miss the target.
        for rate in demand.rates:
            self._offer(worker, record, rate, demand.requests(rate, capacity, sensor_s), None)
        if target_s is None:
            return

        def probe(rate: float) -> LoadPoint:
            requests = demand.probe_requests(rate, capacity, sensor_s)
            return self._offer(worker, record, rate, requests, target_s)

        quickest_s = min(statistics.median(s.samples_s) for s in record.calibration.values())
        search = highest_rate(
            probe,
            target_s,
            capacity,
            policy=policy,
            service_s=quickest_s,
            lowest_per_s=demand.lowest_probe_per_s,
        )
        record.conclude(search)

    def _offer(
        self,
        worker: CaseWorker,
        record: LoadRecord,
        rate: float,
        requests: int,
        target_s: float | None,
    ) -> LoadPoint:
        policy, target = self._plan.demand.policy, record.item.target
        # For each stretch, since this also replaces a polling process which has failed.
        coverage = self.runner.metering.begin(target)
        cores = record.item.threads if target.device.slot == "cpu" else 1
        task = OfferLoad(
            sizes=tuple(record.calibration),
            rate=rate,
            requests=requests,
            policy=policy,
            target_p99_s=target_s,
            cores=None if coverage.counts_host else cores,
        )
        # If the device falls behind, it takes time to be sure of that, and to empty its queue.
        behind_s = _PATIENCE_S + _PATIENT_BATCHES * record.calibration[policy.max_batch].mean_s
        more_s = math.ceil(2 * (requests + policy.max_batch) / rate + behind_s)
        draw = LoadPower(coverage, self.runner.metering.take, self.runner.metering.idle, now())
        try:
            worker.send(task)
            offered = worker.receive(task, more_s, lambda: draw.keep_up(now()))
        except CaseFailed as failure:
            outcome = after_running(failure.outcome)
            record.fail(outcome.status, f"{under_load(rate)}{outcome.reason}")
            raise _Rejected from None
        energy, cautions = draw.finish(offered.point, offered.start_s, offered.end_s)
        point = replace(offered.point, energy=energy)
        record.add(replace(offered, point=point, warnings=(*offered.warnings, *cautions)))
        self._keep(record)
        if not record.ok:
            raise _Rejected
        self._report(point)
        return point
