"""Carries out a load test: one case on one target at a time, each in a fresh worker."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

from flopwatt.core.plan.records import Item
from flopwatt.core.runner.case_worker import CaseWorker
from flopwatt.core.runner.results import with_fidelity
from flopwatt.core.runner.runner import Runner
from flopwatt.features.load.budget import Share
from flopwatt.features.load.planning import LoadPlan
from flopwatt.features.load.rate_search import OutOfTime
from flopwatt.features.load.rates import Rates
from flopwatt.features.load.record import LoadRecord
from flopwatt.features.load.serving import Rejected, Serving
from flopwatt.models.fidelity_tasks import Verdict
from flopwatt.models.judging import judge
from flopwatt.schema.cautions import Caution
from flopwatt.schema.errors import UserError
from flopwatt.schema.load import NO_TIME, LoadPoint
from flopwatt.schema.result import Result, Status
from flopwatt.schema.run import Run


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
        self._tests_left = len(plan.measured)

    def measure(self, trial: tuple[Item, ...]) -> None:
        record = LoadRecord(trial[0], self._plan.demand)
        if record.item.skip is None:
            self._report(Started(record.item))
            self._test(trial, record)
        self._report(self._keep(record))

    def add_fidelity(self) -> None:
        """Of each model at its smallest batch."""
        served = {record.item.identity: record for record in self._results if record.ok}
        items = [record.item for record in served.values()]
        late = Verdict(reason=f"{NO_TIME} before it was judged")
        with self.runner.until(self._plan.budget.end_s):
            for item, found in judge(self._plan.base, self.runner, items):
                verdict = late if self.runner.out_of_time and found.fidelity is None else found
                record = served[item.identity]
                self._results[record] = with_fidelity(
                    record.result(), verdict.fidelity, verdict.reason
                )

    def _test(self, trial: tuple[Item, ...], record: LoadRecord) -> None:
        share = self._plan.share(time.monotonic(), self._tests_left)
        self._tests_left -= 1
        if not share.seconds:
            record.fail(Status.SKIPPED, f"{NO_TIME} before its turn")
            return
        (worker,) = self.runner.open([record.item])
        record.warn([Caution.SHARED_DEVICE] * worker.shared)
        try:
            with closing(worker):
                self._serve(worker, trial, record, share)
        except Rejected:
            return
        except OutOfTime:
            step = "its load" if len(record.calibration) == len(trial) else "its preparation"
            reason: str | None = f"{NO_TIME} during {step}"
        else:
            reason = None if record.searched else f"{NO_TIME} before its load"
        if reason and not record.measured:
            record.fail(Status.SKIPPED, reason)
        elif self.runner.was_shared(worker):
            record.warn([Caution.SHARED_DEVICE])

    def _keep(self, record: LoadRecord) -> Result:
        self._results[record] = result = record.result()
        if record.item.skip is None:
            self.runner.save()
        return result

    def _serve(
        self, worker: CaseWorker, trial: tuple[Item, ...], record: LoadRecord, share: Share
    ) -> None:
        serving = Serving(self.runner, [worker], record, self._plan.demand.policy)
        with self.runner.until(share.prepared_by_s):
            # Now, so that a slow sensor has readings from before the first stretch.
            self.runner.metering.begin(record.item.target)
            with suppress(UserError):  # it comes again below, and fails the case
                self.runner.compute_references(trial)
            serving.prepare(dict(zip(self._plan.demand.sizes, trial, strict=True)))
        if self.runner.out_of_time:  # it struck just as the preparation ended
            raise OutOfTime
        end_s, stop_s = share.load_times(time.monotonic())

        def offer(rate: float, requests: int, target_s: float | None) -> LoadPoint:
            point = serving.offer(rate, requests, target_s)
            self._keep(record)
            self._report(point)
            return point

        def left_s() -> float:
            return max(end_s - time.monotonic(), 0.0)

        capacity, sensor_s = serving.capacity_per_s, self._plan.sensor_s(record.item)
        rates = Rates(self._plan.demand, record, offer, capacity, sensor_s, left_s)
        self._report(Calibrated(capacity, rates.seconds))
        with self.runner.until(stop_s):
            rates.run()
