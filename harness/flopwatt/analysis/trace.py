"""Readings thinned into a trace for plots."""

import statistics
from collections.abc import Iterable, Sequence
from itertools import pairwise

from flopwatt.analysis.watts import Sample
from flopwatt.schema.power import Trace

# A time, the whole machine's CPU load from 0 to 1, and its memory in use.
HostSample = tuple[float, float | None, int | None]

POINTS = 48
# The shortest time between points. Few sensors update faster.
_FINEST_S = 0.1


def trace_of(
    samples: Sequence[Sample],
    host_samples: Sequence[HostSample],
    start_s: float,
    end_s: float,
    *,
    points: int = POINTS,
) -> Trace:
    """From the first sample given to `end_s`, with times counted from `start_s`.

    Each point is the mean of an equal share of the time, and has every throttle reason seen in it.
    """
    samples = [sample for sample in samples if sample[0] <= end_s]
    host_samples = [sample for sample in host_samples if sample[0] <= end_s]
    times = [sample[0] for sample in samples] + [sample[0] for sample in host_samples]
    if not times:
        return Trace()
    first_s = min(times)
    width_s = max((end_s - first_s) / points, _FINEST_S)

    def share(time_s: float) -> int:
        return min(int((time_s - first_s) / width_s), points - 1)

    def means(values: Iterable[tuple[float, float | None]]) -> list[float | None]:
        found: dict[int, list[float]] = {}
        for time_s, value in values:
            if value is not None:
                found.setdefault(share(time_s), []).append(value)
        return [statistics.fmean(found[n]) if n in found else None for n in shares] if found else []

    shares = sorted({share(time_s) for time_s in times})
    reasons: dict[int, set[str]] = {n: set() for n in shares}
    for time_s, reading in samples:
        reasons[share(time_s)].update(reading.throttle)
    throttle = tuple(", ".join(sorted(reasons[n])) for n in shares)
    watts = means((t, reading.watts) for t, reading in samples) or means(_rates(samples))
    memory = means((t, used) for t, _, used in host_samples)
    return Trace(
        time_s=tuple(round((t or 0.0) - start_s, 2) for t in means((t, t) for t in times)),
        watts=_rounded(watts, 4),
        clock_hz=_rounded(means((t, reading.clock_hz) for t, reading in samples), 4),
        temperature_c=_rounded(means((t, reading.temperature_c) for t, reading in samples), 3),
        throttle=throttle if any(throttle) else (),
        cpu_load=_rounded(means((t, load) for t, load, _ in host_samples), 2),
        memory_bytes=tuple(None if used is None else round(used) for used in memory),
    )


def _rates(samples: Sequence[Sample]) -> list[tuple[float, float]]:
    """The power between successive changes of an energy counter."""
    counts = [(t, reading.joules) for t, reading in samples if reading.joules is not None]
    steps = [after for before, after in pairwise(counts) if after[1] != before[1]]
    return [
        (t1, (j1 - j0) / (t1 - t0)) for (t0, j0), (t1, j1) in pairwise(steps) if t1 > t0 and j1 > j0
    ]


def _rounded(values: Iterable[float | None], digits: int) -> tuple[float | None, ...]:
    return tuple(None if value is None else float(f"{value:.{digits}g}") for value in values)
