"""Carries out a load test: one case on one target at a time, each in a fresh worker."""

import math
import statistics
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from flopwatt.core.plan.records import Item
from flopwatt.core.power.metering import Metering
from flopwatt.core.runner.drivers import Watch
from flopwatt.core.runner.references import References
from flopwatt.core.runner.runfile import RunFile
from flopwatt.core.runner.signals import stops_as_interrupts
from flopwatt.core.workers.messages import OfferLoad, PrepareLoad
from flopwatt.core.workers.worker import HERE, Worker, WorkerFailed
from flopwatt.features.load.planning import LoadPlan
from flopwatt.features.load.power import LoadPower
from flopwatt.features.load.rate_search import highest_rate
from flopwatt.features.load.record import Record, under_load
from flopwatt.features.load.server import Admitted, Offered
from flopwatt.schema.cautions import Caution
from flopwatt.schema.errors import UserError
from flopwatt.schema.load import LoadPoint
from flopwatt.schema.result import Result, Status
from flopwatt.schema.run import Run
from flopwatt.sensors.poller import now

# Well over what it takes to be sure of an overload.
_PATIENCE_S, _PATIENT_BATCHES = 20.0, 20


@dataclass(frozen=True)
class Started:
    item: Item


@dataclass(frozen=True)
class Calibrated:
    """With every batch full and the device never idle, and about how long its load will take."""

    capacity_per_s: float
    seconds: float


# A `Result` is the last word on the item that was started.
News = Started | Calibrated | LoadPoint | Result
Report = Callable[[News], None]


class _Rejected(Exception):
    """The case failed under load. Its record says how."""


def execute(plan: LoadPlan, report: Report = lambda _: None) -> Run:
    """The run, which is not `complete` if it was interrupted. Its file holds the same."""
    file = RunFile(plan.base.path, plan.run, replace=plan.base.replace, resumable=False)
    complete = False
    with stops_as_interrupts(), ExitStack() as stack:
        session = _Session(plan, file, report, stack)
        try:
            with suppress(KeyboardInterrupt):
                for trial in plan.trials:
                    session.play(trial)
                complete = True
        finally:
            run = session.save(complete)
            file.remove_if_empty()
    return run


class _Session:
    def __init__(self, plan: LoadPlan, file: RunFile, report: Report, stack: ExitStack) -> None:
        self._plan, self._file, self._report = plan, file, report
        base = plan.base
        self._watch = stack.enter_context(closing(Watch(plan.run.machine.accelerators)))
        self._references = stack.enter_context(closing(References(base.threads, base.timeout_s)))
        metering = Metering(base.coverage, base.sensors, base.meter)
        self._metering = stack.enter_context(closing(metering))
        # By the trial's number, from when it has a point or a last word.
        self._results: dict[int, Result] = {}
        self._number = 0

    def play(self, trial: tuple[Item, ...]) -> None:
        self._number += 1
        record = Record(trial[0], self._plan.demand)
        if record.item.skip is None:
            self._report(Started(record.item))
            self._measure(trial, record)
        self._report(self._keep(record))

    def save(self, complete: bool = False) -> Run:
        run = replace(
            self._plan.run,
            results=tuple(self._results.values()),
            complete=complete,
            finished=datetime.now(UTC).replace(microsecond=0) if complete else None,
        )
        self._file.save(run)
        return run

    def _keep(self, record: Record) -> Result:
        self._results[self._number] = result = record.result()
        if record.item.skip is None:
            self.save()
        return result

    def _measure(self, trial: tuple[Item, ...], record: Record) -> None:
        target = record.item.target
        self._metering.begin(target)
        # Only while no worker lives: in a container, ids cannot tell ours from other users'.
        record.warn([Caution.SHARED_DEVICE] * self._watch.in_use(target.device))
        with HERE.start(self._plan.base.threads, target.device.environment) as worker:
            self._prepare(worker, trial, record)
            if record.ok:
                with suppress(_Rejected):
                    self._load(worker, record)
        if record.ok:
            record.warn([Caution.SHARED_DEVICE] * self._watch.in_use(target.device))

    def _prepare(self, worker: Worker, trial: tuple[Item, ...], record: Record) -> None:
        base, sizes = self._plan.base, self._plan.demand.sizes
        batch = 1
        try:
            # All before the first timing, so that their worker has gone by then.
            for batch, item in zip(sizes, trial, strict=True):  # noqa: B007 (a failure names it)
                self._references.get(item.case)
            self._references.rest()
            for batch, item in zip(sizes, trial, strict=True):
                question = PrepareLoad(item, base.threads, self._references.get(item.case), batch)
                record.admit(batch, worker.ask(question, Admitted, base.timeout_s))
                if not record.ok:
                    break
        except (WorkerFailed, UserError) as failure:
            status, reason = _cause(failure)
            record.fail(status, f"at batch {batch}, " * (batch > 1) + reason)

    def _load(self, worker: Worker, record: Record) -> None:
        demand, sensor_s = self._plan.demand, self._plan.sensor_s(record.item)
        policy, target_s = demand.policy, demand.target_p99_s
        capacity = policy.max_batch / record.calibration[policy.max_batch].mean_s
        self._report(Calibrated(capacity, demand.seconds(capacity, sensor_s)))
        # In full, even where they miss the target: the user asked for their figures.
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
        self, worker: Worker, record: Record, rate: float, requests: int, target_s: float | None
    ) -> LoadPoint:
        base, policy, target = self._plan.base, self._plan.demand.policy, record.item.target
        # Again, since that replaces a polling process which has failed.
        coverage = self._metering.begin(target)
        cores = base.threads if target.device.slot == "cpu" else 1
        question = OfferLoad(
            rate=rate,
            requests=requests,
            arrivals=policy.arrivals,
            max_batch=policy.max_batch,
            max_wait_s=policy.max_wait_s,
            target_p99_s=target_s,
            cores=None if coverage.counts_host else cores,
        )
        # A device that falls behind takes a while to be sure of, and to drain.
        behind_s = _PATIENCE_S + _PATIENT_BATCHES * record.calibration[policy.max_batch].mean_s
        timeout_s = math.ceil(base.timeout_s + 2 * (requests + policy.max_batch) / rate + behind_s)
        draw = LoadPower(coverage, self._metering.take, self._metering.idle, now())
        try:
            worker.send(question)
            offered = worker.receive(Offered, timeout_s, lambda: draw.keep_up(now()))
        except (WorkerFailed, UserError) as failure:
            status, reason = _cause(failure)
            # It ran before, so this is a fault and must not pass as a refusal.
            status = Status.ERROR if status == Status.UNSUPPORTED else status
            record.fail(status, under_load(rate) + reason)
            raise _Rejected from None
        energy, cautions = draw.finish(offered.point, offered.start_s, offered.end_s)
        point = replace(offered.point, energy=energy)
        record.add(replace(offered, point=point, warnings=(*offered.warnings, *cautions)))
        self._keep(record)
        if not record.ok:
            raise _Rejected
        self._report(point)
        return point


def _cause(failure: WorkerFailed | UserError) -> tuple[Status, str]:
    if isinstance(failure, UserError):  # a workload's file was removed or broken meanwhile
        return Status.ERROR, failure.cause
    return failure.status, failure.reason
