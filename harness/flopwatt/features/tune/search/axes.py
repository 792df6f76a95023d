"""Where the settings lie: which are alike, and which are rungs of one ladder."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from flopwatt.analysis.grouping import grouped
from flopwatt.features.tune.trials import Space
from flopwatt.schema.tune import Setting

Array = NDArray[np.float64]

# How far scores are expected to spread, in logarithms: with each axis alone, with the axes
# together, and from a setting to even its closest neighbour.
_BY_AXIS = 0.25
_TOGETHER = 0.35
_OWN = 0.08
# Settings this many doublings, or values of an option, apart still have half in common.
_REACH = 2.0
# What is left in common between two runtimes, precisions or values of an option.
_ACROSS_KINDS = 0.6


class Axes:
    """Settings are named by their places in `settings`."""

    def __init__(self, space: Space) -> None:
        self.settings = tuple(dict.fromkeys((*space.settings, *space.defaults)))
        self.place = {setting: n for n, setting in enumerate(self.settings)}
        self._kinds = _varying(_kinds(self.settings, space))
        self._rungs = _varying(_rungs(self.settings, space))
        # The cores in use say more than threads or instances do alone.
        cores = np.log2([s.threads * s.instances for s in self.settings])
        both = {"threads", "instances"} <= self._rungs.keys()
        self._scales = [*self._rungs.values(), *([cores] if both else [])]
        self._covariances: dict[int, Array] = {}

    @property
    def variance(self) -> float:
        """Of any one score, before a trial."""
        return float(self.covariance(0)[0])

    def covariance(self, place: int) -> Array:
        """Of one setting's score with that of each setting, before any trial."""
        if place not in self._covariances:
            alone, together = np.zeros(len(self.settings)), np.ones(len(self.settings))
            for kinds in self._kinds.values():
                same = kinds == kinds[place]
                alone += same
                together *= np.where(same, 1, _ACROSS_KINDS)
            for rungs in self._scales:
                apart = np.abs(rungs - rungs[place]) / _REACH * np.sqrt(3)
                alike = (1 + apart) * np.exp(-apart)  # Matérn 3/2, which allows sharp bends
                alone += alike
                together *= alike
            found = _BY_AXIS**2 * alone + _TOGETHER**2 * together
            found[place] += _OWN**2
            self._covariances[place] = found
        return self._covariances[place]

    def ladders(self) -> Iterator[tuple[str, list[int]]]:
        """Each row of settings that differ on one ordered axis alone, from its lowest rung."""
        for name, rungs in self._rungs.items():
            others = [v for k, v in (*self._kinds.items(), *self._rungs.items()) if k != name]
            rest = [tuple(axis[n] for axis in others) for n in range(len(rungs))]
            for places in grouped(np.argsort(rungs).tolist(), rest.__getitem__).values():
                if len(places) > 1:
                    yield name, places


def _kinds(settings: Sequence[Setting], space: Space) -> dict[str, Array]:
    options = sorted({name for s in settings for name in s.options} - space.ladders.keys())
    # A case's id holds the batch too, so variants are told apart by their order among equals.
    seen, variants = Counter[Hashable](), []
    for s in settings:
        rest = (s.backend, s.device, s.precision, s.threads, s.batch, s.instances)
        key = (rest, frozenset(s.options.items()))
        variants.append(seen[key])
        seen[key] += 1
    return {
        "target": _numbered([(s.backend, s.device) for s in settings]),
        "precision": _numbered([s.precision for s in settings]),
        "variant": _numbered(variants),
        **{f"-o {name}": _numbered([s.options.get(name) for s in settings]) for name in options},
    }


def _rungs(settings: Sequence[Setting], space: Space) -> dict[str, Array]:
    found = {
        name: np.log2([getattr(s, name) for s in settings])
        for name in ("batch", "threads", "instances")
    }
    for name, values in space.ladders.items():
        order: dict[str | None, int] = {value: n for n, value in enumerate(values)}
        found[f"-o {name}"] = np.array([order.get(s.options.get(name), -1.0) for s in settings])
    return found


def _numbered(values: Sequence[Hashable]) -> Array:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], float)


def _varying(axes: dict[str, Array]) -> dict[str, Array]:
    return {name: values for name, values in axes.items() if len(set(values)) > 1}
