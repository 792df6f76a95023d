"""Says when the drivers' readings do not show that a --setting took effect."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

from flopwatt.schema.errors import abridged
from flopwatt.schema.tune import UNDER_LOAD, Trial

# A clock under load wanders by about this much with temperature alone.
_ALIKE = 0.02

# A device, and what was read of it.
_Reading = tuple[str, str]


def read_back_notes(trials: Iterable[Trial]) -> list[str]:
    """For each --setting, the values that no reading tells apart."""
    measured = [trial for trial in trials if trial.figures]
    notes = []
    names = (name for trial in measured if trial.snippet for name in trial.snippet.machine)
    for name in dict.fromkeys(names):
        readings: dict[str, list[dict[_Reading, float]]] = {}
        for trial in measured:
            readings.setdefault(trial.setting.options[name], []).append(_readings(trial))
        if len(readings) < 2:
            continue
        if not any(any(each) for each in readings.values()):
            notes.append(
                f"No power limit or clock could be read back, so nothing shows that --apply set "
                f"{name}."
            )
            continue
        medians = {value: _medians(each) for value, each in readings.items()}
        alike = [
            f"{name}={one} as for {other}"
            for one, other in combinations(medians, 2)
            if _alike(medians[one], medians[other])
        ]
        if alike:
            notes.append(
                f"The same power limit and clocks were read back for {abridged(alike, 3)}. "
                "Check that --apply acts on this device, and accepts each value."
            )
    return notes


def _readings(trial: Trial) -> dict[_Reading, float]:
    found = {"watts": trial.power_limit_watts, **trial.clocks_hz}
    return {(trial.setting.device, key): value for key, value in found.items() if value}


def _medians(readings: Sequence[Mapping[_Reading, float]]) -> dict[_Reading, float]:
    keys = {key for each in readings for key in each}
    return {k: statistics.median(each[k] for each in readings if k in each) for k in keys}


def _alike(one: Mapping[_Reading, float], other: Mapping[_Reading, float]) -> bool:
    shared = one.keys() & other.keys()
    return bool(shared) and all(
        abs(one[key] / other[key] - 1) <= (_ALIKE if key[1] == UNDER_LOAD else 0) for key in shared
    )
