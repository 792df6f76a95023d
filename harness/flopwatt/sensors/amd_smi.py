"""One card's figures from AMD's `amdsmi` package, whose keys differ between ROCm releases."""

import contextlib
import importlib
import io
from typing import Any

from flopwatt.schema.power import Reading, Throttle

# Besides "N/A", these values mean "not supported" in fields of 16, 32 and 64 bits.
_ALL_ONES = (2**16 - 1, 2**32 - 1, 2**64 - 1)
# The library gives 2^-16 J as 15.3 µJ, which is 0.27% too much.
_ROUNDED_UNIT_UJ, _UNIT_J = 15.3, 2.0**-16
# True means that the value is an average. `socket_power` may be either, depending on the card.
POWER_KEYS = {"current_socket_power": False, "average_socket_power": True, "socket_power": True}
_RESIDENCIES = {
    "ppt_residency_acc": Throttle.POWER,
    "socket_thm_residency_acc": Throttle.THERMAL,
    "hbm_thm_residency_acc": Throttle.THERMAL,
    "vr_thm_residency_acc": Throttle.THERMAL,
    "prochot_residency_acc": Throttle.THERMAL,
}


def start(module: Any = None) -> Any:
    """The module, started, or None where it does not work."""
    # Without its library it prints to stdout, then raises `KeyError`, `OSError` or another.
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            module = module or importlib.import_module("amdsmi")
            module.amdsmi_init()
    except Exception:
        return None
    return module


def _count(value: object) -> int | None:
    return value if isinstance(value, int) and value >= 0 and value not in _ALL_ONES else None


def _small(value: object) -> float | None:
    """A valid value in watts, megahertz or degrees, or None."""
    return float(value) if isinstance(value, int | float) and 0 < value < _ALL_ONES[0] else None


class SmiCard:
    """One card's queries. Each gives None if the module, the card or the query is unavailable."""

    def __init__(self, module: Any, pci: str) -> None:
        self._module = module
        self._handle = self._call("get_processor_handle_from_bdf", pci)
        self._residencies: dict[str, int | None] = {}

    def _call(self, name: str, argument: object) -> Any:
        try:
            return getattr(self._module, f"amdsmi_{name}")(argument)
        except Exception:  # a mismatched library raises more than amdsmi's own exceptions
            return None

    def _ask(self, name: str) -> dict[str, Any]:
        return {} if self._handle is None else self._call(name, self._handle) or {}

    def watts(self, key: str) -> float | None:
        return _small(self._ask("get_power_info").get(key))

    def energy(self) -> tuple[int, float] | None:
        """The counter's value, and the joules per count."""
        answer = self._ask("get_energy_count")
        count = _count(answer.get("energy_accumulator", answer.get("power")))
        unit_uj = _small(answer.get("counter_resolution"))
        if not count or not unit_uj:
            return None
        return count, _UNIT_J if round(unit_uj, 1) == _ROUNDED_UNIT_UJ else unit_uj / 1e6

    def state(self) -> Reading:
        """Clock, temperature, and the reasons for throttling since the last call."""
        metrics = self._ask("get_gpu_metrics_info")
        before = self._residencies
        self._residencies = {key: _count(metrics.get(key)) for key in _RESIDENCIES}
        limits = (
            _RESIDENCIES[key].value
            for key, now in self._residencies.items()
            if now is not None and (then := before.get(key)) is not None and now > then
        )
        megahertz = _small(metrics.get("current_gfxclk"))
        return Reading(
            clock_hz=megahertz * 1e6 if megahertz else None,
            temperature_c=_small(metrics.get("temperature_hotspot")),
            throttle=tuple(dict.fromkeys(limits)),
        )
