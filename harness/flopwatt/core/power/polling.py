"""Controls the process that polls the sensors. A failing sensor never raises an error here."""

import time
from collections.abc import Callable, Sequence
from typing import Self

from flopwatt.analysis.energy import watts_over, window_needed
from flopwatt.core.power.tasks import CloseSensors, OpenSensors, Poll, TakeReadings
from flopwatt.core.workers.worker import Worker, WorkerFailed, environment
from flopwatt.schema.power import Source
from flopwatt.schema.result import Status
from flopwatt.sensors.base import Absence
from flopwatt.sensors.opening import OPEN_TIMEOUT_S
from flopwatt.sensors.poller import Readings, SensorReport, SourceSamples, now

# When the polling process itself fails, one report with this name replaces all the others.
ALL_SENSORS = "sensors"

_ANSWER_S = 10.0
_CLOSE_S = 2.0
# A driver that has crashed the process this many times will keep doing so.
_STARTS = 3

# Lets clock speeds fall again after the workers that looked for devices have ended.
_REST_S = 1.0
_IDLE_WINDOW_S = 0.5
_IDLE_WINDOWS = 8
# A window that reads under this share of the one before shows that power is still falling.
_STILL_FALLING = 0.95


class Polling:
    """Opens the `sensors` that are named, or all of them, and the `meter` command."""

    _worker: Worker
    _reports: list[SensorReport] | None

    def __init__(self, sensors: Sequence[str] | None = None, meter: str | None = None) -> None:
        self._question = OpenSensors(None if sensors is None else tuple(sensors), meter)
        self._starts = 0
        self._failure = ""
        self._start()

    @property
    def pid(self) -> int:
        return self._worker.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reports(self) -> list[SensorReport]:
        """Waits for the sensors to open, and returns what each one found."""
        if self._reports is None:
            try:
                self._reports = self._worker.receive(self._question, OPEN_TIMEOUT_S + _ANSWER_S)
            except WorkerFailed as failure:
                self._fail(failure)
                absence = Absence(reason=self._failure, remedy="Repair the driver or plugin.")
                self._reports = [SensorReport(name=ALL_SENSORS, absences=(absence,))]
        return self._reports

    def watch(self, sources: Sequence[Source]) -> None:
        """Poll these from now on, and no others. A process that has failed is replaced."""
        if sources and self._worker.closed and self._starts < _STARTS:
            self._start()
        self.reports()
        if not self._worker.closed:
            try:
                self._worker.ask(Poll(_names(sources)), _ANSWER_S)
            except WorkerFailed as failure:
                self._fail(failure)

    def take(
        self, sources: Sequence[Source], start_s: float, end_s: float, lead_s: float = 0.0
    ) -> Readings:
        """The samples between two past times of `now`, and those of `lead_s` before them.

        Taking samples does not remove them. Only the most recent are kept, so a long
        measurement must take them as it goes.
        """
        names = _names(sources)
        self.reports()
        if not self._worker.closed:
            try:
                question = TakeReadings(names, start_s, end_s, lead_s)
                return self._worker.ask(question, _ANSWER_S)
            except WorkerFailed as failure:
                self._fail(failure)
        return Readings(series=dict.fromkeys(names, SourceSamples(failure=self._failure)))

    def close(self) -> None:
        try:
            if self._reports is not None and not self._worker.closed:
                self._worker.ask(CloseSensors(), _CLOSE_S)
        except WorkerFailed as failure:
            self._fail(failure)
        finally:
            self._worker.close()

    def _start(self) -> None:
        self._starts += 1
        self._reports = None
        self._worker = Worker(environment(1))
        self._worker.send(self._question)

    def _fail(self, failure: WorkerFailed) -> None:
        hung = failure.status == Status.TIMEOUT
        self._failure = f"the polling process {'hung' if hung else 'failed'}"
        # The process's output may come from the meter's command, and contain a password.
        if not hung and self._question.meter is None:
            self._failure += f": {failure.reason}"
        self._worker.close()


def _names(sources: Sequence[Source]) -> tuple[str, ...]:
    return tuple(source.name for source in sources)


def _idle_times(sources: Sequence[Source]) -> tuple[float, float]:
    rest_s = max(_REST_S, *(window_needed(source)[0] for source in sources))
    periods = (source.period_s * (8 if source.counter else 1.5) for source in sources)
    return rest_s, max(_IDLE_WINDOW_S, *periods)


def idle_seconds(sources: Sequence[Source]) -> float:
    """How long `idle_watts` takes on a machine that has settled."""
    if not sources:
        return 0.0
    rest_s, window_s = _idle_times(sources)
    return rest_s + 2 * window_s


def idle_watts(
    polling: Polling,
    sources: Sequence[Source],
    clock: Callable[[], float] = now,
    sleep: Callable[[float], None] = time.sleep,
) -> dict[str, float]:
    """Each source's power once it has stopped falling. Call it while no worker is alive."""
    if not sources:
        return {}
    rest_s, window_s = _idle_times(sources)
    polling.watch(sources)
    sleep(rest_s)
    settled: dict[str, float] = {}
    last: dict[str, float] = {}
    waiting = list(sources)
    for _ in range(_IDLE_WINDOWS):
        start_s = clock()
        sleep(window_s)
        end_s = clock()
        series = polling.take(waiting, start_s, end_s).series
        before, last = last, {}
        for source in waiting:
            name, read = source.name, series[source.name]
            watts = read.failure or watts_over(source, read.samples, start_s, end_s, idle=True)
            if isinstance(watts, str):
                continue
            if name in before and watts >= _STILL_FALLING * before[name]:
                settled[name] = min(watts, before[name])
            else:
                last[name] = watts
        waiting = [source for source in waiting if source.name not in settled]
        # A source with no figure is retried only while another source has yet to settle.
        if not waiting or not last:
            break
    return settled
