"""A result's figures, each with its 95% interval. Null where there is none above zero."""

from typing import NamedTuple

from flopwatt.analysis.series import covering_energies
from flopwatt.schema.result import Energy, Result

UNKNOWN_SCOPE = "unknown"


class BoundedFigure(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def latency(result: Result) -> BoundedFigure | None:
    time = result.latency_s
    return _figure(time.median, time.low, time.high) if result.ok and time else None


def scopes(result: Result) -> list[str]:
    """What each of the result's energy figures covers."""
    return list(_energies(result))


def joules(scope: str, result: Result) -> BoundedFigure | None:
    energy = _energies(result).get(scope)
    return _figure(energy.joules_per_call, energy.low, energy.high) if energy else None


def flop_rate(result: Result) -> BoundedFigure | None:
    return _rate(result, result.throughput.flops_per_s if result.throughput else None)


def byte_rate(result: Result) -> BoundedFigure | None:
    return _rate(result, result.throughput.bytes_per_s if result.throughput else None)


def bus_rate(result: Result) -> BoundedFigure | None:
    return _rate(result, result.throughput.bus_bytes_per_s if result.throughput else None)


def item_rate(result: Result) -> BoundedFigure | None:
    return _rate(result, result.throughput.items_per_s if result.throughput else None)


def flops_per_joule(scope: str, result: Result) -> BoundedFigure | None:
    energy = _energies(result).get(scope)
    return _per_joule(joules(scope, result), energy.flops_per_joule if energy else None)


def items_per_joule(scope: str, result: Result) -> BoundedFigure | None:
    energy = _energies(result).get(scope)
    return _per_joule(joules(scope, result), energy.items_per_joule if energy else None)


def _energies(result: Result) -> dict[str, Energy]:
    """For each scope, the source nearest to the device that gave a figure."""
    found: dict[str, Energy] = {}
    for energy in covering_energies(result) if result.ok else ():
        if energy and (energy.joules_per_call or 0) > 0:
            found.setdefault(energy.scope or UNKNOWN_SCOPE, energy)
    return found


def _rate(result: Result, value: float | None) -> BoundedFigure | None:
    rate = result.throughput
    if not (result.ok and rate and value):
        return None
    calls, low, high = rate.calls_per_s, rate.calls_per_s_low, rate.calls_per_s_high
    if not (calls and low and high):
        return _figure(value)
    return _figure(value, value * low / calls, value * high / calls)


def _per_joule(spent: BoundedFigure | None, value: float | None) -> BoundedFigure | None:
    if not (spent and value):
        return None
    if not (spent.low and spent.high):
        return _figure(value)
    return _figure(value, value * spent.value / spent.high, value * spent.value / spent.low)


def _figure(
    value: float | None, low: float | None = None, high: float | None = None
) -> BoundedFigure | None:
    if value is None or value <= 0:
        return None
    return (
        BoundedFigure(value, low, high)
        if low and high and low > 0 and high > 0
        else BoundedFigure(value)
    )
