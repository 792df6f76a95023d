"""Carries out a soak: every device prepares, then all start together."""

import queue
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.surroundings import watch_surroundings
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.runner import Runner
from flopwatt.features.soak.loop import SoakStep
from flopwatt.features.soak.planning import SoakPlan
from flopwatt.features.soak.power import SoakPower, includes
from flopwatt.features.soak.record import SoakRecord
from flopwatt.features.soak.trace import Stretch
from flopwatt.features.soak.worker import Chosen, Message, Refused, SoakWorker
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Result, Status
from flopwatt.schema.run import Run
from flopwatt.schema.soak import Soak
from flopwatt.sensors.poller import Readings, now

# Time for a power cap to release after the warm-up, and for every worker to get its start time.
_REST_S = 0.5
# Saves become rarer as the soak goes on. A kill loses a tenth of it, and at most a minute.
_SAVE_SHARE, _SAVE_LEAST_S, _SAVE_MOST_S = 0.1, 1.0, 60.0
_WAKE_S = 0.5


@dataclass(frozen=True, kw_only=True)
class DeviceProgress:
    """The present state of one device."""

    item: Item
    latest: Stretch | None
    # As of the last save.
    result: Result | None
    ended: bool


@dataclass(frozen=True, kw_only=True)
class SoakProgress:
    elapsed_s: float
    duration_s: float
    devices: tuple[DeviceProgress, ...]


Report = Callable[[SoakProgress | Refused], None]


def execute(plan: SoakPlan, report: Report = lambda _: None) -> Run:
    """The run, which is not `complete` if it was interrupted. Its file holds the same."""
    session = _SoakSession(plan, report)
    with suppress(KeyboardInterrupt), session.runner:
        session.measure()
    return session.runner.run


class _SoakSession:
    def __init__(self, plan: SoakPlan, report: Report) -> None:
        self._plan, self._report = plan, report
        self.runner = Runner(plan.base, self._update_results)
        self._messages: queue.SimpleQueue[tuple[SoakWorker, Message]] = queue.SimpleQueue()
        self._records: dict[SoakWorker, SoakRecord] = {}
        self._results: dict[SoakWorker, Result | None] = {}

    def measure(self) -> None:
        plan = self._plan
        self._make_records(self._prepare())
        loaded = {device: record for device, record in self._records.items() if not record.ended}
        counts_host = any(plan.coverage(record.item).counts_host for record in loaded.values())
        cores = sum(device.threads if device.on_host else 1 for device in plan.devices)
        look_back = watch_surroundings(None if counts_host else cores)
        try:
            self._load()
        finally:
            cautions = look_back()
            for device, record in self._records.items():
                record.warnings += [*cautions, *[Caution.SHARED_DEVICE] * device.worker.shared]
        for device in self._records:
            device.worker.close()
        for device, record in loaded.items():
            if not device.worker.shared and self.runner.was_shared(device.worker):
                record.warnings.append(Caution.SHARED_DEVICE)

    def _update_results(self) -> list[Result]:
        self._results = {device: record.result() for device, record in self._records.items()}
        return [result for result in self._results.values() if result]

    def _prepare(self) -> dict[SoakWorker, Chosen]:
        candidates = [device.candidates for device in self._plan.devices]
        opened = self.runner.open([items[0] for items in candidates])
        workers = [SoakWorker(worker, self._messages) for worker in opened]
        for device, items in zip(workers, candidates, strict=True):
            device.prepare(items)
        prepared: dict[SoakWorker, Chosen] = {}
        while len(prepared) < len(workers):
            match self._next_message():
                case device, Chosen() as ready:
                    prepared[device] = ready
                case _, Refused() as refusal:
                    self._report(refusal)
        self.runner.compute_references()
        return {device: prepared[device] for device in workers}

    def _make_records(self, prepared: dict[SoakWorker, Chosen]) -> None:
        plan, idle = self._plan, self.runner.metering.idle
        planned = Soak(planned_s=plan.duration_s, duration_s=0.0, max_drop=plan.max_drop)
        items = [p.item for p in prepared.values() if p.warmed_up.outcome.status == Status.OK]
        for device, ready in prepared.items():
            coverage = plan.coverage(ready.item)
            loaded = {
                # The host works for every device, so its energy is shared by all of them.
                source.name: sum(includes(source, i.target.device, plan.coverage(i)) for i in items)
                if source is coverage.own
                else len(items)
                for source in coverage.sources
            }
            power = SoakPower(coverage, loaded, idle)
            self._records[device] = SoakRecord(ready.item, ready.warmed_up, power, planned)

    def _load(self) -> None:
        self._poll()
        start_s = now() + _REST_S
        for device, record in self._records.items():
            if not record.ended:
                device.begin(start_s, self._plan.duration_s)
        save_at_s = _SAVE_LEAST_S
        while not all(record.ended for record in self._records.values()):
            match self._next_message():
                case device, SoakStep() as step:
                    record = self._records[device]
                    record.add(step, start_s, self._readings(record.power, step))
                case device, Outcome() as failure:
                    self._records[device].fail(failure)
            elapsed_s = now() - start_s
            if elapsed_s >= save_at_s or self._unsaved_failure():
                self.runner.save()
                self._poll()
                wait_s = min(max(_SAVE_LEAST_S, _SAVE_SHARE * elapsed_s), _SAVE_MOST_S)
                save_at_s = now() - start_s + wait_s
            self._report(self._progress(elapsed_s))

    def _next_message(self) -> tuple[SoakWorker, Message] | None:
        try:
            device, message = self._messages.get(timeout=_WAKE_S)
        except queue.Empty:
            return None
        if isinstance(message, Exception):
            raise message
        return device, message

    def _poll(self) -> None:
        """Also replaces a polling process that has failed."""
        self.runner.metering.watch([record.item.target for record in self._records.values()])

    def _readings(self, power: SoakPower, step: SoakStep) -> Readings:
        window = step.window
        from_s = min(window.start_s, window.end_s - power.longest_window_s)
        return self.runner.metering.take(power.sources, from_s, window.end_s)

    def _unsaved_failure(self) -> bool:
        return any(
            record.outcome.status != Status.OK and (not (r := self._results.get(device)) or r.ok)
            for device, record in self._records.items()
        )

    def _progress(self, elapsed_s: float) -> SoakProgress:
        devices = tuple(
            DeviceProgress(
                item=r.item, latest=r.latest, result=self._results.get(device), ended=r.ended
            )
            for device, r in self._records.items()
        )
        return SoakProgress(elapsed_s=elapsed_s, duration_s=self._plan.duration_s, devices=devices)
