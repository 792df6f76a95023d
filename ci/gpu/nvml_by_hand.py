"""A loop's rate and energy from NVML read by hand, and a recording of NVML under load."""

import csv
import gzip
import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pynvml
from context import context, kept, sized
from loops import Loop, repeat, synchronize

# Over 20 s the counter's steps at the two ends cost under 0.5%.
RAMP_S, WINDOW_S = sized((2, 20), (0.05, 0.3))
RECORDED_IDLE_S, RECORDED_LOAD_S, POLL_S = sized((1, 3, 0.005), (0.05, 0.1, 0.005))

Batch = tuple[float, float, int]


def _instant_mw(card: Any) -> int | None:
    (field,) = pynvml.nvmlDeviceGetFieldValues(card, [pynvml.NVML_FI_DEV_POWER_INSTANT])
    return None if field.nvmlReturn else field.value.uiVal


# As in tests/fixtures/h200.
COLUMNS: dict[str, Callable[[Any], int | None]] = {
    "energy_mj": pynvml.nvmlDeviceGetTotalEnergyConsumption,
    "power_usage_mw": pynvml.nvmlDeviceGetPowerUsage,
    "power_instant_mw": _instant_mw,
    "sm_clock_mhz": lambda card: pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM),
    "temperature_c": lambda card: pynvml.nvmlDeviceGetTemperatureV(card, 0),
    "clock_event_reasons": lambda card: pynvml.nvmlDeviceGetCurrentClocksEventReasons(card),
}


@dataclass(frozen=True)
class Figures:
    calls_per_s: float
    joules_per_call: float
    note: str


class Card:
    """What NVML does not give is NaN, and `absence` says why."""

    def __init__(self) -> None:
        self.absence, self._handle = "", None
        try:
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(context().device.uuid or "")
        except pynvml.NVMLError as error:
            self.absence = f"NVML cannot open the card: {error}"

    def read(self, column: str) -> float:
        try:
            value = None if self._handle is None else COLUMNS[column](self._handle)
        # An older `pynvml` lacks some of the calls.
        except (pynvml.NVMLError, AttributeError) as error:
            value, self.absence = None, f"NVML gives no {column}: {error}"
        return math.nan if value is None else value


def _load(call: Loop, seconds: float, calls: int) -> list[Batch]:
    batches, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        repeat(call, calls)
        synchronize()
        batches.append((start, time.perf_counter(), calls))
    return batches


def measure(call: Loop) -> Figures:
    card = Card()
    _load(call, RAMP_S, 100)
    before, start = card.read("energy_mj"), time.perf_counter()
    calls = sum(calls for _, _, calls in _load(call, WINDOW_S, 100))
    joules, seconds = (card.read("energy_mj") - before) / 1e3, time.perf_counter() - start
    note = card.absence or f"{joules / calls:.4f} J at {joules / seconds:.1f} W"
    return Figures(calls / seconds, joules / calls, f"by hand {note}")


def record(call: Loop, phase: str) -> None:
    """Rest, load and rest. It has a load of its own, since such polling would disturb a figure."""
    card, rows = Card(), []

    def load() -> list[Batch]:
        time.sleep(RECORDED_IDLE_S)
        batches = _load(call, RECORDED_LOAD_S, 8)
        time.sleep(RECORDED_IDLE_S)
        return batches

    zero = time.perf_counter()
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load)
        while not loading.done():
            now = time.perf_counter()
            rows.append([round(now - zero, 4), *map(card.read, COLUMNS)])
            time.sleep(max(0, now + POLL_S - time.perf_counter()))
    _write("nvml_trace.csv.gz", ["t_s", *COLUMNS], rows)
    batches = ([phase, round(a - zero, 5), round(b - zero, 5), n] for a, b, n in loading.result())
    _write("load_trace.csv.gz", ["phase", "start_s", "end_s", "calls"], batches)


def _write(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with gzip.open(kept(name), "wt", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])
