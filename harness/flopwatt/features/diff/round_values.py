"""A metric's value in each round of a result, and whether two results' values can be compared."""

from collections.abc import Sequence

from msgspec import Struct

from flopwatt.analysis.verdicts import Metric
from flopwatt.schema.result import Result
from flopwatt.schema.spool import round_figures


class RoundValues(Struct, frozen=True):
    """One value a round, in SI units; none if the result lacks the metric."""

    values: tuple[float, ...] = ()
    # What the values cover or how they were read. Values that differ in this are never compared.
    basis: str | None = None
    # Why there are none.
    reason: str | None = None


def round_values(result: Result, metric: Metric) -> RoundValues:
    """The values of an `ok` result. If its rounds lack them, its summary counts as one round."""
    match metric:
        case Metric.LATENCY:
            latency = result.latency_s
            medians = [r.median_s for r in round_figures(result)]
            return RoundValues(_whole(medians, latency.median if latency else None))
        case Metric.THROUGHPUT:
            rate = result.throughput.calls_per_s if result.throughput else None
            return RoundValues(_whole([r.calls_per_s for r in round_figures(result)], rate))
        case Metric.DEVICE_TIME:
            return _device_time(result)
        case Metric.ENERGY:
            return _energy(result)
        case Metric.MEMORY:
            return _memory(result)


def why_incomparable(
    base: Result, new: Result, before: RoundValues, after: RoundValues
) -> str | None:
    """Why two `ok` results did not measure the same thing, if they did not."""
    if base.fingerprint and new.fingerprint and base.fingerprint != new.fingerprint:
        return "the fingerprints differ, so the two cases share a name but not their work"
    if _computed_in(base) != _computed_in(new):
        return f"BASE ran {_computed_in(base)} and NEW ran {_computed_in(new)}"
    if base.no_link != new.no_link:
        return f"only {'NEW' if base.no_link else 'BASE'} measured a link"
    if before.values and after.values and before.basis != after.basis:
        return f"BASE measured {before.basis} and NEW measured {after.basis}"
    return None


def _computed_in(result: Result) -> str:
    if not result.emulated:
        return "natively"
    precision = result.ran.precision if result.ran else None
    return "emulated" if precision in (None, result.precision) else f"emulated in {precision}"


def _whole(rounds: Sequence[float | None], summary: float | None) -> tuple[float, ...]:
    """The value of every round. If any round lacks one, the summary alone is used."""
    values = tuple(value for value in rounds if value is not None)
    if values and len(values) == len(rounds):
        return values
    return () if summary is None else (summary,)


def _device_time(result: Result) -> RoundValues:
    summary = result.device_time_s
    timed = [r for r in round_figures(result) if r.device_time_s is not None]
    if summary is None and not timed:
        return RoundValues(reason=result.device_time_reason)
    method = summary.method if summary else timed[0].device_time_method
    times = [r.device_time_s for r in timed if r.device_time_method in (method, None)]
    values = _whole(times, summary.median if summary else None)
    return RoundValues(values, f"by {method or 'an unknown method'}")


def _energy(result: Result) -> RoundValues:
    rounds = [r.energy for r in round_figures(result)]
    energy = result.energy or next(filter(None, rounds), None)
    if energy is None:
        return RoundValues()
    joules = [e.joules_per_call if e and e.source == energy.source else None for e in rounds]
    scope = f"the energy of the {energy.scope}" if energy.scope else "energy of an unknown scope"
    return RoundValues(_whole(joules, energy.joules_per_call), scope, energy.reason)


def _memory(result: Result) -> RoundValues:
    """The device's memory where it is known, and else the host's."""
    rounds, summary = [r.memory for r in round_figures(result)], result.memory
    device = [memory.device_bytes if memory else None for memory in rounds]
    if values := _whole(device, summary.device_bytes if summary else None):
        return RoundValues(values, "the device's memory")
    host = [memory.host_bytes if memory else None for memory in rounds]
    return RoundValues(_whole(host, summary.host_bytes if summary else None), "the host's memory")
