"""AMD's GPUs: amdsmi's energy counter if it is reliable, else amdsmi's or hwmon's power."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from flopwatt.hardware.pci import pci_cards
from flopwatt.hardware.sysfs import card_folder, number, read
from flopwatt.schema.accelerator import Accelerator
from flopwatt.schema.power import Reading, Scope, Source
from flopwatt.sensors.amd_smi import POWER_KEYS, SmiCard, start
from flopwatt.sensors.base import Absence, Channel, SensorError
from flopwatt.sensors.counter import Counter

# AMD states neither the period nor the span of its average, so both err on the long side.
_PERIOD_S, _AVERAGE_LAG_S = 0.1, 1.0
_COUNTER_POLL_S, _POWER_POLL_S = 0.02, 0.05
# Clock and temperature are read only this often, since that fetches a whole table of metrics.
_STATE_S = 0.2
# Some counters are frozen or run backwards. One is used if, over a short trial, it agrees with
# the power reading within a factor that allows for whole watts and a changing load.
_TRIAL_S, _AGREEMENT = 0.25, 2.0
# True means that the value is an average.
_POWER_FILES = {"power1_input": False, "power1_average": True}
# An MI250 or MI250X is two devices. One reports the power of both, and the other zero.
_TWO_DIES = ("1002:7408", "1002:740c")
_MI300A = "1002:74a0"


@dataclass(frozen=True)
class _Power:
    watts: Callable[[], float | None]
    averaged: bool


class _AmdCard:
    def __init__(self, facts: Accelerator, sysfs: Path, module: Any) -> None:
        self.facts = facts
        self.folder = card_folder(sysfs, facts.pci or "")
        self.hwmon = min(self.folder.glob("hwmon/hwmon*"), default=self.folder / "hwmon")
        self.smi = SmiCard(module, facts.pci or "")
        self.power = self._find_power()
        # Set once the counter has passed its trial.
        self.joules_per_count: float | None = None
        # Only an APU has a northbridge voltage.
        self.is_apu = read(self.hwmon / "in1_label") == "vddnb" or facts.pci_id == _MI300A

    def asleep(self) -> bool:
        """An idle card with no display is switched off, and its files refuse to be read."""
        return read(self.folder / "power/runtime_status") in ("suspended", "suspending", "resuming")

    def _file_watts(self, name: str) -> float | None:
        text = read(self.hwmon / name)
        watts = int(text) / 1e6 if text.isdecimal() else 0.0
        # A value with all bits set, in microwatts or in watts, means "not supported".
        return watts if 0 < watts < (2**32 - 1) / 1e6 else None

    def _find_power(self) -> _Power | None:
        smi = [_Power(partial(self.smi.watts, key), mean) for key, mean in POWER_KEYS.items()]
        files = [
            _Power(partial(self._file_watts, name), mean)
            for name, mean in _POWER_FILES.items()
            if os.access(self.hwmon / name, os.R_OK)
        ]
        working = next((power for power in smi + files if power.watts()), None)
        return working or (files[-1] if files and self.asleep() else None)

    def state(self) -> Reading:
        state = self.smi.state()
        # The hot spot where there is a sensor for it, else the edge.
        millidegrees = number(self.hwmon, "temp2_input", "temp1_input")
        hertz = number(self.hwmon, "freq1_input")
        return Reading(
            clock_hz=state.clock_hz or (float(hertz) if hertz else None),
            temperature_c=state.temperature_c or (millidegrees / 1000 if millidegrees else None),
            throttle=state.throttle,
        )

    def absence(self) -> tuple[str, str]:
        name, files = self.facts.name, [self.hwmon / file for file in _POWER_FILES]
        if self.facts.driver != "amdgpu":
            return f"the amdgpu driver does not hold {name}", "Load the amdgpu driver."
        if any(os.path.lexists(file) and not os.access(file, os.R_OK) for file in files):
            remedy = "Give this user read access to the card's hwmon/hwmon*/power1_* files."
            return f"permission to read the power of {name} is denied", remedy
        return (
            f"neither amdsmi nor hwmon gives the power of {name}",
            "Install ROCm's amdsmi package and join the render group. In a VM, use --meter.",
        )


class _Reader:
    """`die` reports the power of `card`. Except on an MI250, it is the card itself."""

    def __init__(self, card: _AmdCard, die: _AmdCard, clock: Callable[[], float]) -> None:
        self._card, self._die, self._clock = card, die, clock
        unit = die.joules_per_count
        self._counter = Counter(unit, name="amdsmi's energy counter", clock=clock) if unit else None
        self._state, self._state_due = Reading(), clock()

    def __call__(self) -> Reading:
        joules = watts = None
        if self._counter and (energy := self._die.smi.energy()):
            joules = self._counter.joules(energy[0])
        elif not self._counter and self._die.power:
            watts = self._die.power.watts()
        if joules is None and watts is None:
            if self._die.asleep():
                return Reading()
            raise SensorError("the AMD card stopped giving readings")
        if (now := self._clock()) >= self._state_due:
            self._state, self._state_due = self._card.state(), now + _STATE_S
        return replace(self._state, joules=joules, watts=watts)


class AmdSensor:
    """`module` is `amdsmi`, which is imported when it is left out and there is a card."""

    def __init__(
        self,
        module: Any = None,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._module, self._clock, self._sleep = module, clock, sleep

    def open(self, sysfs: Path) -> list[Channel | Absence]:
        found = [c for c in pci_cards(sysfs, Path("/")) if (c.vendor, c.kind) == ("AMD", "gpu")]
        if not found:
            return [Absence(reason="no AMD GPU", present=False)]
        module = start(self._module)
        cards = [_AmdCard(facts, sysfs, module) for facts in found]
        self._try_counters(cards)
        return [self._channel(card, cards) for card in cards]

    def _try_counters(self, cards: list[_AmdCard]) -> None:
        trials = [
            (card, card.power, energy, self._clock())
            for card in cards
            if card.power and (energy := card.smi.energy())
        ]
        if trials:
            self._sleep(_TRIAL_S)
        for card, power, (before, unit), then in trials:
            energy, took_s, watts = card.smi.energy(), self._clock() - then, power.watts()
            if energy and watts:
                ratio = (energy[0] - before) * unit / took_s / watts
                card.joules_per_count = unit if 1 / _AGREEMENT < ratio < _AGREEMENT else None

    def _channel(self, card: _AmdCard, cards: list[_AmdCard]) -> Channel | Absence:
        facts, die = card.facts, _reporting_die(card, cards)
        counter = die.joules_per_count is not None
        two_dies = facts.pci_id in _TWO_DIES
        split = read(card.folder / "current_compute_partition") not in ("", "SPX")
        extent = "the CPU beside it" if card.is_apu else "its memory"
        source = Source(
            name=f"amd:{facts.pci}",
            sensor="amd",
            scope=Scope.DEVICE.value,
            covers=f"{'both dies of ' if two_dies else ''}{facts.name} and {extent}",
            counter=counter,
            period_s=_PERIOD_S,
            lag_s=_AVERAGE_LAG_S if die.power and die.power.averaged and not counter else 0.0,
            pci=facts.pci,
            # With several APUs, no single one covers all the CPUs.
            kinds=("cpu",) if card.is_apu and sum(c.is_apu for c in cards) == 1 else (),
            shared=two_dies or split or card.is_apu,
            same_as=None if die is card else f"amd:{die.facts.pci}",
        )
        if die.power is None:
            reason, remedy = card.absence()
            return Absence(reason=reason, remedy=remedy, source=source)
        poll_s = _COUNTER_POLL_S if counter else _POWER_POLL_S
        return Channel(source=source, read=_Reader(card, die, self._clock), poll_s=poll_s)


def _reporting_die(card: _AmdCard, cards: list[_AmdCard]) -> _AmdCard:
    """The die that reports the card's power. A module's two dies are neighbours in PCI order."""
    dies = [other for other in cards if other.facts.pci_id in _TWO_DIES]
    if card.power or card not in dies or len(dies) % 2:
        return card
    return dies[dies.index(card) ^ 1]


sensor = AmdSensor()
