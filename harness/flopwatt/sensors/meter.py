"""The user's own meter: a program that prints the whole system's watts, one figure a line.

Its command may hold a password, and its output may repeat that, so neither is ever quoted.
"""

import contextlib
import math
import re
import shlex
import statistics
import subprocess
import threading
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import psutil

from flopwatt.schema.power import Reading, Scope, Source
from flopwatt.sensors.base import Absence, Channel, SensorError
from flopwatt.sensors.meter_lines import lines_per_reading

# Enough for a smart plug to connect and to print twice, five seconds apart.
WAIT_S = 12.0
# The period is learnt from this many readings, or from as few as two that span this long.
_READINGS, _SPAN_S = 6, 0.9
# A pause between reads of the pipe, so that a flood of lines cannot keep a core busy.
_PAUSE_S = 0.02
# So many lines are timed, with no pause, to see whether they come from several devices.
_TIMED_LINES = 512
# After the first readings, the time for the rest of a burst, or for more bursts of a fast meter.
_SETTLE_S = 0.25
_STALE_PERIODS, _LATE_S = 2.5, 0.5
_LONGEST_LINE = 80
_FIGURE = re.compile(rb"(\+?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(?:w|watts?)?", re.IGNORECASE)
# What nvidia-smi prints for a card that has no figure. That line is still a device's.
_NO_FIGURE = re.compile(rb"\[.*\]|n/a", re.IGNORECASE)
_FORMAT = "It must keep running and print the watts, such as 12.5, on one line after another."
_ONE_TOTAL = (
    "Print one total for each reading, and flush it. For a line from each device: sh -c "
    "'while :; do PROGRAM | awk \"{s += \\$1} END {print s}\"; sleep 0.2; done'"
)
_BUFFERING = (
    f"{_FORMAT} Output to a pipe is often buffered: flush each line (python -u, stdbuf -oL)."
)


def parse_watts(line: bytes) -> float | None:
    """The watts on a line, or None unless they are positive: a running machine never draws 0."""
    found = _FIGURE.fullmatch(line.strip()) if len(line) <= _LONGEST_LINE else None
    watts = float(found[1]) if found else 0.0
    return watts if 0 < watts < math.inf else None


def _several(name: str, lines: int) -> str:
    return f"{name} prints {lines} lines for each reading, so no line is known to be the whole"


