"""How many devices one configuration takes, and what is known of them at that load."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from flopwatt.analysis.costs.bills import Bill, price
from flopwatt.analysis.costs.prices import hardware_of
from flopwatt.analysis.queueing.curve import ROUNDING, HighestRate
from flopwatt.analysis.queueing.rates import LEAST_SHARE, rate_range
from flopwatt.features.advise.cautions import cautions_for, results_of, shared_reading
from flopwatt.features.advise.configurations import Configuration
from flopwatt.features.advise.power import estimate_power
from flopwatt.features.advise.records import (
    MEASURED,
    MODELLED,
    CautiousEnd,
    HardwareOption,
    Need,
    Power,
)
from flopwatt.output.caveats import BLOCKING, COPIES, caveats_of
from flopwatt.schema.cautions import disturbances
from flopwatt.schema.costs import Costs
from flopwatt.schema.load import Miss

# `transfers` already reports copies, and sizing does not use the sustained throughput.
_NOT_LABELLED = (COPIES, BLOCKING)


class Sized(NamedTuple):
    option: HardwareOption
    # Why it does not meet the need, and its p99 or watts as a multiple of the limit.
    reason: str | None = None
    excess: float = 0.0


class _OperatingPoint(NamedTuple):
    """One device at one rate."""

    rate: float | None
    p99_s: float | None
    utilisation: float | None
    measured: bool
    evidence: str


def devices_for(rate: float, each: float) -> int:
    return max(1, math.ceil(rate / each / ROUNDING))


def bill_for(
    configuration: Configuration, costs: Costs, rate: float, devices: int, power: Power
) -> Bill:
    entry = configuration.typical.entry
    return price(
        costs,
        hardware_of(entry.run, entry.result),
        devices=devices,
        rate_per_s=rate,
        watts=power.watts,
        idle_watts=power.idle_watts,
        scope=power.scope,
        power_reason=power.reason,
    )


def size(name: str, configuration: Configuration, need: Need, costs: Costs) -> Sized:
    """For the rate that is needed, or with none for the highest rate of one device."""
    curve = configuration.curve
    highest = curve.saturated() if need.p99_s is None else curve.highest_rate(need.p99_s)
    steps = [*_service_steps(configuration), _highest_rate_step(highest, need)]
    if highest.per_s is None:
        return _too_slow(name, configuration, need, _best_load(configuration), steps)
    rate = need.rate_per_s or highest.per_s
    devices = devices_for(rate, highest.per_s)
    share = rate / devices
    if need.p99_s is None:
        load = _without_pause(highest)
    else:
        load = _at(configuration, highest, share, need.p99_s)
        if load.p99_s is None or load.p99_s > need.p99_s:
            steps.append(f"At {_per_s(share)} a request waits too long for its batch to fill.")
            return _too_slow(name, configuration, need, load, steps)
        if need.rate_per_s:
            steps.append(
                f"Devices: {rate:,.6g} / {highest.per_s:,.6g}, rounded up, is {devices:,}. "
                f"Each takes {_per_s(share)}, with a p99 of {_ms(load.p99_s)}: {load.evidence}."
            )
    power, step, cautions = estimate_power(configuration, share, devices)
    option = _option(name, configuration, need, load, [*steps, *filter(None, [step])])
    bill = bill_for(configuration, costs, rate, devices, power)
    option = replace(
        option,
        devices=devices,
        highest_per_s=highest.per_s,
        highest_basis=MEASURED if highest.measured else MODELLED,
        power=power,
        bill=bill,
        cautions=(*option.cautions, *cautions, *shared_reading(bill, costs)),
    )
    if not highest.measured:
        below = min(highest.miss_per_s or math.inf, curve.capacity)
        span = rate_range(highest.per_s, met=highest.met_per_s, below=below)
        option = _with_range(option, span, configuration, need, costs)
    return _within_watts(option, need)


def _with_range(
    option: HardwareOption,
    span: tuple[float, float],
    configuration: Configuration,
    need: Need,
    costs: Costs,
) -> HardwareOption:
    """Adds the range of a modelled highest rate, and the figures at its low end."""
    low, high = span
    basis = "the model's errors in trials"
    if (doubted := LEAST_SHARE * _missed_with_larger_batches(configuration, need)) < low:
        low, basis = doubted, f"{basis}, and a miss with larger batches"
    rate = need.rate_per_s or low
    devices = devices_for(rate, low)
    step = f"By {basis}, a load test would find {low:,.4g} to {_per_s(high)}."
    if need.rate_per_s:
        step += f" At the low end, {rate:,.6g} / {low:,.6g}, rounded up, is {devices:,}."
    option = replace(option, highest_range_per_s=(low, high), steps=(*option.steps, step))
    if need.rate_per_s and devices == option.devices:
        return option
    power = estimate_power(configuration, rate / devices, devices).power
    bill = bill_for(configuration, costs, rate, devices, power)
    end = CautiousEnd(devices=devices, rate_per_device=rate / devices, power=power, bill=bill)
    cautions = option.cautions
    if need.rate_per_s and need.max_watts and (power.total_watts or 0) > need.max_watts:
        cautions += (f"If it takes {devices:,} devices, they draw over {need.max_watts:,.6g} W.",)
    return replace(option, cautious=end, cautions=cautions)


def _missed_with_larger_batches(configuration: Configuration, need: Need) -> float:
    """The lowest such rate, for an untested limit. A lower limit seldom serves more."""
    if configuration.measured:
        return math.inf
    missed = (
        point.offered_per_s
        for load in (typical.load for typical in configuration.variant.loads)
        if load.arrivals == need.arrivals and not load.max_wait_s
        if load.max_batch > configuration.policy.max_batch
        for point in load.points
        if point.miss(need.p99_s) in (Miss.LATE, Miss.OVERLOADED)
    )
    return min(missed, default=math.inf)


def _within_watts(option: HardwareOption, need: Need) -> Sized:
    power, devices = option.power, option.devices
    limit, total = need.max_watts, power.total_watts
    if limit is not None and total is None:
        return Sized(option, f"cannot be shown to stay within {limit:,.6g} W: {power.reason}", 1.0)
    if limit is not None and total is not None and total > limit:
        who = "1 device draws" if devices == 1 else f"{devices:,} devices draw"
        reason = f"{who} {total:,.4g} W by a {power.scope} reading, over {limit:,.6g} W"
        return Sized(option, reason, total / limit)
    return Sized(option)


def _without_pause(highest: HighestRate) -> _OperatingPoint:
    evidence = "served in a load test" if highest.measured else "full batches, back to back"
    return _OperatingPoint(highest.per_s, None, None, highest.measured, evidence)


def _at(
    configuration: Configuration, highest: HighestRate, rate: float, limit_s: float
) -> _OperatingPoint:
    curve, passes = configuration.curve, highest.passes
    rates = [point.offered_per_s for point in passes]
    if passes and rates[0] / ROUNDING <= rate <= rates[-1] * ROUNDING:
        p99 = float(np.interp(rate, rates, [point.p99_s or 0.0 for point in passes]))
        shares = [point.utilisation for point in passes if point.utilisation is not None]
        busy = float(np.interp(rate, rates, shares)) if len(shares) == len(rates) else None
        below = max((r for r in rates if r <= rate * ROUNDING), default=rates[0])
        above = min((r for r in rates if r * ROUNDING >= rate), default=rates[-1])
        where = "at" if below == above else f"between {below:,.4g} and"
        return _OperatingPoint(rate, p99, busy, True, f"measured {where} {_per_s(above)}")
    if curve.holds_back:
        lighter = [p for p in curve.points if curve.misses(p, limit_s)] if passes else []
        # A lighter load fills its batches more slowly still.
        for point in lighter:
            if rate / ROUNDING <= point.offered_per_s < rates[0]:
                where = f"measured at {_per_s(point.offered_per_s)}"
                tail = point.p99_s if (point.p99_s or 0.0) > limit_s else None
                return _OperatingPoint(point.offered_per_s, tail, point.utilisation, True, where)
        return _simulated(configuration, rate)
    # If batches do not wait to fill, a lighter load's p99 is at most a heavier one's.
    load = _simulated(configuration, rate)
    if passes and rate < rates[0]:
        p99 = min(load.p99_s or math.inf, passes[0].p99_s or math.inf)
        evidence = f"met when measured at {_per_s(rates[0])}, and simulated at this lighter load"
        return load._replace(p99_s=p99, measured=True, evidence=evidence)
    assert highest.per_s is not None
    return load._replace(p99_s=min(load.p99_s or math.inf, curve.p99(highest.per_s)))


def _simulated(configuration: Configuration, rate: float) -> _OperatingPoint:
    curve, timings = configuration.curve, configuration.timings
    if not timings:
        return _OperatingPoint(rate, None, None, False, "the load test kept no service times")
    evidence = f"simulated from {timings[min(timings)].origin}"
    if len(timings) > 1:
        evidence += f", at {len(timings)} batch sizes"
    p99 = curve.p99(rate)
    return _OperatingPoint(
        rate, p99 if p99 < math.inf else None, curve.utilisation(rate), False, evidence
    )


def _best_load(configuration: Configuration) -> _OperatingPoint:
    curve = configuration.curve
    if tails := [point for point in curve.points if point.p99_s is not None]:
        best = min(tails, key=lambda point: point.p99_s or 0.0)
        # Use the lightest point, since a miss there cancels any pass at a higher rate.
        best = best if curve.holds_back else tails[0]
        where = f"measured at {_per_s(best.offered_per_s)}"
        return _OperatingPoint(best.offered_per_s, best.p99_s, best.utilisation, True, where)
    return _simulated(configuration, curve.lightest_per_s)


def _too_slow(
    name: str, configuration: Configuration, need: Need, load: _OperatingPoint, steps: list[str]
) -> Sized:
    option, limit = _option(name, configuration, need, load, steps), _ms(need.limit_s)
    if need.p99_s is None:
        return Sized(option, f"no rate is known: {load.evidence}", math.inf)
    if load.p99_s is None or load.p99_s <= need.p99_s:
        return Sized(option, f"not shown to meet a p99 of {limit}: {load.evidence}", math.inf)
    if configuration.policy.holds_back:
        when = f"with a wait of {_ms(configuration.policy.max_wait_s)} for a batch"
    else:
        when = "under load" if load.measured else "with no queue"
    reason = f"p99 is {_ms(load.p99_s)} {when}, over {limit}: {load.evidence}"
    return Sized(option, reason, load.p99_s / need.p99_s)


def _option(
    name: str, configuration: Configuration, need: Need, load: _OperatingPoint, steps: list[str]
) -> HardwareOption:
    typical, variant = configuration.typical, configuration.variant
    caveats = [caveat for result in results_of(configuration) for caveat in caveats_of(result)]
    return HardwareOption(
        target=name,
        backend=typical.entry.result.backend,
        device=typical.entry.result.device,
        host=typical.entry.run.machine.host,
        run=typical.entry.run.id,
        twins=typical.twins,
        precision=variant.precision,
        options=variant.options,
        tuned=typical.entry.result.tune is not None,
        instances=variant.instances,
        max_batch=configuration.policy.max_batch,
        max_wait_s=configuration.policy.max_wait_s,
        labels=(
            *dict.fromkeys(c.label for c in caveats if c not in _NOT_LABELLED),
            *disturbances(each for result in results_of(configuration) for each in result.warnings),
        ),
        devices=None,
        rate_per_device=load.rate or None,
        utilisation=load.utilisation,
        p99_s=load.p99_s,
        basis=MEASURED if load.measured else MODELLED,
        evidence=load.evidence,
        transfers=configuration.transfers(load.measured),
        cautions=tuple(cautions_for(configuration, need, load.measured)),
        steps=tuple(steps),
        variant=variant.file,
        fidelity=variant.result.fidelity,
        fidelity_reason=variant.result.fidelity_reason,
    )


def _service_steps(configuration: Configuration) -> Iterator[str]:
    typical, curve = configuration.typical, configuration.curve
    if typical.twins > 1:
        where = f"{typical.entry.run.machine.host} {typical.entry.result.device}"
        yield f"Of {typical.twins} identical devices, {where} has the median speed and is used."
    if configuration.measured and (earlier := configuration.measured.earlier):
        yield f"Some points are from older load tests: {', '.join(e.run.id for e in earlier)}."
    for batch, timing in sorted(configuration.timings.items()):
        yield f"A batch of {batch} takes {_ms(fmean(timing.seconds))} on average: {timing.origin}."
    if configuration.timings:
        shared = f" in {curve.instances} instances" * (curve.instances > 1)
        yield f"With every batch full, one device serves {_per_s(curve.capacity)}{shared}."
    if curve.correction.p99 > ROUNDING and not configuration.measured:
        yield (
            f"To agree with a load test, the simulated load is multiplied by "
            f"{curve.correction.load:.3g} and its p99 by {curve.correction.p99:.3g}."
        )


def _highest_rate_step(highest: HighestRate, need: Need) -> str:
    basis = MEASURED if highest.measured else MODELLED
    if need.p99_s is None:
        return f"With no limit on latency, one device serves {_per_s(highest.per_s or 0)}, {basis}."
    limit = f"a p99 of {_ms(need.p99_s)} with {need.arrivals} arrivals"
    seen = [f"met at {_per_s(point.offered_per_s)}" for point in highest.passes[-1:]]
    seen += [f"missed at {_per_s(highest.miss_per_s)}"] if highest.miss_per_s else []
    tested = f" In the load test it was {' and '.join(seen)}." if seen else ""
    if highest.per_s is None:
        return f"No rate meets {limit}.{tested}"
    return f"One device meets {limit} up to {_per_s(highest.per_s)}, {basis}.{tested}"


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.4g} ms" if seconds < 1 else f"{seconds:,.4g} s"


def _per_s(rate: float) -> str:
    return f"{rate:,.0f} a second" if rate >= 1000 else f"{rate:.4g} a second"
