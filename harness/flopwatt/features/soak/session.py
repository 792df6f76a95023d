"""Carries out a soak: every device prepares, then all start together."""

import queue
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.surroundings import watch_surroundings
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.power.coverage import distinct
from flopwatt.core.power.polling import Polling, idle_watts
from flopwatt.core.runner.drivers import Watch
from flopwatt.core.runner.references import References
from flopwatt.core.runner.runfile import RunFile
from flopwatt.core.runner.signals import stops_as_interrupts
from flopwatt.core.workers.worker import WorkerFailed
from flopwatt.features.soak.lane import Lane, News, Prepared, Refused
from flopwatt.features.soak.loop import Step
from flopwatt.features.soak.planning import SoakPlan
from flopwatt.features.soak.power import SoakPower, includes
from flopwatt.features.soak.record import Record
from flopwatt.features.soak.trace import Stretch
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Result, Status
from flopwatt.schema.run import Run
from flopwatt.schema.soak import Soak
from flopwatt.sensors.poller import Readings, now

# For a power cap to let go after the warm-up, and for every worker to hear of the start.
_REST_S = 0.5
# Saves thin out as the soak grows: a kill loses a tenth of it, and never over a minute.
_SAVE_SHARE, _SAVE_LEAST_S, _SAVE_MOST_S = 0.1, 1.0, 60.0
_WAKE_S = 0.5


@dataclass(frozen=True, kw_only=True)
class Standing:
    """One device, at present."""

    item: Item
    latest: Stretch | None
    # As of the last save.
    result: Result | None
    ended: bool


@dataclass(frozen=True, kw_only=True)
class Progress:
    elapsed_s: float
    duration_s: float
    devices: tuple[Standing, ...]


Report = Callable[[Progress | Refused], None]


def execute(plan: SoakPlan, report: Report = lambda _: None) -> Run:
    """The run, which is not `complete` if it was interrupted. Its file holds the same."""
    file = RunFile(plan.base.path, plan.run, replace=plan.base.replace, resumable=False)
    complete = False
    with stops_as_interrupts():
        session = _Session(plan, file, report)
        try:
            with suppress(KeyboardInterrupt), ExitStack() as stack:
                session.play(stack)
                complete = True
        finally:
            run = session.save(complete)
            file.remove_if_empty()
    return run


