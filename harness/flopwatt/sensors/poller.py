"""Runs in the polling process: a thread reads each source and keeps its recent readings."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Generic, TypeVar

import msgspec
import psutil
from msgspec import Struct

from flopwatt.analysis.energy import HostSample, Sample
from flopwatt.schema.power import Reading, Source
from flopwatt.sensors.base import Absence, Channel, SensorError
from flopwatt.sensors.opening import Opened, run_in_threads

T = TypeVar("T")

# Seconds on the clock of the measuring worker's timer, which all processes share.
now = time.perf_counter

# How many readings are kept: several minutes of the fastest source.
KEPT = 50_000
# The kernel counts CPU time in hundredths of a second.
HOST_POLL_S = 0.2
# The slowest read that is known takes 4 ms.
HUNG_S = 1.0
_SHORTEST_POLL_S = 0.001
_CLOSE_S = 1.0


class SensorReport(Struct, frozen=True, kw_only=True):
    """What one plugin found."""

    name: str
    sources: tuple[Source, ...] = ()
    absences: tuple[Absence, ...] = ()


class SourceSamples(Struct, frozen=True, kw_only=True):
    samples: tuple[Sample, ...] = ()
    # Why the samples must not be used for a figure.
    failure: str | None = None


class Readings(Struct, frozen=True, kw_only=True):
    # By the source's name.
    series: dict[str, SourceSamples]
    host: tuple[HostSample, ...] = ()


class PollingThread(Generic[T]):
    """Reads while `wanted` is set. If a read fails, its reason is recorded and polling goes on."""

    def __init__(self, read: Callable[[], T], poll_s: float, kept: int = KEPT) -> None:
        self.wanted = threading.Event()
        self._read = read
        self._poll_s = max(poll_s, _SHORTEST_POLL_S)
        self._entries: deque[tuple[float, T | str]] = deque(maxlen=kept)
        self._lock = threading.Lock()
        self._reading_since: float | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def between(
        self, start_s: float, end_s: float, lead_s: float = 0.0
    ) -> tuple[list[tuple[float, T]], str | None]:
        """The values from `lead_s` before `start_s`, and what went wrong from `start_s` on."""
        with self._lock:
            entries = self._entries
            recent = list(takewhile(lambda e: e[0] >= start_s - lead_s, reversed(entries)))
            dropped = len(entries) == entries.maxlen and entries[0][0] > start_s
        recent = [entry for entry in reversed(recent) if entry[0] <= end_s]
        failure = next((v for t, v in recent if isinstance(v, str) and t >= start_s), None)
        since = self._reading_since
        if since is not None and since < end_s and now() - since > HUNG_S + self._poll_s:
            failure = failure or "it stopped answering"
        if dropped:
            failure = failure or "the window is longer than the readings that are kept"
        return [(t, v) for t, v in recent if not isinstance(v, str)], failure

    def _run(self) -> None:
        while self.wanted.wait():
            self._reading_since = began = now()
            value: T | str
            try:
                value = self._read()
            except SensorError as error:
                value = str(error) or "it failed"
            except (Exception, SystemExit) as error:
                value = f"{type(error).__name__}: {error}"
            ended = now()
            self._reading_since = None
            with self._lock:
                self._entries.append(((began + ended) / 2, value))
            # A slow driver must not be kept busy without a pause.
            time.sleep(max(self._poll_s - (ended - began), self._poll_s / 2))


class Poller:
    def __init__(self, opened: Mapping[str, Opened]) -> None:
        self._channels: dict[str, Channel] = {}
        self.reports = [self._adopt(name, found) for name, found in opened.items()]
        self._loops = {name: PollingThread(c.read, c.poll_s) for name, c in self._channels.items()}
        self._host = PollingThread(_HostReader().read, HOST_POLL_S)

    def watch(self, names: Sequence[str]) -> None:
        """Poll these sources, and no others."""
        wanted = {loop.wanted: name in names for name, loop in self._loops.items()}
        for event, on in {**wanted, self._host.wanted: bool(names)}.items():
            if on:
                event.set()
            else:
                event.clear()

    def take(self, names: Sequence[str], start_s: float, end_s: float, lead_s: float) -> Readings:
        host, _ = self._host.between(start_s, end_s, lead_s)
        return Readings(
            series={name: self._series(name, start_s, end_s, lead_s) for name in names},
            host=tuple((time_s, load, used) for time_s, (load, used) in host),
        )

    def close(self) -> None:
        self.watch(())
        run_in_threads([c.close for c in self._channels.values() if c.close], _CLOSE_S)

    def _adopt(self, name: str, found: Opened) -> SensorReport:
        sources, absences = [], []
        for each in found:
            if isinstance(each, Absence):
                absences.append(each)
            elif self._channels.setdefault(each.source.name, each) is each:
                sources.append(each.source)
            else:
                absences.append(Absence(reason=f"another source is named {each.source.name}"))
        return SensorReport(name=name, sources=tuple(sources), absences=tuple(absences))

    def _series(self, name: str, start_s: float, end_s: float, lead_s: float) -> SourceSamples:
        if name not in self._loops:
            return SourceSamples(failure="it has gone since the run was planned")
        samples, failure = self._loops[name].between(start_s, end_s, lead_s)
        try:
            # One plugin's malformed reading would otherwise spoil the whole answer.
            msgspec.json.decode(msgspec.json.encode([r for _, r in samples]), type=list[Reading])
        except (TypeError, ValueError) as error:
            return SourceSamples(failure=f"its readings are malformed: {error}")
        text = failure and failure.encode(errors="replace").decode()
        return SourceSamples(samples=tuple(samples), failure=text)


class _HostReader:
    def __init__(self) -> None:
        self._last_s = -float("inf")

    def read(self) -> tuple[float | None, int]:
        """The CPU load since the last read (None after a pause), and the memory in use."""
        before_s, self._last_s = self._last_s, now()
        load, memory = psutil.cpu_percent() / 100, psutil.virtual_memory()
        fresh = self._last_s - before_s < 5 * HOST_POLL_S
        return load if fresh else None, memory.total - memory.available
