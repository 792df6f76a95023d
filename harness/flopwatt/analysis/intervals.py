"""Each result's own intervals, from the noise that its run's results show together."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from flopwatt.analysis.noise import Noise, between_rounds, noise_of, with_own
from flopwatt.analysis.series import Series, device_time_of, energy_of, latency_of, throughput_of
from flopwatt.analysis.stats import ratio_of
from flopwatt.schema.power import Energy
from flopwatt.schema.result import Result

_MISSES = 0.05

Bounds = tuple[float, float]


def with_pooled_intervals(results: Sequence[Result]) -> tuple[Result, ...]:
    """Only the bounds change, and only those of `ok` bench results with two rounds or more."""
    timed = [result for result in results if result.ok and result.is_bench]
    latency, rate, busy = (
        {id(each.result): bounds for each, bounds in _bounds([s for r in timed for s in read(r)])}
        for read in (latency_of, throughput_of, device_time_of)
    )
    sources = [
        (energy, each)
        for result in timed
        for energy in (result.energy, *result.other_energy)
        for each in energy_of(result, energy)
    ]
    by_series = {id(each): bounds for each, bounds in _bounds([each for _, each in sources])}
    joules = {(id(each.result), id(energy)): by_series.get(id(each)) for energy, each in sources}

    def bounded(result: Result, energy: Energy) -> Energy:
        found = joules.get((id(result), id(energy)))
        return replace(energy, low=found[0], high=found[1]) if found else energy

    def pooled(result: Result) -> Result:
        latency_s, throughput, device = result.latency_s, result.throughput, result.device_time_s
        if latency_s and (found := latency.get(id(result))):
            latency_s = replace(latency_s, low=found[0], high=found[1])
        if throughput and (found := rate.get(id(result))):
            throughput = replace(throughput, calls_per_s_low=found[0], calls_per_s_high=found[1])
        if device and (found := busy.get(id(result))):
            device = replace(device, low=found[0], high=found[1])
        return replace(
            result,
            latency_s=latency_s,
            throughput=throughput,
            device_time_s=device,
            energy=result.energy and bounded(result, result.energy),
            other_energy=tuple(bounded(result, energy) for energy in result.other_energy),
        )

    return tuple(map(pooled, results))


def _bounds(series: Sequence[Series]) -> Iterator[tuple[Series, Bounds]]:
    """As `stats.median_with_bounds`: around the geometric mean, and widened to hold the median."""
    pools, shown = between_rounds(series), Counter[object]()
    for n in pools:
        shown[_target(series[n])] += len(series[n].logs) - 1
    for n, pool in pools.items():
        each = series[n]
        # A noisy target's few rounds can look calm: trust the pool only as far as its own go.
        expected = Noise(pool.variance, min(pool.degrees, shown[_target(each)]))
        centre = sum(each.logs) / len(each.logs)
        half = with_own(expected, noise_of(each.logs)).reach(len(each.logs), _MISSES)
        low, high = ratio_of(centre - half), ratio_of(centre + half)
        yield each, (min(each.stated, low), max(each.stated, high))


def _target(series: Series) -> object:
    return series.result.identity[1:], series.method
