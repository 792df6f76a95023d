"""Everything that a measuring command needs besides its own way of measuring."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from typing import Self

from msgspec.structs import replace

from flopwatt.analysis.roofline import device_roofs
from flopwatt.backends.base import Device
from flopwatt.core.plan.records import Item
from flopwatt.core.power.metering import Metering
from flopwatt.core.ranks.group import RankGroup
from flopwatt.core.ranks.local import LocalRanks, on_this_machine
from flopwatt.core.ranks.member import Gathering
from flopwatt.core.runner.case_worker import CaseWorker
from flopwatt.core.runner.drivers import DeviceWatch
from flopwatt.core.runner.edits import CodeWatch
from flopwatt.core.runner.planning import Plan
from flopwatt.core.runner.references import References
from flopwatt.core.runner.runfile import RunFile
from flopwatt.core.runner.signals import stops_as_interrupts
from flopwatt.core.runner.sites import site_of
from flopwatt.core.workers.worker import TaskPerformer, WorkerFailed
from flopwatt.schema.result import Result, Status

# Past a deadline, how often to look for work that has begun since.
_OVERTIME_POLL_S = 0.05


class Runner:
    """Owns a plan's run file, references, workers, power sensors and stop signals.

    Use it in a `with` block. However that ends, the run is saved and every process is ended.
    The run is `complete` if no exception left the block.
    """

    def __init__(
        self,
        plan: Plan,
        results: Callable[[], Iterable[Result]],
        roof_results: Callable[[], Iterable[Result]] = tuple,
    ) -> None:
        """The two functions give the results so far, each time that the run is saved."""
        self._plan, self._results, self._roof_results = plan, results, roof_results
        # As last saved.
        self.run = plan.run
        self.metering = Metering(plan.coverage, plan.sensors, plan.meter)
        self.code = CodeWatch(plan.run, plan.items)
        self._watch = DeviceWatch(plan.run.machine.accelerators)
        self._sites = {i.identity: site_of(i, plan.run.machine, plan.ratings) for i in plan.items}
        self._workers: list[CaseWorker] = []
        self.local_ranks = LocalRanks(plan.items, plan.launcher, self._reference)
        self._reference_lock = threading.Lock()
        self._ended = False
        # Whether the latest `until` block reached its deadline.
        self.out_of_time = False

    def __enter__(self) -> Self:
        plan = self._plan
        with ExitStack() as stack:
            stack.enter_context(stops_as_interrupts())
            stack.enter_context(closing(self.metering))
            stack.enter_context(closing(self._watch))
            self._file = RunFile(
                plan.path,
                plan.run,
                replace=plan.replace,
                resumable=plan.resumable,
                resumed=plan.resumed,
            )
            stack.enter_context(closing(self._file))
            self._references = References(plan.threads, plan.timeout_s, plan.launcher)
            stack.enter_context(closing(self._references))
            stack.callback(self._end_workers)
            self._update(complete=False)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            self._update(complete=error_type is None)
            self._file.save(self.run)

    def save(self) -> None:
        began = time.monotonic()
        self._update(complete=False)
        self._file.save(self.run, time.monotonic() - began)

    def save_if_due(self) -> None:
        """Save, unless the last save was slow and is still recent."""
        if self._file.due:
            self.save()

    def open(self, items: Sequence[Item], *, watch: bool = True) -> list[CaseWorker]:
        """A fresh worker for each item's target, with that item's thread count.

        Where each rank is a process, the worker stands for them all, and must first `LoadRuntime`.
        Idle power is measured before the first worker starts. Turn `watch` off if one of our
        workers is on the device: in a container, process ids cannot tell it from another user.
        """
        self.metering.measure_idle()
        shared = [watch and self.in_use(item.target.device) for item in items]
        self._workers = [worker for worker in self._workers if not worker.closed]
        first, start, timeout_s = len(self._workers), self._start, self._plan.timeout_s
        for item, in_use in zip(items, shared, strict=True):
            worker = CaseWorker(item, start, timeout_s, self._reference, in_use, self.code.note)
            self._workers.append(worker)
        return self._workers[first:]

    def was_shared(self, worker: CaseWorker) -> bool:
        """Whether another process used the device before the worker started, or uses it now.

        Close every worker on the device first.
        """
        assert worker.closed
        return worker.shared or self.in_use(worker.device)

    def in_use(self, device: Device) -> bool:
        return self._watch.in_use(device)

    def gather(self, item: Item) -> Gathering:
        """Start the ranks of an item that needs a process for each."""
        devices = item.target.device.members
        return on_this_machine(self.local_ranks.start(item, d, len(devices)) for d in devices)

    def compute_references(self, items: Iterable[Item] = ()) -> None:
        """Compute these now, then end the reference worker, so that it disturbs no timing.

        A reference that cannot be computed fails its case when that is prepared.
        A `UserError` is raised at once.
        """
        try:
            for item in items:
                with suppress(WorkerFailed):
                    self._reference(item)
        finally:
            self._references.rest()

    @contextmanager
    def until(self, deadline_s: float) -> Iterator[None]:
        """At that time of the monotonic clock, end the reference and every worker not frozen.

        Whatever waits for one then fails. `out_of_time` tells that this is no fault of its case.
        """
        left = threading.Event()

        def watch() -> None:
            wait_s = min(deadline_s - time.monotonic(), threading.TIMEOUT_MAX)
            while not left.wait(max(wait_s, 0.0)):
                self.out_of_time, wait_s = True, _OVERTIME_POLL_S
                self._references.rest()
                for worker in tuple(self._workers):
                    if not worker.frozen:
                        worker.close()

        self.out_of_time = False
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            left.set()
            watcher.join()

    def _start(self, item: Item) -> TaskPerformer:
        if item.process_per_rank:
            return RankGroup(item, self.gather(item), self._plan.timeout_s)
        return self._plan.launcher.start(item.threads, item.target.device.environment)

    def _reference(self, item: Item) -> bytes:
        # Workers may be prepared from several threads.
        with self._reference_lock:
            if self._ended:
                raise WorkerFailed(Status.ERROR, "the run has ended")
            return self._references.get(item)

    def _update(self, *, complete: bool) -> None:
        finished = datetime.now(UTC).replace(microsecond=0) if complete else None
        results, roof_results = tuple(self._results()), tuple(self._roof_results())
        self.run = replace(
            self.run,
            results=results,
            roofs=device_roofs((*results, *roof_results), self._sites, self.run.machine),
            roof_results=roof_results,
            modules=self.code.modules,
            complete=complete,
            finished=finished,
        )

    def _end_workers(self) -> None:
        self._ended = True
        for worker in self._workers:
            worker.close()


# Takes the arguments of `Runner`.
NewRunner = Callable[[Plan, Callable[[], Iterable[Result]], Callable[[], Iterable[Result]]], Runner]
