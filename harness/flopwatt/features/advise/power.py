"""What a device draws at a load, idle time included."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flopwatt.analysis.queueing.curve import ROUNDING
from flopwatt.features.advise.configurations import Configuration
from flopwatt.features.advise.records import MEASURED, MODELLED, Power
from flopwatt.schema.load import LoadPoint
from flopwatt.schema.power import Energy, Scope
from flopwatt.series.entries import ResultEntry

# If the harness spins for more than this share of a core, it shows in the CPU's watts.
_SPIN = 0.05
_LOAD_IT = "run `flopwatt load` at this rate"


class PowerEstimate(NamedTuple):
    power: Power
    step: str | None = None
    cautions: tuple[str, ...] = ()


class _Watts(NamedTuple):
    watts: float
    basis: str
    energy: Energy
    entry: ResultEntry
    how: str
    spin_share: float = 0.0


def estimate_power(configuration: Configuration, rate: float, devices: int) -> PowerEstimate:
    """The power of `devices` devices that each serve `rate` a second."""
    metered = [
        (point, point.energy)
        for point in configuration.curve.points
        if point.energy and point.energy.watts and not point.overloaded
    ]
    # Sources never mix.
    metered = [pair for pair in metered if pair[1].source == metered[0][1].source]
    found = _within(configuration, metered, rate) or _from_calls(configuration, rate)
    if isinstance(found, str):
        found = _below(configuration, metered, rate) or found
    if isinstance(found, str):
        span = [f"{point.offered_per_s:,.4g}" for point, _ in metered[:1] + metered[1:][-1:]]
        beyond = f"power was read only at {' to '.join(span)} a second: {_LOAD_IT}"
        return PowerEstimate(Power(reason=beyond if metered else found))
    return _estimate(found, devices)


def busy_power(entry: ResultEntry, calls_per_s: float) -> PowerEstimate:
    """The power of one device that makes this result's calls without a pause."""
    energy = entry.result.energy or Energy()
    if not energy.joules_per_call:
        return PowerEstimate(Power(reason=_unread([energy])))
    how = f"{energy.joules_per_call:.4g} J a call x {calls_per_s:,.4g} calls/s"
    return _estimate(_Watts(energy.joules_per_call * calls_per_s, MEASURED, energy, entry, how), 1)


def _unread(readings: Sequence[Energy]) -> str:
    why = next((energy.reason for energy in readings if energy.reason), "none was taken")
    return f"no power reading ({why}): run where a sensor covers this device, or with --meter"


def _estimate(found: _Watts, devices: int) -> PowerEstimate:
    energy, total = found.energy, found.watts * devices
    source = next((s for s in found.entry.run.sources if s.name == energy.source), None)
    power = Power(
        watts=found.watts,
        total_watts=total,
        idle_watts=energy.idle_watts,
        basis=found.basis,
        scope=energy.scope,
        covers=source.covers if source else None,
    )
    cautions = []
    if energy.scope in (Scope.PACKAGE, Scope.SYSTEM) and devices > 1:
        cautions.append(
            f"A {energy.scope} reading covers a machine, so the total is for {devices:,} "
            "machines with one device each. Devices that share a machine would draw less."
        )
    if energy.scope != Scope.DEVICE and found.spin_share > _SPIN:
        cautions.append(
            f"The watts include the harness's wait for arrivals, {found.spin_share:.0%} of a core."
        )
    if source and source.shared:
        cautions.append("The watts are those of a whole card, of which this device is a part.")
    step = f"Power of one: {found.how} = {found.watts:,.4g} W; x {devices:,} = {total:,.4g} W."
    return PowerEstimate(power, step, tuple(cautions))


_Metered = list[tuple[LoadPoint, Energy]]


def _within(configuration: Configuration, metered: _Metered, rate: float) -> _Watts | None:
    rates = [point.offered_per_s for point, _ in metered]
    if not rates or not rates[0] / ROUNDING <= rate <= rates[-1] * ROUNDING:
        return None
    watts = float(np.interp(rate, rates, [energy.watts or 0.0 for _, energy in metered]))
    spin = float(np.interp(rate, rates, [point.spin_share or 0.0 for point, _ in metered]))
    how = f"the load test's watts, interpolated at {rate:,.6g} a second"
    return _Watts(watts, MEASURED, metered[0][1], configuration.typical.entry, how, spin)


def _below(configuration: Configuration, metered: _Metered, rate: float) -> _Watts | None:
    """Interpolate between idle power and the lightest load that was measured."""
    if not metered:
        return None
    point, energy = metered[0]
    idle, busy, lightest = energy.idle_watts, energy.watts, point.offered_per_s
    if idle is None or busy is None or rate > lightest:
        return None
    how = f"{idle:.4g} W idle + ({busy:.4g} - {idle:.4g}) W x {rate:,.6g} / {lightest:,.6g}"
    watts, spin = idle + (busy - idle) * rate / lightest, (point.spin_share or 0) * rate / lightest
    return _Watts(watts, MODELLED, energy, configuration.typical.entry, how, spin)


def _from_calls(configuration: Configuration, rate: float) -> _Watts | str:
    """Idle watts plus what each call adds, or else the reason why there is no figure."""
    bench, tests = configuration.variant.bench, configuration.variant.loads
    readings = {size: p.entry.result.energy or Energy() for size, p in bench.items()}
    if not configuration.timings or not any(e.joules_per_call for e in readings.values()):
        every = [*readings.values(), *(p.energy for p in configuration.curve.points if p.energy)]
        if any(p.energy and p.energy.watts for t in tests for p in t.load.points):
            return f"power was read only with other arrivals or batches: {_LOAD_IT} and settings"
        return _unread(every)
    calls = configuration.curve.calls_per_s(rate)
    first = readings.get(min(calls), Energy())
    alike = [energy for energy in readings.values() if energy.scope == first.scope]
    idle = next((e.idle_watts for e in (first, *alike) if e.idle_watts is not None), None)
    added, terms = 0.0, []
    for size, per_s in calls.items():
        energy = readings.get(size, Energy())
        if not energy.joules_per_call or not energy.watts or energy.scope != first.scope:
            return f"no power reading at batch {size}: run that batch size, or {_LOAD_IT}"
        if idle is None:
            return f"no reading of idle power: run again with the device at rest, or {_LOAD_IT}"
        # Use the time over which the joules were drawn. For queued calls it is less than the
        # latency.
        joules, seconds = energy.joules_per_call, energy.joules_per_call / energy.watts
        added += per_s * max(0.0, joules - idle * seconds)
        terms.append(f"{per_s:,.4g} calls/s x ({joules:.4g} J - {idle:.4g} W x {seconds:.4g} s)")
    assert idle is not None
    energy = Energy(source=first.source, scope=first.scope, idle_watts=idle)
    how = " + ".join([f"{idle:.4g} W idle", *terms])
    return _Watts(idle + added, MODELLED, energy, bench[min(calls)].entry, how)