class _Meter:
    def __init__(self, words: list[str], clock: Callable[[], float]) -> None:
        self._process = subprocess.Popen(
            words,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._clock = clock
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._first_times: list[float] = []
        # When the last line came, and its figure.
        self._latest: tuple[float, float | None] | None = None
        # The first lines that may be a device's, and what was last concluded from how many.
        self._times: list[float] = []
        self._figures: list[float] = []
        self._judged, self._together = 0, 1
        self._ended = False
        self._period_s = 0.0
        threading.Thread(target=self._listen, name="meter", daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout
        unfinished = b""
        with self._process.stdout as pipe:
            while chunk := pipe.read(2**16):
                *lines, unfinished = (unfinished + chunk).replace(b"\r", b"\n").split(b"\n")
                unfinished = unfinished[: _LONGEST_LINE + 1]
                if lines := list(filter(bytes.strip, lines)):
                    self._hear(lines)
                timing = any(map(parse_watts, lines[-2:])) and len(self._times) < _TIMED_LINES
                if self._closed.wait(0 if timing else _PAUSE_S):
                    break
        with self._changed:
            self._ended = True
            self._changed.notify()

    def _hear(self, lines: list[bytes]) -> None:
        # Of lines that come together, only the last is known to be fresh.
        watts = parse_watts(lines[-1])
        with self._changed:
            now = self._clock()
            self._latest = now, watts
            for line in map(bytes.strip, lines[: _TIMED_LINES - len(self._times)]):
                if _FIGURE.fullmatch(line[:_LONGEST_LINE]) or _NO_FIGURE.fullmatch(line):
                    self._times.append(now)
                    self._figures.append(parse_watts(line) or 0.0)
            if watts is not None and len(self._first_times) < _READINGS:
                self._first_times.append(now)
            self._changed.notify()

    def _lines_per_reading(self) -> int:
        with self._changed:
            times, figures = self._times[:], self._figures[:]
        # Judging again after a tenth more lines keeps the cost of a reading low.
        if len(times) > 1.1 * self._judged:
            self._judged, self._together = len(times), lines_per_reading(times, figures)
        return self._together

    def _heard_enough(self) -> bool:
        times = self._first_times
        spanned = len(times) > 1 and times[-1] - times[0] >= _SPAN_S
        return self._ended or spanned or len(times) == _READINGS

    def _first_lines_per_reading(self, deadline: float) -> int:
        """Listens on while the bursts may be chance. A doubt that remains counts against it."""
        while True:
            lines = lines_per_reading(self._times, self._figures, suspected=True)
            sure = lines == 1 or lines_per_reading(self._times, self._figures) > 1
            left_s = deadline - time.monotonic()
            if sure or self._ended or left_s <= 0:
                return lines
            self._changed.wait(left_s)

    def learn_period(self, name: str, wait_s: float) -> float | Absence:
        deadline = time.monotonic() + wait_s
        with self._changed:
            self._changed.wait_for(self._heard_enough, wait_s)
            self._changed.wait_for(lambda: self._ended, _SETTLE_S)
            times = self._first_times
            if (lines := self._first_lines_per_reading(deadline)) > 1:
                return Absence(reason=_several(name, lines), remedy=_ONE_TOTAL)
            if self._ended and len(self._times) > 1:
                reason = f"{name} exited after several lines"
                return Absence(reason=reason, remedy=f"It must keep running. {_ONE_TOTAL}")
            if self._latest and not times:
                return Absence(reason=f"{name} printed no figure in watts", remedy=_FORMAT)
            if self._ended:
                remedy = f"Run it alone to see its errors. {_FORMAT}"
                return Absence(reason=f"{name} exited", remedy=remedy)
            if len(times) < 2:
                printed = "only one reading" if times else "no line"
                reason = f"{name} printed {printed} in {wait_s:g} s"
                return Absence(reason=reason, remedy=_BUFFERING)
            gaps = [later - earlier for earlier, later in pairwise(times)]
        self._period_s = max(statistics.median_high(gaps), _PAUSE_S)
        return self._period_s

    def read(self) -> Reading:
        if self._ended or self._closed.is_set() or self._latest is None:
            raise SensorError("the meter's program exited")
        if (lines := self._lines_per_reading()) > 1:
            raise SensorError(_several("the meter", lines))
        then, watts = self._latest
        if self._clock() - then > _STALE_PERIODS * self._period_s + _LATE_S:
            raise SensorError("the meter stopped printing")
        if watts is None:
            raise SensorError("the meter printed a line that is not a positive figure in watts")
        return Reading(watts=watts)

    def close(self) -> None:
        # A script's children would outlive it. They are listed first: closing the pipe may end it.
        children = []
        if self._process.poll() is None:
            with contextlib.suppress(psutil.Error):
                children = psutil.Process(self._process.pid).children(recursive=True)
        self._closed.set()
        # Terminate first, so that it can release its port. Under sudo, both signals may be refused.
        for end in ("terminate", "kill"):
            for process in (self._process, *children):
                with contextlib.suppress(psutil.Error, OSError):
                    getattr(process, end)()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(0.5)


def open_meter(
    command: str, wait_s: float = WAIT_S, clock: Callable[[], float] = time.monotonic
) -> Channel | Absence:
    """Starts `command`, with no shell, and waits at most `wait_s` for its first readings."""
    try:
        words = shlex.split(command)
    except ValueError:
        return Absence(
            reason="the meter's command has an open quote or ends in a backslash",
            remedy="Quote it as for a shell.",
        )
    if not words:
        return Absence(reason="the meter's command is empty", remedy=f"Name a program. {_FORMAT}")
    # A first word such as `PASSWORD=x` or a URL may be a secret, so it is not shown.
    plain = re.fullmatch(r"[\w./~+-]+", words[0])
    name = f"the meter {Path(words[0]).name}" if plain else "the meter"
    try:
        meter = _Meter(words, clock)
    except (OSError, ValueError) as error:
        return Absence(
            reason=f"{name} cannot be started: {getattr(error, 'strerror', 'bad command')}",
            remedy="Give an executable program. For pipes or variables, use sh -c '...'.",
        )
    try:
        period_s = meter.learn_period(name, wait_s)
    except BaseException:
        meter.close()
        raise
    if isinstance(period_s, Absence):
        meter.close()
        return period_s
    source = Source(
        name="meter",
        sensor="meter",
        scope=Scope.SYSTEM.value,
        covers=f"the whole system, by {name}",
        counter=False,
        period_s=period_s,
        # Most meters print the mean since their last line.
        lag_s=period_s,
    )
    poll_s = min(max(period_s / 2, _PAUSE_S), 0.1)
    return Channel(source=source, read=meter.read, poll_s=poll_s, close=meter.close)
