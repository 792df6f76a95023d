"""The parent's side of a load test: one case, served by one worker or by several side by side."""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from flopwatt.analysis.queueing import Policy
from flopwatt.core.measure.outcome import after_running
from flopwatt.core.measure.surroundings import watch_surroundings
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.case_worker import CaseFailed, CaseWorker
from flopwatt.core.runner.runner import Runner
from flopwatt.features.load.power import LoadPower
from flopwatt.features.load.rate_search import OutOfTime
from flopwatt.features.load.record import LoadRecord, under_load
from flopwatt.features.load.server import Calibrate, Calibration, OfferLoad, together
from flopwatt.schema.load import LoadPoint
from flopwatt.sensors.poller import now

# Added to the time-out: well over the time that it takes to detect an overload.
_PATIENCE_S, _PATIENT_BATCHES = 20.0, 20


class Rejected(Exception):
    """The case failed. Its record says how."""


class Serving:
    """Fills `record`. Its methods raise `Rejected`, or `OutOfTime` once `Runner.until` has struck.

    Requests are dealt to the workers at random, and each has a queue of its own.
    """

    def __init__(
        self, runner: Runner, workers: Sequence[CaseWorker], record: LoadRecord, policy: Policy
    ) -> None:
        self._runner, self._workers, self._record, self._policy = runner, workers, record, policy

    @property
    def capacity_per_s(self) -> float:
        """The rate with every batch full and no worker ever idle."""
        return len(self._workers) * self._policy.max_batch / self._full_batch_s

    def prepare(self, items: Mapping[int, Item]) -> None:
        """Verify and time the case at each of those batch sizes."""
        for batch, item in sorted(items.items()):
            try:
                calibrations = self._calibrate(batch, item)
            except CaseFailed as failure:
                self._check_time()
                calibrations = [Calibration(failure.outcome)]
            for calibrated in calibrations:
                self._record.add_calibration(batch, calibrated)
            if not self._record.ok:
                raise Rejected

    def offer(self, rate: float, requests: int, target_s: float | None = None) -> LoadPoint:
        """One stretch, of all the workers together. `target_s` may end it early."""
        record, metering, count = self._record, self._runner.metering, len(self._workers)
        target = record.item.target
        # For each stretch, since this also replaces a polling process which has failed.
        coverage = metering.begin(target)
        each = record.item.threads if target.device.slot == "cpu" else 1
        cores = None if coverage.counts_host else each * count
        whole = OfferLoad(
            sizes=tuple(record.calibration),
            rate=rate,
            requests=requests,
            policy=self._policy,
            # One of several cannot tell that their pooled p99 will miss.
            target_p99_s=target_s if count == 1 else None,
            cores=cores,
        )
        tasks = {w: replace(whole, share=(n, count)) for n, w in enumerate(self._workers)}
        # If the device falls behind, it takes time to be sure of that, and to empty its queue.
        behind_s = _PATIENCE_S + _PATIENT_BATCHES * self._full_batch_s
        more_s = math.ceil(2 * (requests + self._policy.max_batch) / rate + behind_s)
        draw = LoadPower(coverage, metering.take, metering.idle, now())
        look_back = watch_surroundings(cores, in_worker=False) if count > 1 else list
        try:
            for worker, task in tasks.items():
                worker.send(task)
            offered = together(
                [w.receive(task, more_s, lambda: draw.keep_up(now())) for w, task in tasks.items()],
                rate,
            )
        except CaseFailed as failure:
            self._check_time()
            outcome = after_running(failure.outcome)
            record.fail(outcome.status, f"{under_load(rate)}{outcome.reason}")
            raise Rejected from None
        record.warn(look_back())
        energy, cautions = draw.finish(offered.point, offered.start_s, offered.end_s)
        point = replace(offered.point, energy=energy)
        record.add(replace(offered, point=point, warnings=(*offered.warnings, *cautions)))
        if not record.ok:
            raise Rejected
        return point

    @property
    def _full_batch_s(self) -> float:
        return self._record.calibration[self._policy.max_batch].mean_s

    def _calibrate(self, batch: int, item: Item) -> list[Calibration]:
        """All at once, as they will serve. One time-out covers both steps."""
        before_s = {worker: worker.waited_s for worker in self._workers}
        preparation = self._workers[0].preparation(item, batch, serve=True)
        for worker in self._workers:
            worker.send(preparation)
        for worker in self._workers:
            worker.receive(preparation)
        task = Calibrate(batch)
        for worker in self._workers:
            worker.send(task)
        return [w.receive(task, spent_s=w.waited_s - then_s) for w, then_s in before_s.items()]

    def _check_time(self) -> None:
        if self._runner.out_of_time:
            raise OutOfTime from None
