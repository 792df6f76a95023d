"""A result's figures, from its rounds."""

import statistics
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from flopwatt.analysis.stats import median_with_bounds, percentile
from flopwatt.schema.cautions import Caution, reworded
from flopwatt.schema.power import Energy, Scope
from flopwatt.schema.result import (
    DeviceTime,
    Latency,
    Memory,
    Rank,
    Result,
    Round,
    Throughput,
    Work,
)

# A result is noisy if its rounds differ by more than this factor. About 1.2 is normal on a shared
# machine.
NOISY_SPREAD = 1.5
# The warnings that follow from the rounds, and so may come and go as rounds are added.
_DERIVED = frozenset({Caution.NOISY, Caution.LAUNCH_BOUND})


def summarize(result: Result) -> Result:
    """`result` with every figure worked out afresh from its rounds, of which it has one or more."""
    rounds = result.rounds
    device_time = _device_time(rounds)
    energy, other_energy = energies(result)
    kept = (warning for warning in reworded(result.warnings) if warning not in _DERIVED)
    return replace(
        result,
        prepare_s=_median(r.prepare_s for r in rounds),
        first_call_s=_median(r.first_call_s for r in rounds),
        latency_s=_latency(rounds),
        ranks=_ranks(result),
        device_time_s=device_time,
        device_time_reason=None if device_time else rounds[-1].device_time_reason,
        throughput=_throughput(rounds, result.work),
        energy=energy,
        other_energy=other_energy,
        memory=_memory(rounds),
        warnings=(*kept, *_cautions(rounds, device_time)),
    )


def _cautions(rounds: Sequence[Round], device_time: DeviceTime | None) -> Iterator[Caution]:
    medians = [r.median_s for r in rounds]
    if max(medians) > NOISY_SPREAD * min(medians):
        yield Caution.NOISY
    if device_time is not None and device_time.median < statistics.median(medians) / 2:
        yield Caution.LAUNCH_BOUND


def _every(values: Iterable[float | None]) -> list[float]:
    """All the values, or none if a round lacks one: every figure must cover the same rounds."""
    listed = list(values)
    present = [value for value in listed if value is not None]
    return present if len(present) == len(listed) else []


def _median(values: Iterable[float | None]) -> float | None:
    present = _every(values)
    return statistics.median(present) if present else None


def _latency(rounds: Sequence[Round]) -> Latency:
    median, low, high = median_with_bounds([r.median_s for r in rounds])
    whole = all(len(r.samples_s) == r.count for r in rounds)
    pooled = sorted(sample for r in rounds for sample in r.samples_s) if whole else []
    return Latency(
        median=median,
        low=low,
        high=high,
        p90=_median(r.p90_s for r in rounds) or percentile(pooled, 90),
        p99=_median(r.p99_s for r in rounds) or percentile(pooled, 99),
    )


def _ranks(result: Result) -> tuple[Rank, ...]:
    medians = [r.rank_medians_s for r in result.rounds]
    if any(len(each) != len(result.ranks) for each in medians):
        return result.ranks
    return tuple(
        replace(rank, latency_s=statistics.median(own))
        for rank, *own in zip(result.ranks, *medians, strict=True)
    )


def _device_time(rounds: Sequence[Round]) -> DeviceTime | None:
    """The device time, from the rounds that used the commonest method. Methods are never mixed."""
    by_method: dict[str | None, list[float]] = {}
    for r in rounds:
        if r.device_time_s is not None:
            by_method.setdefault(r.device_time_method, []).append(r.device_time_s)
    if not by_method:
        return None
    method, times = max(by_method.items(), key=lambda entry: len(entry[1]))
    median, low, high = median_with_bounds(times)
    return DeviceTime(median=median, low=low, high=high, method=method)


def _throughput(rounds: Sequence[Round], work: Work) -> Throughput | None:
    rates = _every(r.calls_per_s for r in rounds)
    if not rates:
        return None
    rate, low, high = median_with_bounds(rates)
    burst = _median(r.burst_calls_per_s for r in rounds)
    return Throughput(
        flops_per_s=work.flops * rate if work.flops else None,
        # A collective of one rank sends nothing. In place, it does not even copy.
        bytes_per_s=work.bytes * rate if work.bytes and work.bus_bytes != 0 else None,
        bus_bytes_per_s=work.bus_bytes * rate if work.bus_bytes else None,
        items_per_s=work.items * rate,
        calls_per_s=rate,
        calls_per_s_low=low,
        calls_per_s_high=high,
        burst_calls_per_s=burst,
        burst_flops_per_s=work.flops * burst if work.flops and burst else None,
        method=statistics.mode(r.throughput_method for r in rounds),
    )


def _memory(rounds: Sequence[Round]) -> Memory:
    host = _median(r.memory.host_bytes if r.memory else None for r in rounds)
    device = _median(r.memory.device_bytes if r.memory else None for r in rounds)
    return Memory(
        host_bytes=None if host is None else round(host),
        device_bytes=None if device is None else round(device),
    )


def energies(result: Result) -> tuple[Energy | None, tuple[Energy, ...]]:
    """The energy from the source nearest to the device, and from each other source."""
    rounds = result.rounds
    by_source = [
        {energy.source: energy for energy in (r.energy, *r.other_energy) if energy} for r in rounds
    ]

    def across(first: Energy) -> Energy:
        return _across(first, [found.get(first.source) for found in by_source], result.work)

    nearest = [r.energy for r in rounds if r.energy]
    own = next((energy for energy in nearest if energy.source), next(iter(nearest), None))
    others = {name: energy for found in by_source for name, energy in found.items() if name}
    if own and own.source:
        del others[own.source]
    beside = tuple(_beside(across(energy)) for energy in others.values())
    return across(own) if own else result.energy, beside


def _beside(energy: Energy) -> Energy:
    """Drop the work per joule of a source that leaves out the device: it would be too high.
    high.
    """
    # RAPL's platform zone may leave out a card.
    if energy.scope == Scope.SYSTEM and energy.sensor != "rapl":
        return energy
    return replace(energy, flops_per_joule=None, items_per_joule=None)


def _across(first: Energy, rounds: Sequence[Energy | None], work: Work) -> Energy:
    """One source's energy over all rounds. Null if any round lacks it."""
    named = Energy(source=first.source, sensor=first.sensor, scope=first.scope)
    read = [energy for energy in rounds if energy]
    joules = [energy.joules_per_call for energy in read if energy.joules_per_call]
    watts = [energy.watts for energy in read if energy.watts]
    if not len(joules) == len(watts) == len(rounds):
        reasons = (energy.reason for energy in read if energy.reason)
        return replace(named, reason=next(reasons, f"{first.sensor} was not read in every round"))
    median, low, high = median_with_bounds(joules)
    # Idle power belongs to the machine, not to a round, so any round's reading of it counts.
    idle = [energy.idle_watts for energy in read if energy.idle_watts is not None]
    return replace(
        named,
        joules_per_call=median,
        low=low,
        high=high,
        watts=statistics.median(watts),
        idle_watts=statistics.median(idle) if idle else None,
        flops_per_joule=work.flops / median if work.flops else None,
        items_per_joule=work.items / median,
        method=read[0].method,
    )