class _Session:
    def __init__(self, plan: SoakPlan, file: RunFile, report: Report) -> None:
        self._plan, self._file, self._report = plan, file, report
        self._news: queue.SimpleQueue[tuple[Lane, News]] = queue.SimpleQueue()
        self._records: dict[Lane, Record] = {}
        self._results: dict[Lane, Result | None] = {}
        self._polling: Polling | None = None

    def play(self, stack: ExitStack) -> None:
        plan = self._plan
        watch = stack.enter_context(closing(Watch(plan.run.machine.accelerators)))
        idle = self._open_sensors(stack)
        # Only while no worker lives: in a container, ids cannot tell ours from other users'.
        shared = [watch.in_use(seat.candidates[0].target.device) for seat in plan.seats]
        self._make_records(self._prepare(stack), idle)
        loaded = [record for record in self._records.values() if not record.ended]
        counts_host = any(plan.coverage(record.item).counts_host for record in loaded)
        cores = sum(seat.threads if seat.on_host else 1 for seat in plan.seats)
        look_back = watch_surroundings(None if counts_host else cores)
        try:
            self._load()
        finally:
            cautions = look_back()
            for record, in_use in zip(self._records.values(), shared, strict=True):
                record.warnings += [*cautions, *[Caution.SHARED_DEVICE] * in_use]
        for lane in self._records:
            lane.close()
        for record in loaded:
            device = record.item.target.device
            if Caution.SHARED_DEVICE not in record.warnings and watch.in_use(device):
                record.warnings.append(Caution.SHARED_DEVICE)

    def save(self, complete: bool = False) -> Run:
        self._results = {lane: record.result() for lane, record in self._records.items()}
        run = replace(
            self._plan.run,
            results=tuple(filter(None, self._results.values())),
            complete=complete,
            finished=datetime.now(UTC).replace(microsecond=0) if complete else None,
        )
        self._file.save(run)
        return run

    def _open_sensors(self, stack: ExitStack) -> dict[str, float]:
        """Each source's idle power."""
        base = self._plan.base
        awaited = distinct(coverage.awaited for coverage in base.coverage.values())
        if not awaited:
            return {}
        self._polling = stack.enter_context(Polling(base.sensors, base.meter))
        return idle_watts(self._polling, awaited)

    def _prepare(self, stack: ExitStack) -> dict[Lane, Prepared]:
        base, lock = self._plan.base, threading.Lock()
        references = stack.enter_context(closing(References(base.threads, base.timeout_s)))
        ended = threading.Event()
        stack.callback(ended.set)

        def reference(case: Case) -> bytes:
            with lock:
                if ended.is_set():
                    raise WorkerFailed(Status.ERROR, "the soak has ended")
                return references.get(case)

        lanes = [Lane(seat, reference, base.timeout_s, self._news) for seat in self._plan.seats]
        for lane in lanes:
            stack.callback(lane.close)
            lane.prepare()
        prepared: dict[Lane, Prepared] = {}
        while len(prepared) < len(lanes):
            match self._hear():
                case lane, Prepared() as ready:
                    prepared[lane] = ready
                case _, Refused() as refusal:
                    self._report(refusal)
        references.rest()
        return {lane: prepared[lane] for lane in lanes}

    def _make_records(self, prepared: dict[Lane, Prepared], idle: dict[str, float]) -> None:
        plan = self._plan
        planned = Soak(planned_s=plan.duration_s, duration_s=0.0, max_drop=plan.max_drop)
        items = [p.item for p in prepared.values() if p.entry.outcome.status == Status.OK]
        for lane, ready in prepared.items():
            coverage = plan.coverage(ready.item)
            loaded = {
                # The host works for every device, so its joules are no one device's either.
                source.name: sum(includes(source, i.target.device, plan.coverage(i)) for i in items)
                if source is coverage.own
                else len(items)
                for source in coverage.sources
            }
            gauges = SoakPower(coverage, loaded, idle)
            self._records[lane] = Record(ready.item, ready.entry, gauges, planned)

    def _load(self) -> None:
        self._poll()
        start_s = now() + _REST_S
        for lane, record in self._records.items():
            if not record.ended:
                lane.begin(start_s, self._plan.duration_s)
        save_at_s = _SAVE_LEAST_S
        while not all(record.ended for record in self._records.values()):
            match self._hear():
                case lane, Step() as step:
                    record = self._records[lane]
                    record.add(step, start_s, self._readings(record.gauges, step))
                case lane, Outcome() as failure:
                    self._records[lane].fail(failure)
            elapsed_s = now() - start_s
            if elapsed_s >= save_at_s or self._unsaved_failure():
                self.save()
                self._poll()
                wait_s = min(max(_SAVE_LEAST_S, _SAVE_SHARE * elapsed_s), _SAVE_MOST_S)
                save_at_s = now() - start_s + wait_s
            self._report(self._progress(elapsed_s))

    def _hear(self) -> tuple[Lane, News] | None:
        try:
            lane, news = self._news.get(timeout=_WAKE_S)
        except queue.Empty:
            return None
        if isinstance(news, Exception):
            raise news
        return lane, news

    def _poll(self) -> None:
        """Also replaces a polling process that has failed."""
        if self._polling is not None:
            self._polling.watch(distinct(r.gauges.sources for r in self._records.values()))

    def _readings(self, gauges: SoakPower, step: Step) -> Readings:
        if self._polling is None or not gauges.sources:
            return Readings(series={})
        window = step.window
        from_s = min(window.start_s, window.end_s - gauges.longest_window_s)
        return self._polling.take(gauges.sources, from_s, window.end_s)

    def _unsaved_failure(self) -> bool:
        return any(
            record.outcome.status != Status.OK and (not (r := self._results.get(lane)) or r.ok)
            for lane, record in self._records.items()
        )

    def _progress(self, elapsed_s: float) -> Progress:
        devices = tuple(
            Standing(item=r.item, latest=r.latest, result=self._results.get(lane), ended=r.ended)
            for lane, r in self._records.items()
        )
        return Progress(elapsed_s=elapsed_s, duration_s=self._plan.duration_s, devices=devices)
