"""Shows a soak on stderr: a live line for each device on a terminal, and a log anywhere else."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from flopwatt.features.soak.plan_view import item_label
from flopwatt.features.soak.worker import Refused
from flopwatt.output.labels import outcome
from flopwatt.output.progress import displayable, live_display
from flopwatt.output.streams import is_terminal, say
from flopwatt.output.units import BYTE_RATE, FLOP_RATE, duration, for_precision, quantity, rate_of

if TYPE_CHECKING:
    from flopwatt.features.soak.session import DeviceProgress, Report, SoakProgress

# A log gets about `_ENTRIES` entries, from `_CLOSEST_S` to `_FURTHEST_S` seconds apart.
_ENTRIES, _CLOSEST_S, _FURTHEST_S = 10, 5.0, 600.0
_PREPARING = "Preparing, verifying and warming up."


@contextmanager
def show_soak() -> Iterator[Report]:
    """Yields the function to call with the soak's progress."""
    if not is_terminal(sys.stderr):
        say(_PREPARING)
        yield SoakLog(say)
        return
    from rich.text import Text

    events = _Events()
    shown: list[SoakProgress] = []

    def draw(_: object) -> Text:
        lines = lines_of(shown[0]) if shown else [_PREPARING]
        text = "\n".join(map(displayable, lines))
        return Text(text, no_wrap=True, overflow="crop")

    def report(news: SoakProgress | Refused) -> None:
        for line in events.of(news):
            console.out(displayable(line))
        if not isinstance(news, Refused):
            shown[:] = [news]

    with live_display(draw) as console:
        yield report


class SoakLog:
    def __init__(self, write: Callable[..., None]) -> None:
        self._write, self._events, self._last_s = write, _Events(), 0.0

    def __call__(self, news: SoakProgress | Refused) -> None:
        lines = self._events.of(news)
        if not isinstance(news, Refused):
            every_s = min(max(news.duration_s / _ENTRIES, _CLOSEST_S), _FURTHEST_S)
            if self._last_s + every_s <= news.elapsed_s < news.duration_s:
                self._last_s = news.elapsed_s
                lines += lines_of(news)
        if lines:
            self._write(*lines)


class _Events:
    """Lines for refusals and failures, each of which is printed only once."""

    def __init__(self) -> None:
        self._told: set[str] = set()

    def of(self, news: SoakProgress | Refused) -> list[str]:
        if isinstance(news, Refused):
            item = news.item
            return [f"{item_label(item)} refused {item.case.id}: {news.reason}. Trying the next."]
        failures = [
            f"{item_label(device.item)}  {outcome(device.result)}"
            for device in news.devices
            if device.result is not None and not device.result.ok
        ]
        fresh = [line for line in failures if line not in self._told]
        self._told.update(fresh)
        return fresh


def lines_of(progress: SoakProgress) -> list[str]:
    rows = [[item_label(device.item), *_figures(device)] for device in progress.devices]
    left = duration(progress.duration_s - max(0.0, progress.elapsed_s))
    return [f"{left} left of {duration(progress.duration_s)}", *_aligned(rows)]


def _figures(device: DeviceProgress) -> list[str]:
    result, latest, case = device.result, device.latest, device.item.case
    if result is not None and not result.ok:
        return [result.status]
    if latest is None:
        return ["starting"]
    rate, work = latest.calls / latest.busy_s, result.work if result else case.work
    if work.flops:
        speed = quantity(rate * work.flops, for_precision(FLOP_RATE, case.precision))
    elif work.bytes:
        speed = quantity(rate * work.bytes, BYTE_RATE)
    else:
        speed = quantity(rate, rate_of("calls"))
    fade = result.soak.fade if result and result.soak else None
    burst = fade.burst_calls_per_s if fade else None
    return [
        speed,
        f"{rate / burst:.0%} of burst" if burst else "",
        "" if latest.watts is None else f"{latest.watts:,.0f} W",
        "" if latest.temperature_c is None else f"{latest.temperature_c:.0f} C",
        ", ".join(latest.throttle),
    ]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths: dict[int, int] = {}
    for row in rows:
        for n, cell in enumerate(row):
            widths[n] = max(widths.get(n, 0), len(cell))
    cells = ((cell.ljust(widths[n]) for n, cell in enumerate(row) if widths[n]) for row in rows)
    return [f"  {'  '.join(row)}".rstrip() for row in cells]
