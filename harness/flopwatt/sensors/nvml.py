"""NVIDIA's cards, through NVML: the energy counter where there is one, otherwise power."""

import ctypes
import importlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from flopwatt.hardware.nvidia import Nvml, survey
from flopwatt.hardware.pci import pci_cards
from flopwatt.schema.accelerator import Accelerator
from flopwatt.schema.power import HARDWARE_SLOWDOWN, POWER_BRAKE, Reading, Scope, Source, Throttle
from flopwatt.sensors.base import Absence, Channel, SensorError
from flopwatt.sensors.counter import Counter

_PERIOD_S = 0.1
# `nvmlDeviceGetPowerUsage` is the mean of the last second, on most cards since Ampere.
_AVERAGE_LAG_S = 1.0
_POWER_POLL_S = 0.05
# On an H200, polling this often gives a fit within 2% over 1.5 s. Polling every 33 ms does not.
_COUNTER_POLL_S = 0.015
# Reading the counter takes 3.7 ms, so after each update it is not read until just before the next.
# Updates cannot be timed from the power reading: the two drift apart, and the fit is 7% out.
_REST_POLLS = 6
_REST_S = (_REST_POLLS + 0.5) * _COUNTER_POLL_S

_POWER_INSTANT, _WHOLE_GPU, _GPU_DIE = 186, 0, 0
_IDLE = 0x1
_REASONS = {
    0x2: "application clocks",
    0x4: Throttle.POWER.value,
    0x8: HARDWARE_SLOWDOWN,
    0x10: "sync boost",
    0x20: Throttle.THERMAL.value,
    0x40: Throttle.THERMAL.value,
    0x80: POWER_BRAKE,
    0x100: "display clocks",
    0x200: "board limit",
    0x400: "reliability",
}
_REMEDY = "Check that nvidia-smi shows the card's power."


def throttle_reasons(mask: int) -> tuple[str, ...]:
    bits = (1 << place for place in range(mask.bit_length()) if (mask & ~_IDLE) >> place & 1)
    return tuple(dict.fromkeys(_REASONS.get(bit, f"reason {bit:#x}") for bit in bits))


class _NvidiaCard:
    def __init__(self, nvml: Nvml, handle: Any, clock: Callable[[], float]) -> None:
        self._nvml, self._handle, self._clock = nvml, handle, clock
        self._counter = Counter(1e-3, name="the card's energy counter", clock=clock)
        self._last = Reading()
        self._polls = 0
        self._polled = self._stepped = 0.0

    def ask(self, query: str, *arguments: object) -> Any:
        known = hasattr(self._nvml.module, f"nvmlDeviceGet{query}")
        return self._nvml.ask(query, self._handle, *arguments) if known else None

    def _newest(self, query: str, deprecated: str, *arguments: object) -> Any:
        answer = self.ask(query, *arguments)
        return self.ask(deprecated, *arguments) if answer is None else answer

    def instant_watts(self) -> float | None:
        fields = self.ask("FieldValues", [(_POWER_INSTANT, _WHOLE_GPU)])
        # The call succeeds even when the field does not.
        return _watts(fields[0].value.uiVal) if fields and not fields[0].nvmlReturn else None

    def average_watts(self) -> float | None:
        return _watts(self.ask("PowerUsage"))

    def _reading(self, joules: float | None, watts: float | None) -> Reading:
        megahertz = self.ask("ClockInfo", self._nvml.module.NVML_CLOCK_SM)
        celsius = self._newest("TemperatureV", "Temperature", _GPU_DIE)
        mask = self._newest("CurrentClocksEventReasons", "CurrentClocksThrottleReasons")
        return Reading(
            joules=joules,
            watts=watts,
            clock_hz=megahertz * 1e6 if megahertz else None,
            temperature_c=float(celsius) if celsius else None,
            throttle=throttle_reasons(int(mask or 0)),
        )

    def read_power(self, watts: float | None) -> Reading:
        if watts is None:
            raise SensorError("NVML stopped giving the card's power")
        return self._reading(None, watts)

    def read_counter(self) -> Reading:
        now = self._clock()
        before, self._polled = self._polled, now
        self._polls += 1
        # The pause is limited by time too, so that late polls do not miss the next update.
        resting = self._polls < _REST_POLLS and now - self._stepped < _REST_S
        if resting and self._last.joules is not None:
            return self._last
        try:
            millijoules = self._nvml.module.nvmlDeviceGetTotalEnergyConsumption(self._handle)
        except self._nvml.module.NVMLError as error:
            raise SensorError(f"NVML failed to read the card's energy: {error}") from None
        joules = self._counter.joules(millijoules)
        if joules != self._last.joules:
            # Do not pause after the first reading, since the next update may come at once.
            self._polls = _REST_POLLS if self._last.joules is None else 0
            self._stepped = before  # the earliest time at which it can have changed
            self._last = self._reading(joules, self.instant_watts())
        return self._last


def _watts(milliwatts: int | None) -> float | None:
    """A virtual GPU gives 0 for a figure that it lacks, and some drivers give all ones."""
    return milliwatts / 1000 if milliwatts and milliwatts < 0xFFFFFFFF else None


def _has_library() -> bool:
    """Far quicker than importing `pynvml` to find out."""
    if sys.platform != "win32":
        try:
            ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            return False
    return True


class NvmlSensor:
    """`module` is `pynvml`, which is imported when it is left out."""

    def __init__(self, module: Any = None, clock: Callable[[], float] = time.monotonic) -> None:
        self._module, self._clock = module, clock

    def open(self, sysfs: Path) -> list[Channel | Absence]:
        if self._module is None and not _has_library():
            return [_without_driver(sysfs, "NVIDIA's library libnvidia-ml is not installed")]
        module = self._module or importlib.import_module("pynvml")
        cards = survey(module)
        if isinstance(cards, str):
            return [_without_driver(sysfs, f"NVML failed: {cards}")]
        if not cards:
            return [_without_driver(sysfs, "NVML lists no card")]
        nvml = Nvml(module)
        return [self._channel(nvml, index, card) for index, card in enumerate(cards)]

    def _channel(self, nvml: Nvml, index: int, facts: Accelerator) -> Channel | Absence:
        handle = nvml.ask("HandleByIndex", index)
        if handle is None:
            return Absence(reason=facts.reason or "NVML lost a card", remedy=_REMEDY)
        uuids = (facts.uuid, *(part.uuid for part in facts.slices))
        source = Source(
            name=f"nvml:{facts.pci or index}",
            sensor="nvml",
            scope=Scope.DEVICE.value,
            covers=f"{facts.name} and its memory" + (", all MIG slices" if facts.mig else ""),
            counter=True,
            period_s=_PERIOD_S,
            uuids=tuple(uuid for uuid in uuids if uuid),
            pci=facts.pci,
            shared=bool(facts.mig),
        )
        card = _NvidiaCard(nvml, handle, self._clock)
        if card.ask("TotalEnergyConsumption"):
            return Channel(source=source, read=card.read_counter, poll_s=_COUNTER_POLL_S)
        source = replace(source, counter=False)
        if card.instant_watts():
            power = card.instant_watts
        elif card.average_watts():
            power, source = card.average_watts, replace(source, lag_s=_AVERAGE_LAG_S)
        else:
            return Absence(
                reason=f"NVML gives neither energy nor power for {facts.name}",
                remedy="Measure at the wall with --meter.",
                source=source,
            )
        return Channel(source=source, read=lambda: card.read_power(power()), poll_s=_POWER_POLL_S)


def _without_driver(sysfs: Path, reason: str) -> Absence:
    if any(card.vendor == "NVIDIA" for card in pci_cards(sysfs, Path("/"))):
        return Absence(reason=reason, remedy=_REMEDY)
    return Absence(reason="no NVIDIA card", present=False)


sensor = NvmlSensor()
